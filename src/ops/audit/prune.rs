//! Pruning the audit trail.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::gate::{Authorized, Operation, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::identity::UserId;
use crate::model::records::Moment;
use crate::model::records::Time;
use crate::model::records::chain::Pruning;
use crate::model::records::interaction::Interaction;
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
    /// Also remove the held calls that ended before then, except those of the last day.
    #[serde(default)]
    holds: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Pruned {
    pruned: usize,
    requests_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    holds: Option<usize>,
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
            // A denial stands for a day.
            let yesterday = Time::from_millis(Time::now().millis() - 24 * 60 * 60 * 1000);
            let is_chosen = |hold: &Interaction| {
                let owner = hold.actor.as_ref();
                filter.user.is_none_or(|user| owner.is_some_and(|owner| owner.user_id() == user))
                    && filter.tenant.is_none_or(|tenant| {
                        owner.is_some_and(|owner| owner.tenant_id().unwrap_or_default() == tenant)
                    })
            };
            let before = input.before.past()?.min(yesterday);
            let holds = input.holds.then(|| store.prune_holds(before, is_chosen)).transpose()?;
            store.scrub()?;
            Ok(Pruned { pruned, requests_only: input.requests_only, holds })
        })
    }

    fn text(Pruned { pruned, requests_only, holds }: &Pruned) -> Option<String> {
        let verb = if *requests_only { "Erased the requests of" } else { "Removed" };
        let holds = holds.map(|holds| format!(" Removed {holds} held calls."));
        Some(format!("{verb} {pruned} audit records.{}", holds.unwrap_or_default()))
    }
}
