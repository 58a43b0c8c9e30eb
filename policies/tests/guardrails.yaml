# Tests of the built-in policies: animus policy test --policies policies/tests
# An actor that a case tries and does not list must be refused.

actors:
  alice: {user_id: alice, tenant_id: acme}
  bob: {user_id: bob, tenant_id: acme}
  admin: {user_id: root, tenant_id: acme, claims: [admin]}
  alice-elsewhere: {user_id: alice, tenant_id: globex}
  alice-without-tenant: {user_id: alice}
  chat: {user_id: alice, tenant_id: acme, surface: mcp}
  console: {user_id: alice, tenant_id: acme, surface: mcp, management: true}
  remote: {user_id: alice, tenant_id: acme, surface: http}
  agent: {user_id: alice, tenant_id: acme, surface: mcp, hops: [writer]}
  blocked: {user_id: alice, tenant_id: acme, blocked: true}
  operator: {operator: true}
  operators-agent: {operator: true, surface: mcp, hops: [writer]}

records:
  task: {type: subject, owner: alice}
  release: {type: workflow, owner: alice}
  unowned-run: {type: workflow}
  question: {type: interaction, owner: alice, kind: question}
  for-bob: {type: interaction, owner: alice, kind: approval, responders: [bob]}
  held-call: {type: interaction, owner: alice, kind: held_call}

cases:
  - name: a workflow is for its owner and the operator
    tools: [animus.workflow.get, animus.workflow.cancel, animus.output.run]
    record: release
    expect:
      alice: allow by actor-bound-tools
      chat: allow
      console: allow
      remote: allow
      agent: allow
      operator: allow by operator-tools
      bob: not-found by owner-only
      alice-elsewhere: not-found by owner-only
      operators-agent: not-found by operator-agent-unowned
  - name: no actor adopts an unowned record
    tools: [animus.workflow.get, animus.workflow.resume]
    record: unowned-run
    expect: {operator: allow, operators-agent: allow, admin: not-found by owner-only}
  - name: a stranger can do nothing to a subject
    tools: [subject]
    record: task
    actors: [bob, admin, alice-elsewhere, alice-without-tenant]
    expect: {bob: not-found by owner-only}
  - name: deleting is for the portal
    tools: [animus.subject.delete]
    record: task
    actors: [console, remote, agent]
    expect: {alice: allow, chat: deny by portal-only}
  - name: an interaction is shown to its creator and its responders
    tools: [animus.interactions.show]
    record: for-bob
    expect: {alice: allow, bob: allow, operator: allow, admin: not-found by interaction-audience}
  - name: only a responder answers
    tools: [animus.interactions.answer]
    record: for-bob
    expect: {bob: allow, operator: allow, alice: deny by responders-only}
  - name: a question is answered by no agent and no remote client
    tools: [animus.interactions.answer]
    record: question
    expect:
      alice: allow
      chat: allow
      console: allow
      operator: allow
      agent: deny by no-self-approval
      remote: deny by no-self-approval
  - name: a held call is answered only where a person drives
    tools: [animus.interactions.answer]
    record: held-call
    expect: {alice: allow, console: allow, operator: allow, chat: deny by person-approves}
  - name: no agent settles a gate
    tools: [animus.workflow.phase.approve, animus.workflow.phase.reject]
    record: release
    expect: {alice: allow, chat: allow, console: allow, operator: allow, agent: deny by no-self-approval}
  - name: a standing approval is its owner's to give
    tools: [animus.grant.create]
    actors: [chat, remote, agent]
    expect: {alice: allow, operator: deny by own-grants-only}
  - name: audit, review and management are the operator's
    tools: [operator-only]
    expect: {operator: allow, admin: deny by operator-only, operators-agent: deny by operator-only}
  - name: the operator's agents keep their memory
    tools: [animus.agent.memory.append, animus.agent.message.send]
    expect: {operator: allow, operators-agent: allow, agent: deny by gap-agent-runtime}
  - name: they start no other agent
    tools: [animus.agent.run, animus.agent.control, animus.agent.status]
    expect: {operator: allow, operators-agent: deny by gap-agent-runtime}
  - name: gap-config-write is closed
    tools: [gap-config-write]
    expect: {operator: allow, admin: deny by gap-config-write}
  - name: gap-queue is closed
    tools: [gap-queue]
    expect: {operator: allow, admin: deny by gap-queue}
  - name: gap-output-raw is closed
    tools: [gap-output-raw]
    expect: {operator: allow, admin: deny by gap-output-raw}
  - name: gap-cost-config is closed
    tools: [gap-cost-config]
    expect: {operator: allow, admin: deny by gap-cost-config}
  - name: gap-daemon is closed
    tools: [gap-daemon]
    expect: {operator: allow, admin: deny by gap-daemon}
  - name: gap-environment is closed
    tools: [gap-environment]
    expect: {operator: allow, admin: deny by gap-environment}
  - name: gap-logs is closed
    tools: [gap-logs]
    expect: {operator: allow, admin: deny by gap-logs}
  - name: gap-resources is closed
    tools: [gap-resources]
    expect: {operator: allow, admin: deny by gap-resources}
  - name: only a person sees their credentials
    tools: [animus.credential.list]
    actors: [chat, console, remote, agent, operators-agent]
    expect: {alice: allow by list-own-credentials, operator: allow, agent: deny by only-in-person}
  - name: only a person changes their credentials
    tools: [animus.credential.remove]
    args: {upstream: notes}
    actors: [chat, console, remote, agent, operators-agent]
    expect: {alice: allow by change-own-credentials, operator: allow, agent: deny by only-in-person}
  - name: only a person sees or ends a conversation, and lists known destinations
    tools: [animus.history.show, animus.history.reset, animus.destination.list]
    actors: [chat, console, remote, agent, operators-agent]
    expect: {alice: allow by own-history-and-destinations, operator: allow, agent: deny by only-in-person}
  - name: only a person opens the console, and reads their activity
    tools: [animus.console, animus.audit.mine]
    actors: [chat, console, remote, agent, operators-agent]
    expect: {alice: allow by own-console, operator: allow, agent: deny by only-in-person}
  - name: a blocked account does nothing
    tools: [animus.subject.list]
    actors: [blocked]
    expect: {alice: allow, blocked: deny by blocked}
  - name: a call that a person denied does not run under a standing approval
    tools: [animus.subject.list]
    actors: [agent]
    refused: true
    approved_by: alice
    standing: true
    expect: {agent: needs-approval by refused-by-a-person}
  - name: no file tool opens the gateway's files
    tools: [animus.client.read, animus.client.write]
    args: {paths: [.animus/gate.yaml]}
    actors: [alice]
    expect: {alice: deny by gateway-files}
  - name: a run does not reach this machine
    tools: [animus.client.connect]
    args: {host: localhost, port: 5432, local: true}
    actors: [alice]
    expect: {alice: deny by no-local-network}
  - name: a remote caller cannot ask about the gateway's disk
    tools: [animus.client.read]
    args: {paths: [README.md]}
    actors: [remote]
    expect: {remote: deny by clients-are-local}
