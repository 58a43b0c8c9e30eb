// Checked only with `builtin_tools: false`.

@id("builtin-tools-closed")
@reason("No actor's MCP client calls a built-in tool, unless a person drives it.")
forbid (principal is Account, action in Action::"builtin", resource)
when { context.direct && [Surface::"mcp", Surface::"http"].contains(context.via.surface) }
unless { context.via.management };
