@id("no-unknown-destination-without-a-person")
@reason("No outward call to an unknown destination follows untrusted text without a person.")
forbid (principal, action in Action::"outward", resource)
when { context.history.labels.contains(Label::"untrusted") }
unless { context has destination && context.destination.known }
unless { context has approval && !context.approval.standing };

@id("no-private-data-to-strangers")
@reason("With private data and untrusted text in play, nothing goes to an unknown destination.")
forbid (principal, action in Action::"outward", resource)
when
{
  context.history.labels.contains(Label::"private") &&
  context.history.labels.contains(Label::"untrusted") &&
  !(context has destination && context.destination.known)
};

@id("trials-stay-within-their-quota")
@reason("No trial makes more than 100 calls a day.")
forbid (principal, action in Action::"upstream-tool", resource)
when { context.claims.contains("plan:trial") && context.usage.calls >= 101 };

@id("spending-is-capped")
@reason("No call takes an account's payments past 500 a day.")
forbid (principal, action in Action::"upstream-tool", resource)
when { context.usage.spent.greaterThan(decimal("500.0")) };

@id("no-blind-write")
@reason("No notes are replaced in a conversation that has called nothing.")
forbid (principal, action == Action::"office.write_notes", resource)
when { context.history.tools.isEmpty() };
