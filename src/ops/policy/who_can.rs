//! Who can do an action.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Operation, Registry, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::model::identity::TenantId;
use crate::model::records::{ActionName, Moment};
use crate::review::candidate::{Folder, Judges};
use crate::review::history;
use crate::review::who_can::WhoCan;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<ShowWhoCan>()
}

struct ShowWhoCan;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WhoCanInput {
    /// The action, such as `animus.subject.delete`.
    action: ActionName,
    /// Answer for this tenant's accounts, and for the operator.
    tenant: Option<TenantId>,
    /// A folder of policies to use in place of the site's.
    policies: Option<PathBuf>,
    /// Use the rules that were in force at this time: a date, a time, or a span ago such as `1d`.
    at: Option<Moment>,
}

impl Operation for ShowWhoCan {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.who-can",
        "Say in words each way in which an action can be allowed: to whom, on what conditions, and by which policies.",
    )
    .operator_only()
    .builtin_policies_only()
    .positional(&["action"]);
    type Context = RunningCall;
    type Input = WhoCanInput;
    type Output = WhoCan;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<WhoCan> {
        let input = call.into_input();
        cx.commit_then_read_outside(|gate| {
            let rules = match (&input.at, input.policies.as_deref()) {
                (Some(_), Some(_)) => return Err(Error::invalid("give `at` or `policies`, not both")),
                (Some(at), None) => history::rules_at(gate, at.past()?)?,
                (None, folder) => Folder::policies(folder, gate)?.rules(gate)?,
            };
            WhoCan::new(&Judges::new(gate, &rules)?, &input.action, input.tenant.as_deref())
        })
    }

    fn text(found: &WhoCan) -> Option<String> {
        Some(found.to_string())
    }
}
