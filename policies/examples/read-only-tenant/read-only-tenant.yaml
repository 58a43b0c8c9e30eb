actors:
  archivist: {user_id: ada, tenant_id: archive}
  alice: {user_id: alice, tenant_id: acme}

records:
  old-task: {type: subject, owner: archivist}

cases:
  - name: an archived tenant still reads
    tools: [read]
    record: old-task
    expect: {archivist: allow}
  - name: it changes nothing
    tools: [write]
    record: old-task
    expect: {archivist: deny by read-only-tenant}
  - name: other tenants go on working
    tools: [animus.subject.create]
    expect: {archivist: deny by read-only-tenant, alice: allow}
