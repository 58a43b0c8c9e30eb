//! Pruning the audit trail.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::gate::{Authorized, Operation, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::identity::UserId;
use crate::model::records::Moment;
use crate::model::records::chain::Pruning;
use crate::store::AuditFilter;

pub struct Prune;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PruneInput {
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
pub struct Pruned {
    pruned: usize,
    requests_only: bool,
}

impl Operation for Prune {
    const DECLARATION: Declaration =
        Declaration::new("animus.audit.prune", "Remove old audit records, or only their stored requests.")
            .operator_only()
            .destructive();
    type Context = WritingCall;
    type Input = PruneInput;
    type Output = Pruned;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Pruned> {
        let input = call.into_input();
        let filter = AuditFilter {
            user: input.user.as_deref(),
            tenant: input.tenant.as_deref(),
            until: Some(input.before.past()?),
            ..AuditFilter::default()
        };
        let pruning = if input.requests_only { Pruning::Requests } else { Pruning::Records };
        // This call's own record is written first, and the chain's notes of the erasure name it.
        let own = cx.commit_now()?;
        cx.commit_then_act(|gate| {
            let store = gate.store();
            store.seal_audit()?;
            let pruned = store.prune_audit(filter, pruning, own)?;
            store.scrub()?;
            Ok(Pruned { pruned, requests_only: input.requests_only })
        })
    }

    fn text(Pruned { pruned, requests_only }: &Pruned) -> Option<String> {
        let verb = if *requests_only { "Erased the requests of" } else { "Removed" };
        Some(format!("{verb} {pruned} audit records."))
    }
}
