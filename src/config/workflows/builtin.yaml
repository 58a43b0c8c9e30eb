mcp_servers:
  animus: {command: animus, args: [mcp, serve]}

providers:
  # `--tools ""` switches off Claude Code's own shell and file tools, and `--strict-mcp-config`
  # its user's other servers: tenants' text reaches this program.
  claude:
    command: claude
    args:
      - --print
      - --output-format=json
      - --no-session-persistence
      - --tools
      - ""
      - --strict-mcp-config
      - "--mcp-config={mcp_config}"
      - "--allowedTools={allowed_tools}"
      - "--model={model}"
      - "--append-system-prompt={system_prompt}"
    pass_env: [ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN]
