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
when
{
  (resource is Subject && (resource != Subject::"example" || resource.kind != "task")) ||
  (resource is Workflow && resource != Workflow::"example") ||
  (resource is Interaction && resource != Interaction::"example") ||
  (resource is Grant && resource != Grant::"example") ||
  (resource is Partition && resource != Partition::"example") ||
  (resource is Tenant && resource != Tenant::"acme" && resource != Tenant::"globex") ||
  (resource is SharedUpstream && resource != SharedUpstream::"example")
};

forbid (principal, action, resource)
unless
{
  context.direct &&
  !(context has approval) &&
  !context.via.agent_account &&
  !context.via.management &&
  !(context.via has client) &&
  context.via.hops <= 1 &&
  (if context.via has agent
   then
     context.via.agent == "assistant" &&
     context.via has grant_scope &&
     context.via.grant_scope == "assistant"
   else !(context.via has grant_scope))
};

forbid (principal, action, resource)
unless { context.claims.isEmpty() };
