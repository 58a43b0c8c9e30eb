//! The audit trail as users may see it: their own calls, and their tenant's.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::newtypes::closed_set;
use crate::gate::{Authorized, Operation, OwnTenant, ReadOnlyCall, RunningCall, Scope};
use crate::model::catalog::Access;
use crate::model::catalog::Declaration;
use crate::model::catalog::Switch;
use crate::model::identity::{Account, AgentName, ClientId, Surface, UserId};
use crate::model::records::ActionName;
use crate::model::records::Moment;
use crate::model::records::Time;
use crate::model::records::audit::{AuditEntry, Decision, Outcome, PolicyName};
use crate::model::records::audit::{AuditKind, AuditRecord};
use crate::store::AuditFilter;

const COLUMNS: &[&str] =
    &["time", "user_id", "agents", "action", "decision", "policies", "outcome", "reason"];

closed_set! {
    /// What came of a call, as far as its user may know.
    pub CallResult { Done = "done", Failed = "failed", Denied = "denied", Held = "held", Unknown = "unknown" }
}

/// How many records are looked through for one page.
const MOST_READ: u32 = 5000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageInput {
    /// Only calls that passed through this agent.
    agent: Option<AgentName>,
    /// Only calls of this tool.
    tool: Option<ActionName>,
    /// Only calls that came to this.
    result: Option<CallResult>,
    /// Only the 24 hours from this date or time.
    day: Option<Moment>,
    /// For a tenant's list: only this user's.
    user: Option<UserId>,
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
    pub result: CallResult,
    /// Why it was refused, as the agent was told. A tenant's list does not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The user who approved the call. Null for the operator too.
    pub approved_by: Option<UserId>,
}

impl Event {
    /// A call on a hidden record must read as one on a record that never was.
    fn of(entry: AuditEntry, is_a_tool: bool) -> Self {
        let is_told = entry.outcome != Outcome::NotFound;
        let result = match (entry.decision, entry.outcome) {
            (_, Outcome::NotFound) => CallResult::Failed,
            (Decision::Held, _) => CallResult::Held,
            (Decision::Deny, _) => CallResult::Denied,
            (_, Outcome::Ok) if entry.cause.is_none() => CallResult::Done,
            (_, Outcome::Unknown) => CallResult::Unknown,
            _ => CallResult::Failed,
        };
        Self {
            result,
            reason: entry.reason.filter(|_| is_told),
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
    let since = input.day.map(|day| day.past()).transpose()?;
    let mut filter = AuditFilter {
        user: user.or(input.user.as_deref()),
        since,
        until: since.map(|start| start.after(Duration::from_secs(24 * 60 * 60))),
        tenant: cx.caller().account().map(|account| account.tenant_id().unwrap_or_default()),
        agent: input.agent.as_deref(),
        before_seq: before_seq
            .map_err(|_| Error::invalid("cursor: it is not the `next_cursor` of a page"))?,
        ..AuditFilter::default()
    };
    let (limit, mut records) = (input.limit.clamp(1, 200), Vec::new());
    // These filters see only what the user does, or they could tell a hidden record from an absent one.
    let is_wanted = |event: &Event| {
        input.tool.as_deref().is_none_or(|tool| event.action == tool)
            && input.result.is_none_or(|result| event.result == result)
    };
    for _ in 0..MOST_READ / limit {
        let page = cx.store()?.audit_records(filter, Some(limit), true)?;
        let is_last = page.len() < limit as usize;
        for AuditRecord { seq, entry } in page.into_iter().rev() {
            let action = cx.rules().catalog.find(&entry.action);
            let is_page_view =
                entry.kind == AuditKind::Console && action.is_some_and(|it| it.access == Access::Read);
            let is_a_tool = entry.decision != Decision::None || action.is_some();
            records
                .extend(Some(Event::of(entry, is_a_tool)).filter(|event| !is_page_view && is_wanted(event)));
            filter.before_seq = Some(seq);
            if records.len() == limit as usize {
                return Ok(Activity { records, next_cursor: Some(seq.to_string()) });
            }
        }
        if is_last {
            return Ok(Activity { records, next_cursor: None });
        }
    }
    Ok(Activity { records, next_cursor: filter.before_seq.map(|seq| seq.to_string()) })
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
    .needs(Switch::TenantAudit)
    .columns(COLUMNS);
    type Context = RunningCall;
    type Input = PageInput;
    type Output = Activity;
    type Target = OwnTenant;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Activity> {
        let mut activity = page(cx, call.into_input(), None)?;
        activity.records.iter_mut().for_each(|event| event.reason = None);
        Ok(activity)
    }
}
