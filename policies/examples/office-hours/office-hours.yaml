actors:
  alice: {user_id: alice, tenant_id: acme}
  nightly: {user_id: alice, tenant_id: acme, hops: [triage], grant_scope: "schedule:nightly", surface: mcp}

cases:
  - name: the day starts at nine
    tools: [animus.workflow.run, animus.subject.create]
    now: 2026-03-02T09:00:00Z
    expect: {alice: allow, nightly: allow}
  - name: it ends at five
    tools: [animus.workflow.run, animus.subject.create]
    now: 2026-03-02T17:00:00Z
    expect: {alice: allow, nightly: deny by office-hours}
  - name: reading is for any hour
    tools: [animus.subject.list]
    now: 2026-03-02T03:00:00Z
    expect: {alice: allow, nightly: allow}
