@id("dangerous-commands")
@reason("A person approves removals, pushes and what cannot be read.")
forbid (principal, action == Action::"animus.client.shell", resource)
when {
  context.command.opaque ||
  ["rm", "sudo", "dd"].contains(context.command.program) ||
  (context.command.program == "git" && context.command.args.contains("push"))
}
unless { context has approval };
