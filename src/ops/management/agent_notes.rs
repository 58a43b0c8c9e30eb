//! Agents' memories and messages. Each list keeps only its newest entries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::limits;
use crate::base::newtypes::{check_not_blank, text_type};
use crate::gate::{Authorized, Operation, Registry, RunningCall, Whole, WritingCall};
use crate::model::catalog::{Declaration, Gap};
use crate::model::identity::AgentName;
use crate::model::records::Time;
use crate::store::Journal;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<GetMemory>()?;
    registry.add::<AppendMemory>()?;
    registry.add::<ClearMemory>()?;
    registry.add::<SendMessage>()?;
    registry.add::<ListMessages>()
}

text_type!(pub Note, "the text", check_note);
text_type!(pub Channel, "a channel");

fn check_note(what: &str, text: String) -> Result<String> {
    limits::NOTE.check(what, text.len())?;
    check_not_blank(what, text)
}

impl Default for Channel {
    fn default() -> Self {
        Self("general".to_owned())
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    time: Time,
    /// The calling agent. None for the operator.
    from: Option<AgentName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    to: Option<AgentName>,
    text: Note,
}

impl Entry {
    fn append(cx: &WritingCall, journal: Journal<'_>, to: Option<AgentName>, text: Note) -> Result<Self> {
        let entry = Self { time: cx.now(), from: cx.caller().calling_agent().cloned(), to, text };
        cx.store()?.append(journal, &entry).map(|()| entry)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Entries {
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryInput {
    /// The agent whose memory it is.
    agent: AgentName,
}

pub struct GetMemory;

impl Operation for GetMemory {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.memory.get", "Read an agent's memory, oldest first.")
            .gap(Gap::AgentRuntime)
            .positional(&["agent"]);
    type Context = RunningCall;
    type Input = MemoryInput;
    type Output = Entries;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Entries> {
        let input = call.into_input();
        Ok(Entries { entries: cx.store()?.entries(Journal::Memory(&input.agent))? })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AppendInput {
    /// The agent whose memory it is.
    agent: AgentName,
    /// What to remember, up to 16 KiB.
    text: Note,
}

pub struct AppendMemory;

impl Operation for AppendMemory {
    const DECLARATION: Declaration = Declaration::new(
        "animus.agent.memory.append",
        "Add to an agent's memory, which keeps its newest 200 entries.",
    )
    .gap(Gap::AgentRuntime)
    .destructive()
    .positional(&["agent"]);
    type Context = WritingCall;
    type Input = AppendInput;
    type Output = Entry;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Entry> {
        let input = call.into_input();
        cx.idempotent::<Self, _, _>(&input, |cx| {
            Entry::append(cx, Journal::Memory(&input.agent), None, input.text.clone())
        })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Cleared {
    cleared: usize,
}

pub struct ClearMemory;

impl Operation for ClearMemory {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.memory.clear", "Clear an agent's memory.")
            .gap(Gap::AgentRuntime)
            .destructive()
            .idempotent()
            .positional(&["agent"]);
    type Context = WritingCall;
    type Input = MemoryInput;
    type Output = Cleared;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Cleared> {
        let input = call.into_input();
        Ok(Cleared { cleared: cx.store()?.clear(Journal::Memory(&input.agent))? })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendInput {
    /// The channel.
    #[serde(default)]
    channel: Channel,
    /// The agent that it is for. Without it, every agent.
    to: Option<AgentName>,
    /// The message, up to 16 KiB.
    text: Note,
}

pub struct SendMessage;

impl Operation for SendMessage {
    const DECLARATION: Declaration = Declaration::new(
        "animus.agent.message.send",
        "Send a message to a channel, which keeps its newest 1000.",
    )
    .gap(Gap::AgentRuntime)
    .destructive();
    type Context = WritingCall;
    type Input = SendInput;
    type Output = Entry;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Entry> {
        let input = call.into_input();
        cx.idempotent::<Self, _, _>(&input, |cx| {
            Entry::append(cx, Journal::Channel(&input.channel), input.to.clone(), input.text.clone())
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MessagesInput {
    /// The channel.
    #[serde(default)]
    channel: Channel,
    /// Only messages from this agent, for it, or for every agent.
    agent: Option<AgentName>,
    /// Only this many of the newest.
    limit: Option<u32>,
}

pub struct ListMessages;

impl Operation for ListMessages {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.message.list", "List a channel's messages, oldest first.")
            .gap(Gap::AgentRuntime)
            .columns(&["time", "from", "to", "text"]);
    type Context = RunningCall;
    type Input = MessagesInput;
    type Output = Entries;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Entries> {
        let input = call.into_input();
        let mut entries: Vec<Entry> = cx.store()?.entries(Journal::Channel(&input.channel))?;
        entries.retain(|entry| {
            input.agent.is_none() || entry.to.is_none() || [&entry.from, &entry.to].contains(&&input.agent)
        });
        entries.drain(..input.limit.map_or(0, |limit| entries.len().saturating_sub(limit as usize)));
        Ok(Entries { entries })
    }
}
