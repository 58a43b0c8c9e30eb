// Each forbid leaves out requests that the gateway never builds.

forbid (principal, action, resource)
unless
{
  context.via.hops >= 0 &&
  context.via.hops <= 16 &&
  (context.via.hops == 0) == context.via.agents.isEmpty() &&
  (if context.via has agent
   then context.via.agents.contains(context.via.agent)
   else context.via.hops == 0) &&
  (context.via.hops != 1 || (context.via has agent && context.via.agents == [context.via.agent]))
};

forbid (principal, action, resource)
unless
{
  context.via.unattended ==
  (context.via.origin == Origin::"schedule" || context.via.origin == Origin::"source")
};

forbid (principal, action, resource)
when { context.via.agent_account && context.via.hops == 0 };

forbid (principal, action, resource)
unless
{
  context.via.model ==
  (context.via.hops > 0 || ([Surface::"mcp", Surface::"http"].contains(context.via.surface) && !context.via.management))
};

// A client comes from a token. A workflow's agents inherit it, on their own surface.
forbid (principal, action, resource)
when
{
  context.via has client &&
  context.via.hops == 0 &&
  (context.via.surface == Surface::"cli" || context.via.surface == Surface::"mcp")
};

forbid (principal, action, resource)
when { context.via.management && (context.via.hops > 0 || context.via.surface == Surface::"http") };

forbid (principal, action, resource)
unless { context.now >= datetime("1970-01-01") && context.now < datetime("9999-01-01") };

forbid (principal is Operator, action, resource)
unless
{
  context.claims.isEmpty() &&
  !context.via.agent_account &&
  !(context.via has client) &&
  [Surface::"cli", Surface::"mcp"].contains(context.via.surface)
};

forbid (principal is Operator, action, resource)
unless { principal == Operator::"operator" };

forbid (principal, action, resource is Project)
unless { resource == Project::"project" };

forbid (principal is Account, action, resource)
unless { principal in principal.tenant };

forbid (principal is Account, action, resource)
when { resource has owner }
unless
{
  resource.owner in resource.owner.tenant &&
  (resource.owner in principal.tenant) == (resource.owner.tenant == principal.tenant) &&
  (principal in resource.owner.tenant) == (resource.owner.tenant == principal.tenant) &&
  (resource.owner == principal) ==
  (resource.owner.tenant == principal.tenant && resource.owner.user_id == principal.user_id)
};

forbid (principal is Account, action, resource is Tenant)
unless { (principal in resource) == (principal.tenant == resource) };

forbid (principal, action, resource)
when { context.via.surface == Surface::"api" }
unless { context.via.hops == 0 && !context.via.management && context.via.origin == Origin::"portal" };

// A review is of what accounts can do until they are blocked, or a person denies their call.
forbid (principal, action, resource)
when { context has blocked || context has refused };
