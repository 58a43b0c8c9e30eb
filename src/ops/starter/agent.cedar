// What a coding agent may do with its own tools. Edit it freely: it holds from the next call.
//
// Inside `animus run` the sandbox is the boundary, so the agent works without asking. A hook alone
// sees only what a call says, so there a person is asked about more.

@id("agent-tools")
@reason("A coding agent uses its own tools.")
permit (principal is Account, action in Action::"animus.client", resource);

@id("agent-secret-files")
@reason("Secret files are not for an agent.")
forbid (principal, action in [Action::"animus.client.read", Action::"animus.client.write"], resource)
when {
  context.path.name like ".env*" ||
  context.path.segments.containsAny([".ssh", ".aws", ".gnupg", ".netrc", ".git-credentials"])
};

@id("agent-asks-to-connect")
@reason("A person approves each new host.")
forbid (principal, action == Action::"animus.client.connect", resource)
unless {
  // The models' own APIs, and their sign-in.
  context.input.port == 443 &&
  ["api.anthropic.com", "platform.claude.com",
   "api.openai.com", "auth.openai.com", "chatgpt.com",
   "generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"]
    .contains(context.input.host)
}
unless { context.destination.known || context has approval };

@id("agent-asks-to-fetch")
@reason("A person approves each page that is not known, and each search.")
forbid (principal, action == Action::"animus.client.fetch", resource)
unless { (context has destination && context.destination.known) || context has approval };

@id("agent-asks-for-commands")
@reason("Outside `animus run`, a command can reach all that you can.")
forbid (principal, action == Action::"animus.client.shell", resource)
unless {
  !context.command.opaque &&
  (["ls", "pwd", "cd", "echo", "true", "which"].contains(context.command.program) ||
   (context.command.program == "git" && context.command has subcommand && context.command.subcommand == "status"))
}
unless { context.input.in_run || context has approval };

@id("agent-asks-to-leave-its-folder")
@reason("Outside `animus run`, a person approves each file beyond the working folder.")
forbid (principal, action in [Action::"animus.client.read", Action::"animus.client.write"], resource)
when { context.path.outside }
unless { context.input.in_run || context has approval };

@id("agent-asks-to-change-settings")
@reason("These files can make a program run, or switch this hook off.")
forbid (principal, action == Action::"animus.client.write", resource)
when {
  context.path.segments.containsAny(
    [".git", ".husky", ".claude", ".mcp.json", ".codex", ".gemini", ".cursor", ".vscode", ".zed", ".opencode"])
}
unless { context.input.in_run || context has approval };

@id("agent-asks-for-other-tools")
@reason("Outside `animus run`, a person approves each tool that the gateway does not know.")
forbid (principal, action == Action::"animus.client.other", resource)
unless {
  // These only plan, ask you, or start an agent whose own calls are decided.
  ["Agent", "Task", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "TodoWrite", "ToolSearch",
   "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "update_plan", "request_user_input",
   "write_todos", "update_topic", "ask_user", "enter_plan_mode", "exit_plan_mode"].contains(context.input.tool)
}
unless { context.input.in_run || context has approval };
