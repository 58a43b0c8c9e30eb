@id("working-hours")
@reason("Meetings start between 9 and 17, UTC.")
forbid (principal, action == Action::"desk.book_meeting", resource)
unless {
  context.times has start &&
  context.times.start.toTime() >= duration("9h") && context.times.start.toTime() < duration("17h")
};
