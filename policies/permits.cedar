// What is allowed unless something forbids it. Upstream tools are not here: a site permits those.

@id("actor-bound-tools")
@reason("Actors use the actor-bound tools. The guardrails hold each to their own records.")
permit (principal is Account, action in Action::"actor-bound", resource);

@id("list-own-credentials")
@reason("A person sees which credentials their calls would use.")
permit (principal is Account, action == Action::"animus.credential.list", resource);

// A credential that a whole tenant shares takes a site's permit.
@id("change-own-credentials")
@reason("A person stores and removes their own credentials.")
permit (
  principal is Account,
  action in [Action::"animus.credential.set", Action::"animus.credential.remove"],
  resource
)
when { context.input.per == CredentialOwner::"account" };

@id("own-history-and-destinations")
@reason("A person sees and ends their own conversations, and keeps their own list of destinations.")
permit (
  principal is Account,
  action in [Action::"animus.history.show", Action::"animus.history.reset", Action::"animus.destination"],
  resource
);

// What a whole tenant has done, `animus.audit.tenant`, takes a site's permit.
@id("own-console")
@reason("A person uses the console, reads their own activity, and connects their own accounts.")
permit (
  principal is Account,
  action in [Action::"animus.console", Action::"animus.audit.mine", Action::"animus.credential.connect"],
  resource
);

@id("operator-tools")
@reason("The operator runs the project.")
permit (principal is Operator, action in Action::"builtin", resource);
