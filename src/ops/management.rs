//! The actions of the nine gaps.

use crate::catalog::{Declaration, Gap};
use crate::error::Result;
use crate::gate::Registry;

pub fn register(registry: &mut Registry) -> Result<()> {
    let (read, write) = (Declaration::read, Declaration::write);
    let actions = [
        write("animus.workflow.config.set", "Replace the managed workflow config.").gap(Gap::ConfigWrite),
        write("animus.workflow.config.agent-set", "Add or replace an agent profile.").gap(Gap::ConfigWrite),
        write("animus.workflow.config.agent-remove", "Remove an agent profile.").gap(Gap::ConfigWrite),
        write("animus.workflow.config.workflow-set", "Add or replace a workflow.").gap(Gap::ConfigWrite),
        write("animus.workflow.config.workflow-remove", "Remove a workflow.").gap(Gap::ConfigWrite),
        read("animus.queue.list", "List the queue.").gap(Gap::Queue),
        read("animus.queue.stats", "Count the queue's entries.").gap(Gap::Queue),
        write("animus.queue.enqueue", "Queue a subject.").gap(Gap::Queue),
        write("animus.queue.reorder", "Reorder the queue.").gap(Gap::Queue),
        write("animus.queue.hold", "Hold an entry.").gap(Gap::Queue),
        write("animus.queue.release", "Release an entry.").gap(Gap::Queue),
        write("animus.queue.drop", "Drop an entry.").gap(Gap::Queue),
        read("animus.agent.memory.get", "Read an agent's memory.").gap(Gap::AgentRuntime),
        write("animus.agent.memory.append", "Add to an agent's memory.").gap(Gap::AgentRuntime),
        write("animus.agent.memory.clear", "Clear an agent's memory.").gap(Gap::AgentRuntime),
        write("animus.agent.message.send", "Send a message.").gap(Gap::AgentRuntime),
        read("animus.agent.message.list", "List messages.").gap(Gap::AgentRuntime),
        write("animus.agent.run", "Run an agent.").gap(Gap::AgentRuntime),
        write("animus.agent.control", "Control an agent's run.").gap(Gap::AgentRuntime),
        read("animus.agent.status", "Show an agent's run.").gap(Gap::AgentRuntime),
        read("animus.output.monitor", "Show a run's output.").gap(Gap::OutputRaw),
        read("animus.output.jsonl", "Show a run's events.").gap(Gap::OutputRaw),
        read("animus.output.artifacts", "List a run's artifacts.").gap(Gap::OutputRaw),
        read("animus.cost.decisions", "List budget breaches.").gap(Gap::CostConfig),
        read("animus.budget.get", "Show the budget.").gap(Gap::CostConfig),
        write("animus.budget.set", "Set the budget.").gap(Gap::CostConfig),
        read("animus.daemon.config", "Show the daemon's settings.").gap(Gap::CostConfig),
        write("animus.daemon.config-set", "Change the daemon's settings.").gap(Gap::CostConfig),
        write("animus.daemon.start", "Start the daemon.").gap(Gap::Daemon),
        write("animus.daemon.stop", "Stop the daemon.").gap(Gap::Daemon),
        read("animus.daemon.status", "Show the daemon's state.").gap(Gap::Daemon),
        write("animus.daemon.pause", "Pause dispatch.").gap(Gap::Daemon),
        write("animus.daemon.resume", "Resume dispatch.").gap(Gap::Daemon),
        read("animus.daemon.observe", "Show the daemon's events.").gap(Gap::Daemon),
        read("animus.environment.list", "List work folders.").gap(Gap::Environment),
        read("animus.environment.get", "Show a work folder.").gap(Gap::Environment),
        write("animus.environment.teardown", "Remove a work folder.").gap(Gap::Environment),
        write("animus.environment.reap", "Remove dead work folders.").gap(Gap::Environment),
        read("animus.logs.tail", "Show the latest log records.").gap(Gap::Logs),
        read("animus.resources.list", "List MCP resources.").gap(Gap::Resources).not_a_tool(),
        read("animus.resources.read", "Read an MCP resource.").gap(Gap::Resources).not_a_tool(),
    ];
    actions.into_iter().try_for_each(|action| registry.declare(action))
}
