@id("delegation-depth")
@reason("Work passes through two agents at most.")
forbid (principal, action, resource)
when { context.via.hops > 2 };
