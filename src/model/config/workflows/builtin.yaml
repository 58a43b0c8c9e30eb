mcp_servers:
  animus: {command: animus, args: [mcp, serve]}

providers:
  # Tenants' text reaches this program, so `--tools ""` switches off its own shell and file tools.
  # What keeps the operator's setup out is added when it starts: see src/runner/launch/claude.rs.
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
    pass_env: [ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL, CLAUDE_CODE_OAUTH_TOKEN]
