actors:
  portal: {user_id: alice, tenant_id: acme}
  chat: {user_id: alice, tenant_id: acme, surface: mcp}
  script: {user_id: alice, tenant_id: acme, origin: system}

records:
  release: {type: workflow, owner: portal, status: paused, current_phase: review}

cases:
  - name: only the portal settles a gate
    tools: [animus.workflow.phase.approve, animus.workflow.phase.reject]
    record: release
    expect:
      portal: allow
      chat: deny by portal-gates
      script: deny by portal-gates
