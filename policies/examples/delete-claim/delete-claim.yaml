actors:
  alice: {user_id: alice, tenant_id: acme}
  alice-with-claim: {user_id: alice, tenant_id: acme, claims: ["subjects:delete"]}
  bob-with-claim: {user_id: bob, tenant_id: acme, claims: ["subjects:delete"]}

records:
  task: {type: subject, owner: alice}

cases:
  - name: the claim is needed, and opens nobody else's records
    tools: [animus.subject.delete]
    record: task
    expect:
      alice: deny by delete-claim
      alice-with-claim: allow
      bob-with-claim: not-found by owner-only
