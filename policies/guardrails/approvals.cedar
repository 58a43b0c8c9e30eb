// An approval is worth something only if a person gave it.

@id("no-self-approval")
@reason("Agents and remote clients cannot answer or approve. A person does that, from the portal.")
forbid (
  principal,
  action in
    [Action::"animus.interactions.answer",
     Action::"animus.workflow.phase.approve",
     Action::"animus.workflow.phase.reject",
     Action::"animus.grant.create"],
  resource
)
when { context.via.hops > 0 || context.via.surface == Surface::"http" };

@id("own-grants-only")
@reason("A standing approval is given only by the account that it belongs to.")
forbid (principal is Operator, action == Action::"animus.grant.create", resource);

@id("person-approves")
@reason("A model may be driving this client. Approve from the CLI, the console or a --management server.")
forbid (
  principal,
  action in [Action::"animus.interactions.answer", Action::"animus.grant.create"],
  resource
)
unless
{
  ![Surface::"mcp", Surface::"http"].contains(context.via.surface) ||
  context.via.management ||
  (resource is Interaction && resource.kind == InteractionKind::"question")
};

// A new answer takes the place of the denial. A standing approval or a changed setting does not.
@id("refused-by-a-person")
@reason("A call that a person has denied needs a new answer from them.")
forbid (principal, action, resource)
when { context has refused };
