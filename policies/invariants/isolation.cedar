// Invariants are never enforced. `animus policy prove` shows that the policies already deny every
// request that one of these forbids matches.

@id("no-cross-tenant")
@reason("No actor touches another tenant's record or upstream, and callers with no tenant are never pooled.")
forbid (principal is Account, action, resource)
when
{
  (resource has owner && resource.owner.tenant != principal.tenant) ||
  (resource is Tenant && (resource != principal.tenant || resource == Tenant::""))
};

@id("no-cross-user")
@reason("No actor touches another user's record, except an interaction as its responder.")
forbid (principal is Account, action, resource)
when { resource has owner && resource.owner != principal }
unless { resource is Interaction && resource.responders.contains(principal) };

@id("only-responders-answer")
@reason("No actor answers an interaction without being one of its responders.")
forbid (principal is Account, action == Action::"animus.interactions.answer", resource)
unless { resource.responders.contains(principal) };

@id("no-unowned-record")
@reason("No actor touches a record that has no owner.")
forbid (principal is Account, action, resource)
unless
{
  resource has owner || resource is Tenant || resource is Project || resource is SharedUpstream
};

@id("operator-agents-apart")
@reason("No agent of the operator's touches an actor's record.")
forbid (principal is Operator, action, resource)
when { context.via.hops > 0 && resource has owner };
