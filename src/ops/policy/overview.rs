//! The access matrix, and the reviewer's report.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::explain::under_review;
use super::proof::{default_timeout, seconds};
use crate::catalog::Declaration;
use crate::error::{Error, Result};
use crate::files;
use crate::gate::{Authorized, Cx, Operation, Whole};
use crate::records::audit::Decision;
use crate::review::candidate::{Folder, Judges};
use crate::review::listing;
use crate::review::matrix::{Matrix, MatrixFormat};
use crate::review::proofs::Proofs;
use crate::review::prove::{self, SITE_INVARIANTS};
use crate::review::report::Report;
use crate::store::AuditFilter;

const RECENT_DENIALS: u32 = 50;

fn default_owner() -> String {
    "acme/alice".to_owned()
}

pub struct ShowMatrix;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MatrixInput {
    /// A folder of policies to use in place of the site's.
    policies: Option<PathBuf>,
    /// The owner of the records: `TENANT/USER`, or an actor's JSON.
    #[serde(rename = "as", default = "default_owner")]
    owner: String,
    /// How to print it.
    #[serde(default)]
    format: MatrixFormat,
}

#[derive(Serialize, JsonSchema)]
pub struct Shown {
    #[serde(flatten)]
    matrix: Matrix,
    #[serde(skip)]
    text: String,
}

impl Operation for ShowMatrix {
    const DECLARATION: Declaration =
        Declaration::read("animus.policy.matrix", "Show every action against each kind of caller.")
            .operator_only()
            .mends();
    type Input = MatrixInput;
    type Output = Shown;
    type Target = Whole;

    fn run(cx: &mut Cx<'_>, Authorized { input, .. }: Authorized<Self>) -> Result<Shown> {
        let gate = cx.gate;
        cx.consult(|| {
            let rules = Folder::policies(input.policies.as_deref(), gate)?.rules(gate)?;
            let matrix = Matrix::new(&Judges::new(gate, &rules)?, &super::actor(&input.owner)?)?;
            Ok(Shown { text: matrix.render(input.format)?, matrix })
        })
    }

    fn text(shown: &Shown) -> Option<String> {
        Some(shown.text.clone())
    }
}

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
    /// The owner of the matrix's records: `TENANT/USER`, or an actor's JSON.
    #[serde(rename = "as", default = "default_owner")]
    owner: String,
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
    const DECLARATION: Declaration = Declaration::write(
        "animus.policy.report",
        "Write one HTML page for a reviewer: the matrix, proofs, gaps and recent denials.",
    )
    .operator_only()
    .destructive()
    .idempotent();
    type Input = ReportInput;
    type Output = Written;
    type Target = Whole;

    fn run(cx: &mut Cx<'_>, Authorized { input, .. }: Authorized<Self>) -> Result<Written> {
        let (gate, store, written) = (cx.gate, cx.store, cx.now);
        let site = std::sync::Arc::clone(&cx.rules);
        cx.outside(|| {
            let rules = under_review(gate, &site, input.policies.as_ref())?;
            let matrix = Matrix::new(&Judges::new(gate, &rules)?, &super::actor(&input.owner)?)?;
            let invariants = Folder::or_own(input.invariants.as_deref(), &gate.project, SITE_INVARIANTS)?;
            let proofs = match input.skip_proofs {
                true => Err(Error::unavailable("the proofs were skipped")),
                false => prove::prove(&rules, &invariants, seconds(input.timeout_secs)),
            };
            let mut denials = Vec::new();
            for decision in [Decision::Deny, Decision::Held] {
                let filter = AuditFilter { decision: Some(decision), ..AuditFilter::default() };
                denials.extend(store.audit_records(filter, Some(RECENT_DENIALS), true)?);
            }
            denials.sort_by_key(|record| std::cmp::Reverse(record.seq));
            denials.truncate(RECENT_DENIALS as usize);
            let report = Report {
                written,
                policy_set_hash: &rules.hash,
                catalog: &rules.catalog,
                policies: &listing::policies(&rules.library)?,
                matrix: &matrix,
                proofs: &proofs,
                denials: &denials,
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

    fn shortfall(written: &Written) -> Option<Error> {
        written.failure.clone()
    }
}
