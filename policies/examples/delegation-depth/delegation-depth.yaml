actors:
  second: {user_id: alice, tenant_id: acme, hops: [planner, writer], surface: mcp}
  third: {user_id: alice, tenant_id: acme, hops: [planner, writer, checker], surface: mcp}

cases:
  - name: the third agent of a chain can do nothing
    tools: [animus.subject.list, animus.subject.create, animus.workflow.run]
    expect: {second: allow, third: deny by delegation-depth}
