// What is allowed unless something forbids it. Upstream tools are not here: a site permits those.

@id("actor-bound-tools")
@reason("Actors use the actor-bound tools. The guardrails hold each to their own records.")
permit (principal is Account, action in Action::"actor-bound", resource);

@id("operator-tools")
@reason("The operator runs the project.")
permit (principal is Operator, action in Action::"builtin", resource);
