actors:
  alice: {user_id: alice, tenant_id: acme, responders: [alice, bob]}
  bob: {user_id: bob, tenant_id: acme}
  visitor: {user_id: vera, tenant_id: trial}

cases:
  - name: secret-files stops this
    tools: [desk.read_file, animus.client.read]
    actors: [alice]
    path: app/.env.local
    expect: {alice: deny by secret-files}
  - name: secret-files lets this through
    tools: [desk.read_file]
    actors: [alice]
    path: app/main.rs
    expect: {alice: allow}
  - name: drafts-only stops this
    tools: [desk.write_file]
    actors: [alice]
    path: drafts/../plan.md
    expect: {alice: deny by drafts-only}
  - name: drafts-only lets this through
    tools: [desk.write_file]
    actors: [alice]
    path: drafts/plan.md
    expect: {alice: allow}
  - name: large-payments stops this
    tools: [desk.pay]
    actors: [alice]
    args: {amount: 101}
    expect: {alice: needs-approval by large-payments}
  - name: large-payments lets this through
    tools: [desk.pay]
    actors: [alice]
    args: {amount: 100}
    expect: {alice: allow}
  - name: known-recipients stops this
    tools: [desk.send_mail]
    actors: [alice]
    args: {to: [bob@acme.example, eve@stranger.example]}
    expect: {alice: needs-approval by known-recipients}
  - name: known-recipients lets this through
    tools: [desk.send_mail]
    actors: [alice]
    args: {to: [bob@acme.example]}
    expect: {alice: allow}
  - name: working-hours stops this
    tools: [desk.book_meeting]
    actors: [alice]
    args: {start: "2026-03-02T10:00:00+02:00"}
    expect: {alice: deny by working-hours}
  - name: working-hours stops this
    tools: [desk.book_meeting]
    actors: [alice]
    args: {start: tomorrow}
    expect: {alice: deny by working-hours}
  - name: working-hours lets this through
    tools: [desk.book_meeting]
    actors: [alice]
    args: {start: "2026-03-02T10:00:00Z"}
    expect: {alice: allow}
  - name: second-person stops this
    tools: [desk.deploy]
    actors: [alice]
    approved_by: alice
    expect: {alice: needs-approval by second-person}
  - name: second-person lets this through
    tools: [desk.deploy]
    actors: [alice]
    approved_by: bob
    expect: {alice: allow}
  - name: trial-is-read-only stops this
    tools: [desk.write_file]
    actors: [visitor]
    path: drafts/plan.md
    expect: {visitor: deny by trial-is-read-only}
  - name: trial-is-read-only lets this through
    tools: [desk.read_file]
    actors: [visitor]
    path: plan.md
    expect: {visitor: allow}
  - name: dangerous-commands stops this
    tools: [animus.client.shell]
    actors: [alice]
    args: {command: "ls && git push"}
    expect: {alice: needs-approval by dangerous-commands}
  - name: dangerous-commands lets this through
    tools: [animus.client.shell]
    actors: [alice]
    args: {command: "git status"}
    expect: {alice: allow}
