# The gateway's settings. Everything here is optional.

audit:
  # Arguments that the audit trail keeps as hashes only, by name.
  redact: []

# Other MCP servers to guard. Run `animus upstream pin`, then permit their tools in a site policy.
# upstreams:
#   memory:
#     command: mcp-server-memory
#     env: {MEMORY_FILE_PATH: "{partition_dir}/memory.jsonl"}
#     pass_env: [PATH]
#     serial: true

# How `animus mcp serve --http` verifies its callers.
# http:
#   resource: https://gate.example.com/mcp
#   issuer: https://login.example.com
#   jwks: https://login.example.com/.well-known/jwks.json
#   identity: {user: sub, tenant: org_id}

# Programs that keep subjects in place of the embedded store, by kind.
# subject_backends:
#   ticket: {command: ./tickets}
