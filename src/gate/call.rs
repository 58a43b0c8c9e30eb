//! What a surface hands to the gate, and what it gets back.

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::json::Object;
use crate::records::audit::{AuditKind, RequestIds};

pub struct Call {
    pub kind: AuditKind,
    pub tool: String,
    /// Arguments that the surface could not read are still a call, to be refused and audited.
    pub arguments: Result<Value>,
    pub ids: RequestIds,
    /// Whether a person will read the reply.
    pub wants_text: bool,
    pub tool_names: ToolNames,
    /// Ends a call that is waiting.
    pub cancel: CancellationToken,
    /// The client's MCP `_meta`. It never says who is calling.
    pub meta: Object,
    /// Takes the parameters of MCP progress notifications, if the client asked for them.
    pub progress: Option<tokio::sync::mpsc::UnboundedSender<Object>>,
}

/// How a server spells its tools' names. Cedar's action names are always dotted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ToolNames {
    /// animus.subject.get
    #[default]
    Dotted,
    /// animus_subject_get, for clients that refuse dots
    Underscore,
}

impl ToolNames {
    pub fn spells(self, action: &str, served: &str) -> bool {
        action.len() == served.len() && self.spell(action) == served
    }

    pub fn spell(self, action: &str) -> String {
        match self {
            Self::Dotted => action.to_owned(),
            Self::Underscore => action.replace('.', "_"),
        }
    }
}

impl Call {
    pub fn new(kind: AuditKind, tool: &str, arguments: Result<Value>) -> Self {
        Self {
            kind,
            tool: tool.to_owned(),
            arguments,
            ids: RequestIds::default(),
            wants_text: false,
            tool_names: ToolNames::Dotted,
            cancel: CancellationToken::new(),
            meta: Object::new(),
            progress: None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Reply {
    pub data: Value,
    /// The operation's own wording for a person, if it has one and it was wanted.
    pub text: Option<String>,
    /// The call ran, and what it reports is a failure: a batch item, a policy test.
    pub shortfall: Option<Error>,
}
