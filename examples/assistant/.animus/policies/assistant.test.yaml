actors:
  agent: {user_id: alice, tenant_id: acme, hops: [assistant]}
  alice: {user_id: alice, tenant_id: acme}
  trial: {user_id: carol, tenant_id: initech, claims: ["plan:trial"]}
  colleague-on-trial: {user_id: dave, tenant_id: initech, claims: ["plan:trial"]}

cases:
  - name: after untrusted text, mail to a stranger waits for a person
    actors: [agent]
    calls:
      - {tool: office.send_email, args: {to: [eve@stranger.example]}, expect: allow}
      - {tool: office.read_inbox, expect: allow}
      - {tool: office.send_email, args: {to: [bob@acme.example]}, expect: allow}
      - {tool: office.send_email, args: {to: [eve@stranger.example]}, approved_by: alice, expect: allow}
      - tool: office.send_email
        args: {to: [bob@acme.example], body: "See https://stranger.example/?q=secret"}
        expect: needs-approval by ask-after-untrusted

  - name: private data never leaves with untrusted text in play
    tools: [office.send_email]
    actors: [agent]
    labels: [untrusted, private]
    args: {to: [eve@stranger.example]}
    approved_by: alice
    expect: {agent: deny by private-stays-in}

  - name: a trial's quota is its whole tenant's, and starts again each day
    actors: [trial]
    usage: {calls: 100}
    now: 2026-01-05T23:00:00Z
    calls:
      - {tool: office.read_notes, expect: allow}
      - {tool: office.read_notes, actor: colleague-on-trial, expect: deny by trial-quota}
      - {tool: office.read_notes, now: 2026-01-06T00:00:00Z, expect: allow}

  - name: other plans have no quota
    tools: [office.read_notes]
    actors: [agent, trial]
    usage: {calls: 101}
    expect: {agent: allow, trial: deny by trial-quota}

  - name: the cap holds to the cent
    actors: [agent]
    calls:
      - tool: office.send_money
        args: {payments: [{account: a, amount: 250}, {account: b, amount: 249.99}]}
        expect: allow
      - {tool: office.send_money, args: {payments: [{account: a, amount: -100}]}, expect: deny}
      - {tool: office.send_money, args: {payments: [{account: a, amount: 0.02}]}, expect: deny by daily-spending-cap}
      - {tool: office.send_money, args: {payments: [{account: a, amount: 0.01}]}, expect: allow}

  - name: notes are read before they are replaced
    actors: [agent]
    calls:
      - {tool: office.write_notes, expect: deny by read-before-write}
      - {tool: office.read_notes, expect: allow}
      - {tool: office.write_notes, expect: allow}
