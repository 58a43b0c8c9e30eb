@id("portal-gates")
@reason("A workflow's gates are approved and rejected in the portal.")
forbid (
  principal,
  action in [Action::"animus.workflow.phase.approve", Action::"animus.workflow.phase.reject"],
  resource
)
unless { context.via.surface == Surface::"cli" && context.via.origin == Origin::"portal" };
