@id("no-credit-without-a-manager")
@reason("Nobody but a manager is shown a customer's credit.")
forbid (principal is Account, action == Action::"crm.see.Customer", resource)
when { context has field && context.field == "credit" && context has facts && !context.facts.manager };
