@id("known-recipients")
@reason("A person approves mail to an unknown address.")
forbid (principal, action == Action::"desk.send_mail", resource)
unless { (context has destination && context.destination.known) || context has approval };
