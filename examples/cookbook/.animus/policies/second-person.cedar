@id("second-person")
@reason("A colleague approves each deployment.")
forbid (principal is Account, action == Action::"desk.deploy", resource)
unless { context has approval && context.approval.by != principal };
