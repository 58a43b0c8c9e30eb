//! The one way through: every surface hands its call to [`Gate::submit`] or [`Gate::invoke`].
//!
//! `builtin.rs` and `relay.rs` each show one kind of call from end to end.

mod announcements;
mod approval;
mod audit;
mod audit_writer;
mod authorize;
mod blocks;
mod builtin;
mod call;
mod channels;
mod context;
mod conversation;
mod counting;
mod decision_log;
mod dry_run;
mod elicitation;
mod entry;
mod executor;
mod gauges;
mod hiding;
mod kept_rules;
mod memory;
mod operation;
mod progress;
mod reasons;
mod registry;
mod relay;
mod rules;
mod rules_for_call;
mod ruling;
mod sealer;
mod state;
mod suspension;
mod target;
mod upstreams;
mod visibility;
mod watcher;

pub use authorize::perform;
pub use call::{Call, ENVELOPE_SCHEMA, Presentation, RecordSink, Reply, ReplyData, ToolNames};
pub use channels::{Asker, Question, Update, Updates};
pub use dry_run::DryRun;
pub use entry::HostSecrets;
pub use operation::{Authorized, Nothing, Operation};
pub use progress::Progress;
pub use ruling::{Ruling, Stop};
pub use state::{Gate, ReadCx, ReadOnlyGate, Registry, Step, WriteCx};
pub use target::{AboutSubjects, Lookup, OwnTenant, Record, Scope, Whole};
pub use upstreams::{Cleared, Delivery, Reservation, UpstreamRequest, Upstreams};
pub use visibility::subjects_of;
