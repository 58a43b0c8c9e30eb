actors:
  alice: {user_id: alice, tenant_id: acme}
  writer: {user_id: alice, tenant_id: acme, hops: [writer]}
  operator: {operator: true}

cases:
  - name: accounts and their agents read freely
    tools: [files.read_text_file, files.list_directory]
    path: notes/plan.md
    expect: {alice: allow, writer: allow}

  - name: a write waits for a person
    tools: [files.write_file, files.move_file]
    path: notes/plan.md
    expect: {alice: needs-approval, writer: needs-approval}

  - name: an approved write runs
    tools: [files.write_file]
    path: notes/plan.md
    approved_by: alice
    expect: {alice: allow, writer: allow}

  - name: no approval opens .env
    tools: [files.read_text_file, files.write_file]
    path: app/.env
    approved_by: alice
    expect: {alice: deny by no-dotenv, writer: deny by no-dotenv}
