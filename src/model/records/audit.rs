//! The audit record that every call leaves.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use super::access::{AccessRequest, Approval};
use crate::base::error::{ErrorCode, Result};
use crate::base::newtypes::{closed_set, text_type};
use crate::model::identity::{ClientId, ConversationId, StoredCaller, TenantId, UserId};

closed_set! {
    pub AuditKind {
        Cli = "cli_invocation",
        Api = "api_invocation",
        Console = "console_invocation",
        McpTool = "mcp_tool_invocation",
        McpResource = "mcp_resource_request",
        McpPrompt = "mcp_prompt_request",
        McpCompletion = "mcp_completion_request",
        McpElicitation = "mcp_elicitation_request",
        /// What a runner does for a workflow's owner, such as moving its subject's status.
        Runner = "runner_invocation",
    }
}

closed_set! {
    pub Decision {
        Allow = "allow",
        Deny = "deny",
        /// Denied until a person approves.
        Held = "held",
        /// The call failed before there was anything to decide: bad input, no such record.
        None = "none",
    }
}

closed_set! {
    pub Outcome {
        Ok = "ok",
        /// An effect outside the store was under way, and the process has not reported back.
        Unknown = "unknown",
        Internal = "internal",
        InvalidInput = "invalid_input",
        NotFound = "not_found",
        Conflict = "conflict",
        Unavailable = "unavailable",
        Forbidden = "forbidden",
    }
}

impl From<ErrorCode> for Outcome {
    fn from(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Internal => Self::Internal,
            ErrorCode::InvalidInput => Self::InvalidInput,
            ErrorCode::NotFound => Self::NotFound,
            ErrorCode::Conflict => Self::Conflict,
            ErrorCode::Unavailable => Self::Unavailable,
            ErrorCode::Forbidden => Self::Forbidden,
        }
    }
}

text_type!(pub RequestId, "a request id");
text_type!(pub TraceId, "a trace id");
text_type!(pub PolicyName, "a policy id", crate::base::newtypes::check_not_blank);

/// The host's own names for a call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequestIds {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<RequestId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<RequestId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<RequestId>,
}

impl RequestIds {
    /// Reads the ids from wherever a surface keeps them, by their field names.
    pub fn read(mut find: impl FnMut(&str) -> Result<Option<String>>) -> Result<Self> {
        let mut id =
            |name| find(name)?.map(RequestId::try_from).transpose().map_err(|error| error.within(name));
        Ok(Self {
            request_id: id("request_id")?,
            correlation_id: id("correlation_id")?,
            idempotency_key: id("idempotency_key")?,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub time: Time,
    pub kind: AuditKind,
    pub user_id: Option<UserId>,
    pub tenant_id: Option<TenantId>,
    #[schemars(with = "crate::base::json::Object")]
    pub identity: StoredCaller,
    /// The OAuth client that the caller's token was issued to.
    #[serde(default)]
    pub client: Option<ClientId>,
    /// The conversation that the host named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<ConversationId>,
    /// The tool as it was asked for, which need not exist.
    pub action: String,
    pub resource: Option<String>,
    pub decision: Decision,
    /// The policies that decided.
    pub policies: Vec<PolicyName>,
    pub policy_set_hash: Option<String>,
    /// Covers the settings and the pins too. `policy history` lists it.
    #[serde(default)]
    pub rule_set_hash: Option<String>,
    /// What the store keeps the account's facts under, if the call had them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts_hash: Option<String>,
    /// The same for its tenant's own rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant_rules_hash: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    #[schemars(with = "Option<crate::base::json::Object>")]
    pub approver: Option<Approval>,
    /// The held call or the standing approval behind the decision.
    pub approval_id: Option<String>,
    pub outcome: Outcome,
    /// From the call's arrival to its outcome, waits included.
    #[serde(default)]
    pub duration_ms: Option<f64>,
    /// Why the call failed, including what the caller was not told.
    pub cause: Option<String>,
    /// For a refusal, the reasons of its policies as the caller was given them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The call was refused, and its arguments were too long to keep whole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub arguments_cut: bool,
    /// The W3C trace that the call was part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<TraceId>,
    #[serde(flatten)]
    pub ids: RequestIds,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct AuditRecord {
    pub seq: i64,
    #[serde(flatten)]
    pub entry: AuditEntry,
}

/// One request of a call, with its answer. Kept beside the record, so it can be erased alone.
///
/// In the input, a value that is too long or too private to keep is `{"$hash": "<blake3>"}`.
/// The store leaves out an input that is that of the request before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    #[serde(rename = "question")]
    pub request: AccessRequest,
    pub allowed: bool,
    pub policies: Vec<PolicyName>,
}

/// What was taken out of a result. It holds no value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Withheld {
    pub records: usize,
    /// As `Type.field`.
    pub fields: BTreeSet<String>,
    pub policies: BTreeSet<PolicyName>,
}
