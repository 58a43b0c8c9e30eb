// Who may touch which record. These are forbids, so no site permit can widen them.

@id("owner-only")
@reason("A record belongs to one user in one tenant.")
forbid (principal is Account, action, resource)
unless
{
  resource is Project ||
  resource is SharedUpstream ||
  resource is Interaction ||
  resource is Tenant ||
  (resource has owner && resource.owner == principal)
};

@id("tenant-members-only")
@reason("What a tenant shares is for its own members. Callers with no tenant share nothing.")
forbid (principal is Account, action, resource is Tenant)
unless { resource == principal.tenant && resource != Tenant::"" };

@id("interaction-audience")
@reason("An interaction is for its creator and its eligible responders, within one tenant.")
forbid (principal is Account, action, resource is Interaction)
unless
{
  resource has owner &&
  resource.owner.tenant == principal.tenant &&
  (resource.owner == principal || resource.responders.contains(principal))
};

@id("responders-only")
@reason("Only an eligible responder answers an interaction.")
forbid (
  principal is Account,
  action == Action::"animus.interactions.answer",
  resource is Interaction
)
unless { resource.responders.contains(principal) };

@id("operator-agent-unowned")
@reason("The operator's agents work on unowned records only.")
forbid (principal is Operator, action, resource)
when { context.via.hops > 0 && resource has owner };
