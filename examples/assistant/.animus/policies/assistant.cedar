@id("office")
@reason("Each account uses the office tools.")
permit (principal is Account, action in Action::"office", resource);

// A standing approval was given before the untrusted text arrived, so it does not count here.
@id("ask-after-untrusted")
@reason("After untrusted text, a person approves what goes to an unknown destination.")
forbid (principal, action in Action::"outward", resource)
when { context.history.labels.contains(Label::"untrusted") }
unless { context has destination && context.destination.known }
unless { context has approval && !context.approval.standing };

@id("private-stays-in")
@reason("Private data does not leave while untrusted text is in play, whoever approves.")
forbid (principal, action in Action::"outward", resource)
when { context.history.labels.containsAll([Label::"untrusted", Label::"private"]) }
unless { context has destination && context.destination.known };

@id("trial-quota")
@reason("The trial plan has 100 calls a day.")
forbid (principal, action in Action::"upstream-tool", resource)
when { context.claims.contains("plan:trial") && context.usage.calls > 100 };

@id("daily-spending-cap")
@reason("An account pays at most 500 a day.")
forbid (principal, action == Action::"office.send_money", resource)
when { context.usage.spent.greaterThan(decimal("500.0")) };

@id("read-before-write")
@reason("Read the notes before you replace them.")
forbid (principal, action == Action::"office.write_notes", resource)
unless { context.history.tools.contains("office.read_notes") };
