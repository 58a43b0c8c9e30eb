actors:
  alice: {user_id: alice, tenant_id: acme, responders: [bob]}
  alice-alone: {user_id: alice, tenant_id: acme}
  bob: {user_id: bob, tenant_id: acme}

records:
  release: {type: workflow, owner: alice, status: paused, current_phase: review}

cases:
  - name: the owner's approval waits for a responder
    tools: [animus.workflow.phase.approve]
    record: release
    expect:
      alice: needs-approval by four-eyes
      alice-alone: deny by four-eyes
  - name: a second person lets it through
    tools: [animus.workflow.phase.approve]
    record: release
    actors: [alice]
    approved_by: bob
    expect: {alice: allow}
  - name: the owner is not a second person
    tools: [animus.workflow.phase.approve]
    record: release
    actors: [alice-alone]
    approved_by: alice
    expect: {alice-alone: deny by four-eyes}
