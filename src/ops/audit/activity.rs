//! The audit trail as users may see it: their own calls, and their tenant's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Operation, OwnTenant, ReadOnlyCall, RunningCall, Scope};
use crate::model::catalog::Declaration;
use crate::model::identity::{Account, AgentName, ClientId, Surface, UserId};
use crate::model::records::Time;
use crate::model::records::audit::{AuditEntry, Decision, Outcome, PolicyName};
use crate::store::AuditFilter;

const COLUMNS: &[&str] = &["time", "user_id", "agents", "action", "decision", "policies", "outcome"];

/// There is no filter on the decision, which would tell a hidden record from an absent one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageInput {
    /// Only calls that passed through this agent.
    agent: Option<AgentName>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// The most to return, from 1 to 200.
    #[serde(default = "default_limit")]
    limit: u32,
}

fn default_limit() -> u32 {
    50
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// Newest first.
    pub records: Vec<Event>,
    pub next_cursor: Option<String>,
}

/// Who did what, and the decision. It names no record, since a policy may have hidden one since.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub time: Time,
    pub user_id: Option<UserId>,
    pub agents: Vec<AgentName>,
    pub surface: Surface,
    pub client: Option<ClientId>,
    pub action: String,
    pub decision: Decision,
    pub policies: Vec<PolicyName>,
    pub outcome: Outcome,
    /// The user who approved the call. Null for the operator too.
    pub approved_by: Option<UserId>,
}

impl Event {
    /// A call on a hidden record must read as one on a record that never was.
    fn of(entry: AuditEntry, is_a_tool: bool) -> Self {
        let is_told = entry.outcome != Outcome::NotFound;
        Self {
            time: entry.time,
            user_id: entry.user_id,
            agents: entry.identity.chain,
            surface: entry.identity.surface,
            client: entry.client,
            // What a caller gave as a tool's name can be any text.
            action: if is_a_tool { entry.action } else { "(no such tool)".to_owned() },
            decision: if is_told { entry.decision } else { Decision::None },
            policies: if is_told { entry.policies } else { Vec::new() },
            outcome: entry.outcome,
            approved_by: entry.approver.filter(|_| is_told).and_then(|approval| Some(approval.by?.user_id)),
        }
    }
}

/// The operator's is everyone's.
fn page(cx: &ReadOnlyCall, input: PageInput, user: Option<&str>) -> Result<Activity> {
    let before_seq = input.cursor.map(|cursor| cursor.parse()).transpose();
    let filter = AuditFilter {
        user,
        tenant: cx.caller().account().map(|account| account.tenant_id().unwrap_or_default()),
        agent: input.agent.as_deref(),
        before_seq: before_seq
            .map_err(|_| Error::invalid("cursor: it is not the `next_cursor` of a page"))?,
        ..AuditFilter::default()
    };
    let limit = input.limit.clamp(1, 200);
    let records = cx.store()?.audit_records(filter, Some(limit), true)?;
    let next_cursor =
        records.first().filter(|_| records.len() == limit as usize).map(|oldest| oldest.seq.to_string());
    let event = |entry: AuditEntry| {
        let is_a_tool = entry.decision != Decision::None || cx.rules().catalog.find(&entry.action).is_some();
        Event::of(entry, is_a_tool)
    };
    Ok(Activity {
        records: records.into_iter().rev().map(|record| event(record.entry)).collect(),
        next_cursor,
    })
}

pub struct Mine;

impl Operation for Mine {
    const DECLARATION: Declaration =
        Declaration::new("animus.audit.mine", "List what you and your agents have done, newest first.")
            .person_only()
            .columns(COLUMNS);
    type Context = RunningCall;
    type Input = PageInput;
    type Output = Activity;
    type Target = Scope;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Activity> {
        page(cx, call.into_input(), cx.caller().account().map(Account::user_id))
    }
}

pub struct OfTenant;

impl Operation for OfTenant {
    const DECLARATION: Declaration = Declaration::new(
        "animus.audit.tenant",
        "List what your whole tenant has done, newest first. It needs `audit.tenant_wide`, and a site's permit.",
    )
    .person_only()
    .needs_tenant_audit()
    .columns(COLUMNS);
    type Context = RunningCall;
    type Input = PageInput;
    type Output = Activity;
    type Target = OwnTenant;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Activity> {
        page(cx, call.into_input(), None)
    }
}
