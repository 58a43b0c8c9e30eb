//! Listing and exporting audit records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PAGE, send};
use crate::base::error::Result;
use crate::gate::{Authorized, Operation, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::model::identity::{AgentName, ClientId, UserId};
use crate::model::records::audit::{AuditRecord, Decision, Outcome, PolicyName};
use crate::model::records::{ActionName, Moment};
use crate::store::{AuditFilter, AuditPage};

pub struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListInput {
    /// Only this user's calls.
    user: Option<UserId>,
    /// Only this tenant's calls. The empty string is the actors without a tenant.
    tenant: Option<String>,
    /// Only calls that passed through this agent.
    agent: Option<AgentName>,
    /// Only calls made with a token of this OAuth client.
    client: Option<ClientId>,
    /// Only calls of this tool, such as `animus.subject.get`.
    action: Option<ActionName>,
    /// Only calls whose resource has this text in its id, such as `TASK-001`.
    resource: Option<String>,
    /// Only calls that the policy with this id decided.
    policy: Option<PolicyName>,
    /// Only calls with this decision.
    decision: Option<Decision>,
    /// Only calls with this outcome.
    outcome: Option<Outcome>,
    /// Only calls from this time on: a timestamp, a date, or an age such as `7d`.
    since: Option<Moment>,
    /// Only calls before this time.
    until: Option<Moment>,
    /// Start after this sequence number. Without it the newest records are shown.
    after: Option<i64>,
    /// The most records to return; 0 is all of them.
    #[serde(default = "default_limit")]
    limit: u32,
}

fn default_limit() -> u32 {
    100
}

#[derive(Serialize, JsonSchema)]
pub struct Records {
    records: Vec<AuditRecord>,
    count: usize,
}

impl ListInput {
    fn filter(&self) -> Result<AuditFilter<'_>> {
        Ok(AuditFilter {
            user: self.user.as_deref(),
            tenant: self.tenant.as_deref(),
            agent: self.agent.as_deref(),
            client: self.client.as_deref(),
            action: self.action.as_deref(),
            resource: self.resource.as_deref(),
            policy: self.policy.as_deref(),
            decision: self.decision,
            outcome: self.outcome,
            since: self.since.as_ref().map(Moment::past).transpose()?,
            until: self.until.as_ref().map(Moment::past).transpose()?,
            after_seq: self.after,
            ..AuditFilter::default()
        })
    }
}

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.audit.list", "List audit records, in the order written.")
            .operator_only()
            .columns(&[
                "seq",
                "time",
                "tenant_id",
                "user_id",
                "action",
                "decision",
                "policies",
                "outcome",
                "cause",
            ]);
    type Context = RunningCall;
    type Input = ListInput;
    type Output = Records;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Records> {
        let input = call.into_input();
        let mut filter = input.filter()?;
        let store = cx.store()?;
        if (1..=PAGE).contains(&input.limit) {
            let records = store.audit_records(filter, Some(input.limit), input.after.is_none())?;
            return Ok(Records { count: records.len(), records });
        }
        filter.before_seq = Some(store.newest_audit_seq()?.saturating_add(1));
        if input.limit > 0 && input.after.is_none() {
            filter.after_seq = store.audit_seq_before_last(filter, input.limit)?;
        }
        let first = store.audit_page(filter, PAGE)?;
        if first.next.is_none() {
            return Ok(Records { count: first.items.len(), records: first.items });
        }
        export(cx, filter, first, if input.limit == 0 { usize::MAX } else { input.limit as usize })
    }
}

/// Reads the other pages, each in a snapshot of its own. Where the surface takes records as they
/// come, only the last page is left for the result.
fn export(
    cx: &mut RunningCall,
    filter: AuditFilter<'_>,
    mut page: AuditPage,
    limit: usize,
) -> Result<Records> {
    let sink = cx.record_sink();
    cx.commit_then_read_outside(|gate| {
        let mut found = Records { records: Vec::new(), count: 0 };
        loop {
            page.items.truncate(limit - found.count);
            if let Some(sink) = sink.as_deref().filter(|_| !page.items.is_empty()) {
                send(sink, &mut found.records)?;
            }
            found.count += page.items.len();
            found.records.append(&mut page.items);
            let Some(next) = page.next.filter(|_| found.count < limit) else { return Ok(found) };
            page = gate.read_store()?.audit_page(AuditFilter { after_seq: Some(next), ..filter }, PAGE)?;
        }
    })
}
