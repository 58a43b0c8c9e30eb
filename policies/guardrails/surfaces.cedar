// Actions that some callers or surfaces never get.

@id("operator-only")
@reason("Only the operator audits, reviews policies and manages the project.")
forbid (principal, action in Action::"operator-only", resource)
when { principal is Account || context.via.hops > 0 };

// `context.direct` leaves these actions their indirect jobs: `interactions.show` says which
// interactions are visible, and `grant.create` decides an answer's `remember`.
@id("portal-only")
@reason("This is for the portal's command line, not for an actor's MCP client.")
forbid (
  principal is Account,
  action in
    [Action::"animus.subject.delete",
     Action::"animus.interactions.show",
     Action::"grant"],
  resource
)
when { context.direct && [Surface::"mcp", Surface::"http"].contains(context.via.surface) };

@id("only-in-person")
@reason("A person does this, from the portal or the console, and never a model.")
forbid (
  principal,
  action in [Action::"animus.person-only", Action::"animus.credential", Action::"animus.history"],
  resource
)
when { context.via.model || (principal is Account && [Surface::"mcp", Surface::"http"].contains(context.via.surface)) };

@id("blocked")
@reason("The operator has blocked this account, or its tenant.")
forbid (principal is Account, action, resource)
when { context has blocked };
