//! The reviewer's report.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::default_owner;
use super::explain::under_review;
use super::proof::{default_timeout, seconds};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::gate::{Authorized, Operation, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use crate::review::candidate::Folder;
use crate::review::listing;
use crate::review::proofs::Proofs;
use crate::review::prove;
use crate::review::report::{Denials, Grid, Report};
use crate::store::AuditFilter;

pub struct WriteReport;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportInput {
    /// The HTML file to write.
    out: PathBuf,
    /// A folder of policies to use in place of the site's.
    policies: Option<PathBuf>,
    /// A folder of invariants to use in place of `.animus/invariants`.
    invariants: Option<PathBuf>,
    /// The owner of the matrix's records: `TENANT/USER`, or an actor's JSON. By default, the latest caller.
    #[serde(rename = "as")]
    owner: Option<String>,
    /// Do without the solver. The page then says that nothing is proved.
    #[serde(default)]
    skip_proofs: bool,
    /// How long the solver may take over one query.
    #[serde(default = "default_timeout")]
    timeout_secs: NonZeroU32,
}

#[derive(Serialize, JsonSchema)]
pub struct Written {
    out: PathBuf,
    /// Whether every invariant was proved.
    proved: bool,
    #[serde(skip)]
    failure: Option<Error>,
}

impl Operation for WriteReport {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.report",
        "Write one HTML page for a reviewer: the verdict of the proofs, the matrix and recent denials.",
    )
    .operator_only()
    .destructive()
    .idempotent();
    type Context = WritingCall;
    type Input = ReportInput;
    type Output = Written;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written> {
        let input = call.into_input();
        let written = cx.now();
        let site = std::sync::Arc::clone(cx.rules());
        cx.commit_then_act(|gate| {
            let gate = &gate.read_only();
            let rules = under_review(gate, &site, input.policies.as_ref())?;
            let policies = listing::policies(&rules.policy_index)?;
            let recent = gate.read_store()?.audit_records(AuditFilter::default(), Some(1000), true)?;
            let latest =
                recent.iter().rev().find_map(|record| record.entry.identity.caller().ok()?.actor().cloned());
            let owner = match (&input.owner, latest) {
                (None, Some(latest)) => latest,
                (given, _) => super::actor(&given.clone().unwrap_or_else(default_owner))?,
            };
            let grid = Grid::new(gate, &rules, &policies, &owner)?;
            let invariants =
                Folder::or_own(input.invariants.as_deref(), gate.project(), Project::INVARIANTS)?;
            let proofs = match input.skip_proofs {
                true => Err(Error::unavailable("the proofs were skipped")),
                false => prove::prove(&rules, gate.project(), &invariants, seconds(input.timeout_secs)),
            };
            let report = Report {
                written,
                candidate: input.policies.as_deref(),
                rules: &rules,
                project: gate.project(),
                policies: &policies,
                grid: &grid,
                proofs: &proofs,
                denials: &Denials::recent(gate, &site)?,
            };
            files::replace(&input.out, report.html()?.as_bytes())?;
            let failure = proofs.as_ref().map_or_else(|error| Some(error.clone()), Proofs::failure);
            Ok(Written {
                out: input.out,
                proved: failure.is_none(),
                failure: failure.filter(|_| !input.skip_proofs),
            })
        })
    }

    fn text(written: &Written) -> Option<String> {
        Some(format!("Wrote {}", written.out.display()))
    }

    fn reported_failure(written: &Written) -> Option<Error> {
        written.failure.clone()
    }
}
