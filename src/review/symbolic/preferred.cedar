// Each forbid leaves out requests that would make an example harder to read.

forbid (principal is Account, action, resource)
unless
{
  principal == Account::"acme/alice" &&
  principal.tenant == Tenant::"acme" &&
  principal.user_id == "alice" &&
  (if resource has owner
   then
     resource.owner == principal ||
     (resource.owner == Account::"acme/bob" &&
      resource.owner.tenant == Tenant::"acme" &&
      resource.owner.user_id == "bob") ||
     (resource.owner == Account::"globex/carol" &&
      resource.owner.tenant == Tenant::"globex" &&
      resource.owner.user_id == "carol")
   else true)
};

forbid (principal, action, resource)
unless
{
  context.direct &&
  !(context has approval) &&
  !context.via.agent_account &&
  !context.via.management &&
  context.via.hops <= 1 &&
  (if context.via has agent then context.via.agent == "assistant" else true) &&
  context.now >= datetime("2026-01-05") &&
  context.now < datetime("2026-01-06")
};
