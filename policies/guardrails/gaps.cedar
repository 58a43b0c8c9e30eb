// The nine gaps: features that cannot yet keep actors apart. They work for the operator, and are
// closed to every actor and to the operator's agents.

@id("gap-config-write")
@reason("A config write carries no actor, so it cannot target the partition that reads use. Writes would have to name a partition.")
forbid (principal, action in Action::"gap-config-write", resource)
when { principal is Account || context.via.hops > 0 };

@id("gap-queue")
@reason("Queue entries have no owner, and dispatch would lose the actor. Entries would have to carry an identity through dispatch.")
forbid (principal, action in Action::"gap-queue", resource)
when { principal is Account || context.via.hops > 0 };

@id("gap-agent-runtime")
@reason("Memory and messages are keyed by agent and project, and ad-hoc runs carry no pin. They would have to be keyed by owner.")
forbid (principal, action in Action::"gap-agent-runtime", resource)
when
{
  principal is Account ||
  (context.via.hops > 0 &&
   action in
     [Action::"animus.agent.run",
      Action::"animus.agent.control",
      Action::"animus.agent.status"])
};

@id("gap-output-raw")
@reason("Raw output is read by an id that need not name an owned workflow. The read would have to find its owner first.")
forbid (principal, action in Action::"gap-output-raw", resource)
when { principal is Account || context.via.hops > 0 };

@id("gap-cost-config")
@reason("Spend and settings are global. They would have to be kept for each tenant.")
forbid (principal, action in Action::"gap-cost-config", resource)
when { principal is Account || context.via.hops > 0 };

@id("gap-daemon")
@reason("The daemon controls and exposes the whole project. It would have to be split by tenant.")
forbid (principal, action in Action::"gap-daemon", resource)
when { principal is Account || context.via.hops > 0 };

@id("gap-environment")
@reason("Environment nodes are not partitioned. Each would have to be listed and removed by owner.")
forbid (principal, action in Action::"gap-environment", resource)
when { principal is Account || context.via.hops > 0 };

@id("gap-logs")
@reason("Log records are not all tied to an actor. Each would have to name its owner.")
forbid (principal, action in Action::"gap-logs", resource)
when { principal is Account || context.via.hops > 0 };

@id("gap-resources")
@reason("The resource protocol carries no actor. A resource would have to be resolved within the caller's partition.")
forbid (principal, action in Action::"gap-resources", resource)
when { principal is Account || context.via.hops > 0 };
