actors:
  alice: {user_id: alice, tenant_id: acme}
  assistant: {user_id: alice, tenant_id: acme, hops: [assistant], surface: mcp}

records:
  review: {type: subject, owner: alice, labels: [hr, urgent]}
  bug: {type: subject, owner: alice, labels: [urgent]}

cases:
  - name: an agent cannot tell that a labelled subject exists
    tools: [animus.subject.get, animus.subject.update, animus.subject.status]
    record: review
    expect: {alice: allow, assistant: not-found by hidden-labels}
  - name: other labels hide nothing
    tools: [animus.subject.get]
    record: bug
    expect: {alice: allow, assistant: allow}
