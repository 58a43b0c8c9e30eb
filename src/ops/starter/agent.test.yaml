# Tests of agent.cedar. `animus policy test` runs them.
actors:
  agent: {user_id: me, hops: [assistant], surface: cli}

cases:
  - name: in a run, the agent works without asking
    calls:
      - {tool: animus.client.shell, args: {command: "sh -c 'make test' > log", in_run: true}, expect: allow}
      - {tool: animus.client.write, args: {paths: [src/main.rs], in_run: true}, expect: allow}
      - {tool: animus.client.connect, args: {host: api.anthropic.com, port: 443}, expect: allow}
      - {tool: animus.client.connect, args: {host: example.com, port: 443}, expect: needs-approval}
      - {tool: animus.client.fetch, args: {urls: ["https://example.com/"], in_run: true}, expect: needs-approval}

  - name: outside a run, it asks
    calls:
      - {tool: animus.client.shell, args: {command: "git status && ls"}, expect: allow}
      - {tool: animus.client.shell, args: {command: "ls && rm -r src"}, expect: needs-approval}
      - {tool: animus.client.shell, args: {command: "git -c core.pager=x status"}, expect: needs-approval}
      - {tool: animus.client.read, args: {paths: [/etc/hosts]}, expect: needs-approval}
      - {tool: animus.client.write, args: {paths: [.git/hooks/pre-commit]}, expect: needs-approval}
      - {tool: animus.client.other, args: {tool: mcp__mail__send}, expect: needs-approval}

  - name: secrets and the gateway's files are closed
    calls:
      - {tool: animus.client.read, args: {paths: [app/.env.local], in_run: true}, expect: deny by agent-secret-files}
      - {tool: animus.client.shell, args: {command: "echo x > .animus/gate.yaml"}, expect: deny by gateway-files}
