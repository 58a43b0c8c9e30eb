//! Reading and pruning the audit trail.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::Declaration;
use crate::error::Result;
use crate::gate::{Authorized, Operation, ReadCx, Registry, Whole, WriteCx};
use crate::identity::UserId;
use crate::records::ActionName;
use crate::records::Moment;
use crate::records::audit::{AuditRecord, Decision};
use crate::store::{AuditFilter, Pruning};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<List>()?;
    registry.add::<Prune>()
}

struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListInput {
    /// Only this user's calls.
    user: Option<UserId>,
    /// Only this tenant's calls. The empty string is the actors without a tenant.
    tenant: Option<String>,
    /// Only calls of this tool, such as `animus.subject.get`.
    action: Option<ActionName>,
    /// Only calls whose resource has this text in its id, such as `TASK-001`.
    resource: Option<String>,
    /// Only calls with this decision.
    decision: Option<Decision>,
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
struct Records {
    records: Vec<AuditRecord>,
    count: usize,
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
    type Context = ReadCx;
    type Input = ListInput;
    type Output = Records;
    type Target = Whole;

    fn run(cx: &mut ReadCx, call: Authorized<Self>) -> Result<Records> {
        let input = call.into_input();
        let filter = AuditFilter {
            user: input.user.as_deref(),
            tenant: input.tenant.as_deref(),
            action: input.action.as_deref(),
            resource: input.resource.as_deref(),
            decision: input.decision,
            since: input.since.as_ref().map(Moment::past).transpose()?,
            until: input.until.as_ref().map(Moment::past).transpose()?,
            after_seq: input.after,
            before_seq: None,
        };
        let records = cx.store()?.audit_records(
            filter,
            (input.limit > 0).then_some(input.limit),
            input.after.is_none(),
        )?;
        Ok(Records { count: records.len(), records })
    }
}

struct Prune;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PruneInput {
    /// Prune what is older than this: a timestamp, a date, or an age such as `90d`.
    before: Moment,
    /// Only this user's records.
    user: Option<UserId>,
    /// Only this tenant's records. The empty string is the actors without a tenant.
    tenant: Option<String>,
    /// Keep the records, and erase only the requests that Cedar saw, which hold users' text.
    #[serde(default)]
    requests_only: bool,
}

#[derive(Serialize, JsonSchema)]
struct Pruned {
    pruned: usize,
    requests_only: bool,
}

impl Operation for Prune {
    const DECLARATION: Declaration =
        Declaration::new("animus.audit.prune", "Remove old audit records, or only their stored requests.")
            .operator_only()
            .destructive();
    type Context = WriteCx;
    type Input = PruneInput;
    type Output = Pruned;
    type Target = Whole;

    fn run(cx: &mut WriteCx, call: Authorized<Self>) -> Result<Pruned> {
        let input = call.into_input();
        // This call's own record is written first and stays, so no sequence number is used twice.
        let own = cx.commit_now()?;
        let filter = AuditFilter {
            user: input.user.as_deref(),
            tenant: input.tenant.as_deref(),
            until: Some(input.before.past()?),
            before_seq: Some(own),
            ..AuditFilter::default()
        };
        let pruned = cx
            .store()?
            .prune_audit(filter, if input.requests_only { Pruning::Requests } else { Pruning::Records })?;
        Ok(Pruned { pruned, requests_only: input.requests_only })
    }

    fn text(Pruned { pruned, requests_only }: &Pruned) -> Option<String> {
        Some(format!(
            "{} {pruned} audit records.",
            if *requests_only { "Erased the requests of" } else { "Removed" }
        ))
    }
}
