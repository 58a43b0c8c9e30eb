@id("use-crm")
@reason("Every account may use the CRM.")
permit (principal is Account, action in Action::"crm", resource);

@id("own-region")
@reason("People see the customers of their own region.")
forbid (principal is Account, action == Action::"crm.see.Customer", resource)
unless { context has facts && context.record.region == context.facts.region };

@id("credit-is-for-managers")
@reason("Only managers see a customer's credit.")
forbid (principal is Account, action == Action::"crm.see.Customer", resource)
when { context has field && context.field == "credit" }
unless { context has facts && context.facts.manager };

@id("managers-keep-rules")
@reason("Managers keep their tenant's own rules.")
permit (principal is Account, action in Action::"animus.rule", resource)
when { context has facts && context.facts.manager };
