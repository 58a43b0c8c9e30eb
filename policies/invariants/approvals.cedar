// Who can never give an approval, and what a denial is worth.

@id("no-agent-approves")
@reason("No agent and no remote client answers, approves, rejects or gives a standing approval.")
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

@id("no-model-approves")
@reason("No client that a model may drive answers an approval or a held call, or gives a standing approval.")
forbid (
  principal,
  action in [Action::"animus.interactions.answer", Action::"animus.grant.create"],
  resource
)
when { [Surface::"mcp", Surface::"http"].contains(context.via.surface) && !context.via.management }
unless { resource is Interaction && resource.kind == InteractionKind::"question" };

@id("no-model-handles-credentials")
@reason("No client that a model may drive stores, lists or removes a credential.")
forbid (principal, action in Action::"animus.credential", resource)
when { context.via.model };

@id("no-model-sheds-history")
@reason("No client that a model may drive ends a conversation, or says which destinations are known.")
forbid (principal, action in [Action::"animus.history", Action::"animus.destination"], resource)
when { context.via.model };

@id("refused-calls-never-run")
@reason("A call that a person has denied does not run, whatever else would allow it.")
forbid (principal, action, resource)
when { context has refused };
