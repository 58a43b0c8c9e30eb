// `context.now` is UTC. For another zone, shift it: context.now.offset(duration("-5h")).toTime().
@id("office-hours")
@reason("Unattended runs change things only from 09:00 to 17:00 UTC, when someone would notice.")
forbid (principal, action in Action::"write", resource)
when { context.via.unattended }
unless { context.now.toTime() >= duration("9h") && context.now.toTime() < duration("17h") };
