// In force only with `builtin_tools: false`.

@id("builtin-tools-off")
@reason("This site does not give the animus.* tools to actors' MCP clients.")
forbid (principal is Account, action in Action::"builtin", resource)
when { context.direct && [Surface::"mcp", Surface::"http"].contains(context.via.surface) }
unless { context.via.management };
