//! Controlling and watching the daemon.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::queue::Counts;
use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Nothing, Operation, ReadOnlyCall, Registry, RunningCall, Whole, WritingCall};
use crate::model::catalog::{Declaration, Gap};
use crate::model::records::dispatch::{EntryStatus, QueueEntry};
use crate::model::records::log::{LogLevel, LogRecord, LogSource};
use crate::ops::runner::{daemon, detach};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Start>()?;
    registry.add::<Stop>()?;
    registry.add::<Status>()?;
    registry.add::<SetPaused<true>>()?;
    registry.add::<SetPaused<false>>()?;
    registry.add::<Observe>()
}

#[derive(Serialize, JsonSchema)]
pub struct State {
    running: bool,
    paused: bool,
    pid: Option<i32>,
    pool_size: NonZeroU32,
    queue: Counts,
    budget: Budget,
}

pub struct Start;

impl Operation for Start {
    const DECLARATION: Declaration =
        Declaration::new("animus.daemon.start", "Start the daemon, which dispatches the queue.")
            .gap(Gap::Daemon)
            .open_world();
    type Context = WritingCall;
    type Input = Nothing;
    type Output = State;
    type Target = Whole;

    fn run(cx: &mut WritingCall, _: Authorized<Self>) -> Result<State> {
        if daemon::is_running(cx.store()?)? {
            return Err(Error::conflict("the daemon is already running; see `animus daemon status`"));
        }
        cx.store()?.change_daemon(|daemon| daemon.process = None)?;
        let lease = cx.store()?.grant_lease(daemon::LEASE)?;
        note(cx, "started")?;
        cx.commit_then_act(|gate| detach::spawn(gate, &lease))?;
        state(cx)
    }
}

pub struct Stop;

impl Operation for Stop {
    const DECLARATION: Declaration =
        Declaration::new("animus.daemon.stop", "Stop the daemon. Workflows that it started go on.")
            .gap(Gap::Daemon)
            .idempotent();
    type Context = WritingCall;
    type Input = Nothing;
    type Output = State;
    type Target = Whole;

    fn run(cx: &mut WritingCall, _: Authorized<Self>) -> Result<State> {
        if daemon::is_running(cx.store()?)? {
            note(cx, "stopped")?;
        }
        cx.store()?.revoke_lease(daemon::LEASE)?;
        state(cx)
    }
}

pub struct Status;

impl Operation for Status {
    const DECLARATION: Declaration =
        Declaration::new("animus.daemon.status", "Show whether the daemon runs, with its queue and budget.")
            .gap(Gap::Daemon);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = State;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<State> {
        state(cx)
    }
}

/// `pause`, or else `resume`.
pub struct SetPaused<const PAUSED: bool>;

impl<const PAUSED: bool> Operation for SetPaused<PAUSED> {
    const DECLARATION: Declaration = match PAUSED {
        true => Declaration::new(
            "animus.daemon.pause",
            "Stop dispatching until resumed. Running workflows go on.",
        ),
        false => Declaration::new("animus.daemon.resume", "Dispatch again.").open_world(),
    }
    .gap(Gap::Daemon)
    .idempotent();
    type Context = WritingCall;
    type Input = Nothing;
    type Output = State;
    type Target = Whole;

    fn run(cx: &mut WritingCall, _: Authorized<Self>) -> Result<State> {
        cx.store()?.change_daemon(|daemon| daemon.paused = PAUSED)?;
        note(cx, if PAUSED { "paused" } else { "resumed" })?;
        state(cx)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObserveInput {
    /// How many of the latest events to show.
    #[serde(default = "super::logs::default_limit")]
    limit: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct Observation {
    #[serde(flatten)]
    state: State,
    /// The entries that have been dispatched and are not over.
    assigned: Vec<QueueEntry>,
    pub events: Vec<LogRecord>,
}

pub struct Observe;

impl Operation for Observe {
    const DECLARATION: Declaration = Declaration::new(
        "animus.daemon.observe",
        "Show the daemon's state, what it has under way and its latest events.",
    )
    .gap(Gap::Daemon)
    .columns(&["time", "level", "message", "subject_id", "workflow_id"]);
    type Context = RunningCall;
    type Input = ObserveInput;
    type Output = Observation;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Observation> {
        let input = call.into_input();
        let assigned =
            cx.visible_queue()?.into_iter().filter(|entry| entry.status == EntryStatus::Assigned).collect();
        let events =
            cx.store()?.log_tail(None, input.limit as usize, |record| record.source == LogSource::Daemon)?;
        Ok(Observation { state: state(cx)?, assigned, events })
    }
}

fn note(cx: &WritingCall, event: &str) -> Result<()> {
    cx.store()?.log(LogLevel::Info, LogSource::Daemon, format!("the daemon was {event}"))
}

fn state(cx: &ReadOnlyCall) -> Result<State> {
    let (running, daemon) = (daemon::is_running(cx.store()?)?, cx.store()?.daemon()?);
    Ok(State {
        running,
        paused: daemon.paused,
        pid: daemon.process.filter(|_| running).map(|process| process.id),
        pool_size: daemon.pool_size,
        queue: Counts::of(&cx.visible_queue()?),
        budget: Budget::of(cx, &daemon)?,
    })
}
