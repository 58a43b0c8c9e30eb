//! What a gate keeps, and what a call keeps while it runs. These types refer to each other, so they
//! are declared together. Their fields are private to the gate, and the other files give them methods.

use std::cell::OnceCell;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::audit_writer::AuditWriter;
use super::call::{Call, Reply};
use super::decision_log::DecisionLog;
use super::executor::Executor;
use super::memory::CallMemory;
use super::rules::CurrentRules;
use super::ruling::Stop;
use super::sealer::Sealer;
use super::upstreams::Upstreams;
use super::watcher::Watcher;
use crate::base::error::Result;
use crate::model::catalog::{Access, Action};
use crate::model::config::Project;
use crate::model::identity::Caller;
use crate::model::records::Time;
use crate::model::records::access::Approval;
use crate::model::records::interaction::Interaction;
use crate::model::records::rule_set::RuleScope;
use crate::policy::Rulebook;
use crate::store::vault::Vault;
use crate::store::{Awaited, ReadTx, Store, WriteTx};
use crate::system::telemetry::Telemetry;
use crate::system::turns::Turn;

/// A project's gateway. It can be shared between threads.
pub struct Gate(pub(super) Arc<Shared>);

/// The gate as a read handler gets it: it can look, and can change nothing.
pub struct ReadOnlyGate(pub(super) Gate);

pub(super) struct Shared {
    pub project: Project,
    pub registry: &'static Registry,
    /// The `animus` binary, for runners and for agents' MCP servers.
    pub program: PathBuf,
    pub rules: CurrentRules,
    pub store: Store,
    pub vault: Arc<Vault>,
    pub audit: AuditWriter,
    pub sealer: Sealer,
    pub watcher: Watcher,
    pub upstreams: Arc<dyn Upstreams>,
    pub executor: Executor,
    pub telemetry: Telemetry,
}

/// The built-in operations: the catalog's entry and the handler of each, in the same order.
#[derive(Default)]
pub struct Registry {
    pub(super) actions: Vec<Action>,
    pub(super) handlers: Vec<Handler>,
    /// Each takes a call's raw arguments to the input that policies see.
    pub(super) parsers: Vec<fn(&ReadCx) -> Result<serde_json::Value>>,
}

/// Takes a call from its raw arguments, through its decision, to its reply.
pub(super) type Handler = fn(&mut WriteCx) -> Result<Step<Reply>, Stop>;

/// How far a handler got.
pub enum Step<T> {
    Done(T),
    Wait(Wait<T>),
}

/// The rest of a call, which the gate keeps without a thread or a transaction. When the wait is
/// over the gate decides the call again, and only then runs `then`.
pub struct Wait<T> {
    pub(super) awaited: Awaited,
    pub(super) deadline: Option<Time>,
    pub(super) then: Continuation<T>,
}

pub(super) type Continuation<T> = Box<dyn FnOnce(&mut WriteCx) -> Result<T> + Send>;

/// One call, as `locate` and read handlers see it. Nothing here changes the store.
pub struct ReadCx {
    pub(super) gate: Gate,
    pub(super) caller: Arc<Caller>,
    pub(super) call: Call,
    pub(super) rules: Arc<Rulebook>,
    pub(super) rule_scope: RuleScope,
    pub(super) now: Time,
    pub(super) began: Instant,
    /// The batch item being run, counted from 1, or 0. Each has an idempotency key of its own.
    pub(super) item: u32,
    /// Which kind of transaction the call needs.
    pub(super) access: Access,
    /// Opened on first use, and closed before any step outside the store.
    pub(super) transaction: OnceCell<Transaction>,
    pub(super) approval: Option<GivenApproval>,
    pub(super) log: DecisionLog,
    pub(super) memory: CallMemory,
    pub(super) record: Option<OnRecord>,
    /// Whether something was done that a rollback cannot undo, so the call cannot be run again.
    pub(super) has_acted: bool,
    pub(super) run: RunKind,
    /// The call's place among the handler threads, while it has one.
    pub(super) thread: Option<Turn>,
}

/// One call, as write handlers see it.
pub struct WriteCx(pub(super) Box<ReadCx>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RunKind {
    /// A task of the runtime, which must hand its blocking steps to a handler thread.
    Task,
    /// On the caller's own thread, which may block.
    Blocking,
    /// Nothing is committed, and the call ends where it would first act outside the store.
    Dry,
}

pub(super) enum Transaction {
    Read(ReadTx),
    Write(WriteTx),
}

/// A call's audit record, once it is committed.
pub(super) struct OnRecord {
    pub gate: Gate,
    pub seq: i64,
    pub time: Time,
    /// The rules that it names, which the store has kept.
    pub rules: Arc<Rulebook>,
    pub is_final: bool,
}

/// An approval that a call is using.
pub(super) struct GivenApproval {
    pub approval: Approval,
    /// The id of the hold or the standing approval that it comes from.
    pub id: String,
    /// A hold as it was before this call used it up, and the fingerprint that tied the two.
    pub spent: Option<(Interaction, String)>,
}

impl Deref for WriteCx {
    type Target = ReadCx;

    fn deref(&self) -> &ReadCx {
        &self.0
    }
}

impl DerefMut for WriteCx {
    fn deref_mut(&mut self) -> &mut ReadCx {
        &mut self.0
    }
}
