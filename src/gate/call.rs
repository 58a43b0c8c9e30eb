//! What a surface hands to the gate, and what it gets back.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::channels::{Asker, Updates};
use super::progress::Progress;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object, RawObject};
use crate::model::records::audit::{AuditKind, RequestIds};
use crate::system::telemetry::Observation;

/// The `schema` of a reply or a failure as the command line and the API write it.
pub const ENVELOPE_SCHEMA: &str = "animus.cli.v1";

pub struct Call {
    pub kind: AuditKind,
    pub tool: String,
    /// Arguments that the surface could not read are still a call, to be refused and audited.
    pub arguments: Result<Value>,
    pub ids: RequestIds,
    pub presentation: Presentation,
    /// Ends a call that is waiting.
    pub cancel: CancellationToken,
    /// Cancelled when the client can no longer be reached. A call that is under way goes on.
    pub left: Option<CancellationToken>,
    /// The client's MCP `_meta`. It never says who is calling.
    pub meta: Object,
    /// Present if the client asked for progress.
    pub progress: Option<Progress>,
    /// Present if the client can be asked questions.
    pub asker: Option<Asker>,
    /// For a subscription, where its updates go.
    pub updates: Option<Updates>,
    /// Present if the surface can pass a long result on as it comes.
    pub record_sink: Option<Arc<dyn RecordSink>>,
    /// The gate sets it, if anybody is watching.
    pub observation: Option<Arc<Observation>>,
}

/// Takes the first `records` of a result ahead of the reply, which then holds only the rest.
pub trait RecordSink: Send + Sync {
    /// Each is one record as JSON.
    fn send(&self, records: &[String]) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    /// A task of the runtime, which hands the steps that must wait to a handler thread.
    Task,
    /// On the caller's own thread, which may wait.
    Blocking,
    /// Nothing is committed, and the call ends where it would first act outside the store.
    Dry,
}

/// Who will read the reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presentation {
    /// A person at a terminal.
    Text,
    /// A program.
    Json,
    /// A program over the network, for which lists come in pages.
    Api,
    /// An MCP client, for which lists come in pages that suit a model.
    Mcp(ToolNames),
}

/// How a server spells its tools' names. Cedar's action names are always dotted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ToolNames {
    /// animus.subject.get
    #[default]
    Dotted,
    /// animus_subject_get, for clients that refuse dots
    Underscore,
    /// The same, with only letters, digits, `_` and `-`, and at most 50 of them
    Portable,
}

#[derive(Debug)]
pub struct Reply {
    pub data: ReplyData,
    /// The operation's own wording for a person, if it has one and it was wanted.
    pub text: Option<String>,
    /// The call ran, and what it reports is a failure: a batch item, a policy test.
    pub reported_failure: Option<Error>,
    /// What a person wrote when they allowed the call. Each surface passes it on.
    pub approver_message: Option<String>,
}

#[derive(Debug)]
pub enum ReplyData {
    Builtin(Value),
    /// An upstream's result, whose members are passed on without being parsed.
    Relayed(RawObject),
}

impl Call {
    pub fn new(kind: AuditKind, tool: &str, arguments: Result<Value>) -> Self {
        Self {
            kind,
            tool: tool.to_owned(),
            arguments,
            ids: RequestIds::default(),
            presentation: Presentation::Json,
            cancel: CancellationToken::new(),
            left: None,
            meta: Object::new(),
            progress: None,
            asker: None,
            updates: None,
            record_sink: None,
            observation: None,
        }
    }

    pub(super) fn observe(&self, note: impl FnOnce(&Observation)) {
        if let Some(observation) = &self.observation {
            note(observation);
        }
    }

    pub(super) fn argument_object(&self) -> Result<Object> {
        let arguments = self.arguments.as_ref().map_err(Clone::clone)?;
        json::check_depth(arguments)?;
        json::object(arguments.clone(), "the arguments")
    }

    /// Whether the arguments are few enough to be checked and decided on an async worker.
    pub(super) fn is_small(&self) -> bool {
        !self.arguments.as_ref().is_ok_and(json::is_large)
    }
}

impl Presentation {
    pub fn is_mcp(self) -> bool {
        matches!(self, Self::Mcp(_))
    }

    pub fn is_paged(self) -> bool {
        matches!(self, Self::Mcp(_) | Self::Api)
    }

    /// An action's name as this reader knows it.
    pub fn spell(self, action: &str) -> String {
        match self {
            Self::Mcp(names) => names.spell(action),
            Self::Text | Self::Json | Self::Api => action.to_owned(),
        }
    }
}

impl ToolNames {
    pub fn spells(self, action: &str, served: &str) -> bool {
        if self == Self::Portable {
            return action.bytes().next() == served.bytes().next() && portable(action) == served;
        }
        action.len() == served.len() && action.bytes().map(|byte| self.spell_byte(byte)).eq(served.bytes())
    }

    pub fn spell(self, action: &str) -> String {
        match self {
            Self::Dotted => action.to_owned(),
            Self::Underscore => action.replace('.', "_"),
            Self::Portable => portable(action),
        }
    }

    fn spell_byte(self, byte: u8) -> u8 {
        if self == Self::Underscore && byte == b'.' { b'_' } else { byte }
    }
}

/// A name that has lost anything but its one dot ends in a hash of the whole, so that no two are alike.
fn portable(action: &str) -> String {
    let plain = action.replace(['.', '/'], "_");
    let is_clear = action.starts_with("animus.")
        || action.split_once('.').is_none_or(|(server, tool)| !server.contains('_') && !tool.contains('.'));
    if plain.len() <= 50 && is_clear && !action.contains('/') {
        return plain;
    }
    format!("{}-{}", crate::base::newtypes::clip(&plain, 41), &blake3::hash(action.as_bytes()).to_hex()[..8])
}

impl Reply {
    /// The name of [`Self::approver_message`] in JSON.
    pub const APPROVER_MESSAGE: &str = "approver_message";

    pub fn new(data: ReplyData) -> Self {
        Self { data, text: None, reported_failure: None, approver_message: None }
    }

    /// An approver's message as a sentence.
    pub fn introduce(message: &str) -> String {
        format!("The person who approved this call wrote: {message}")
    }

    /// What it gives. With no envelope round it, an approver's message goes into the data.
    pub fn into_value(self) -> Result<Value> {
        let mut data = self.data.into_value()?;
        if let Some((members, message)) = data.as_object_mut().zip(self.approver_message) {
            members.insert(Self::APPROVER_MESSAGE.to_owned(), message.into());
        }
        Ok(data)
    }

    /// What it gives, or the failure that it reports, with that as its details.
    pub fn into_data(self) -> Result<Value> {
        let data = self.data.into_value()?;
        match (self.reported_failure, self.approver_message) {
            (None, _) => Ok(data),
            (Some(failure), None) => Err(failure.with_details(data)),
            (Some(failure), Some(message)) => {
                Err(failure.with_details(data).followed_by(&Self::introduce(&message)))
            }
        }
    }

    /// The reply as the command line and the API write it.
    pub fn into_envelope(self) -> Result<Value> {
        let message = self.approver_message.clone();
        let mut envelope = json!({"schema": ENVELOPE_SCHEMA, "ok": true});
        envelope["data"] = self.into_data()?;
        if let Some(message) = message {
            envelope[Self::APPROVER_MESSAGE] = message.into();
        }
        Ok(envelope)
    }
}

impl ReplyData {
    pub fn into_value(self) -> Result<Value> {
        match self {
            Self::Builtin(value) => Ok(value),
            Self::Relayed(members) => members.parse(),
        }
    }
}
