//! The one way through: every surface hands its call to [`Gate::submit`] or [`Gate::invoke`].
//!
//! `builtin.rs` and `relay.rs` each show one kind of call from end to end. Both load a `situation`,
//! have the `judge` decide, and have the `ledger` commit.

mod application;
mod authorize;
mod builtin;
mod call;
mod channels;
mod conversation;
mod denial;
mod elicitation;
mod executor;
mod filtering;
mod gauges;
mod hiding;
mod idempotency;
mod judge;
mod kept_rules;
mod ledger;
mod load;
mod operation;
mod outside;
mod pipelines;
mod progress;
mod read_only;
mod refusal;
mod registry;
mod relay;
mod rules;
mod rules_for_call;
mod running;
mod shared;
mod situation;
mod spend;
mod state;
mod steps;
mod stop;
mod storage;
mod target;
mod trail;
mod transaction;
mod upstreams;
mod visibility;
mod waiting;
mod watcher;
mod writing;

// Code that tries to go round a decision from within the gate. A test checks that it does not compile.
#[cfg(must_not_compile = "uses")]
#[path = "../../tests/fixtures/must_not_compile/in_the_gate.rs"]
mod must_not_compile;

pub use authorize::perform;
pub use call::{Call, ENVELOPE_SCHEMA, Presentation, RecordSink, Reply, ReplyData, ToolNames};
pub use channels::{Asker, Elicitation, Update, Updates};
pub use judge::{Judged, Judgement, judge};
pub use operation::{Authorized, Nothing, Operation, Step};
pub use outside::Outside;
pub use progress::Progress;
pub use read_only::ReadOnlyCall;
pub use registry::Registry;
pub use running::RunningCall;
pub use shared::{DryRun, Gate, HostSecrets, ReadOnlyGate};
pub use situation::Situation;
pub use stop::Stop;
pub use target::{AboutSubjects, Lookup, OwnTenant, Record, Scope, Whole};
pub use upstreams::{Cleared, Delivery, FetchedFacts, OWN_ERROR, Reservation, UpstreamRequest, Upstreams};
pub use visibility::subjects_of;
pub use writing::{Consequence, WritingCall};
