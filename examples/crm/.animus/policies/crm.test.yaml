actors:
  alice:
    user_id: alice
    tenant_id: acme
    facts: {region: eu, manager: false, responders: [bob]}
    rules:
      large-refunds: >
        forbid (principal, action == Action::"crm.refund", resource)
        when { context.input.amount > 100 } unless { context has approval };
  bob:
    user_id: bob
    tenant_id: acme
    facts: {region: us, manager: true, responders: []}

cases:
  - name: a search shows the own region, and credit only to a manager
    tools: [crm.search]
    expect: {alice: allow, bob: allow}
    result: {customers: [{id: 1, region: eu, credit: 9}, {id: 2, region: us, credit: 4}]}
    left:
      alice: {customers: [{id: 1, region: eu}]}
      bob: {customers: [{id: 2, region: us, credit: 4}]}

  - name: a tenant's rule holds a large refund
    tools: [crm.refund]
    actors: [alice]
    args: {amount: 500}
    expect: {alice: "needs-approval by rule:large-refunds"}

  - name: only managers keep rules
    tools: [animus.rule.list]
    expect: {bob: allow}
