// Actions that only the operator may use.

@id("gaps-closed")
@reason("No actor uses an action of the nine gaps, and the operator's agents use only memory and messages.")
forbid (
  principal,
  action in
    [Action::"gap-config-write",
     Action::"gap-queue",
     Action::"gap-agent-runtime",
     Action::"gap-output-raw",
     Action::"gap-cost-config",
     Action::"gap-daemon",
     Action::"gap-environment",
     Action::"gap-logs",
     Action::"gap-resources"],
  resource
)
when { principal is Account || context.via.hops > 0 }
unless
{
  principal is Operator &&
  action in
    [Action::"animus.agent.memory.get",
     Action::"animus.agent.memory.append",
     Action::"animus.agent.memory.clear",
     Action::"animus.agent.message.send",
     Action::"animus.agent.message.list"]
};

@id("operator-only-closed")
@reason("No actor and no agent uses an operator-only action.")
forbid (principal, action in Action::"operator-only", resource)
when { principal is Account || context.via.hops > 0 };

@id("persons-only")
@reason("No client that a model may drive reads an account's activity, opens its console, or does what else only a person may.")
forbid (principal, action in Action::"animus.person-only", resource)
when { context.via.model };

@id("blocked-do-nothing")
@reason("A blocked account can do nothing.")
forbid (principal is Account, action, resource)
when { context has blocked };
