@id("large-payments")
@reason("A person approves payments above 100 in a day.")
forbid (principal, action == Action::"desk.pay", resource)
when { context.usage.paid.greaterThan(decimal("100.0")) }
unless { context has approval };
