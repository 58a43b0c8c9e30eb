// The owner's approval of a gate is held until one of the call's --responder users agrees.
@id("four-eyes")
@reason("A gate needs a second person's approval.")
forbid (principal is Account, action == Action::"animus.workflow.phase.approve", resource)
unless
{
  context has approval &&
  !context.approval.standing &&
  resource has owner &&
  context.approval.by != resource.owner
};
