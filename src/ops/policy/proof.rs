//! Proving invariants, and comparing two sets of policies.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Operation, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use crate::policy::Sources;
use crate::review::candidate::{self, Folder};
use crate::review::diff::{self, Difference};
use crate::review::lint::{self, Remark};
use crate::review::proofs::Proofs;
use crate::review::prove;

pub fn default_timeout() -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(59)
}

pub fn seconds(timeout: NonZeroU32) -> Duration {
    Duration::from_secs(timeout.get().into())
}

pub struct Prove;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProveInput {
    /// A folder of policies to use in place of the site's.
    policies: Option<PathBuf>,
    /// A folder of invariants to use in place of `.animus/invariants`.
    invariants: Option<PathBuf>,
    /// How long the solver may take over one query.
    #[serde(default = "default_timeout")]
    timeout_secs: NonZeroU32,
}

#[derive(Serialize, JsonSchema)]
pub struct Proved {
    #[serde(flatten)]
    proofs: Proofs,
    /// What can match nothing in the policies and the invariants.
    warnings: Vec<Remark>,
}

impl Operation for Prove {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.prove",
        "Prove isolation and the site's invariants for every request. Needs cvc5.",
    )
    .operator_only()
    .builtin_policies_only();
    type Context = RunningCall;
    type Input = ProveInput;
    type Output = Proved;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Proved> {
        let input = call.into_input();
        cx.commit_then_read_outside(|gate| {
            let policies = Folder::policies(input.policies.as_deref(), gate)?;
            let invariants =
                Folder::or_own(input.invariants.as_deref(), gate.project(), Project::INVARIANTS)?;
            lint::require_nothing_overlooked(gate.project(), &policies, &invariants)?;
            let rules = Arc::new(policies.rules(gate)?);
            let mut proofs = prove::prove(&rules, gate.project(), &invariants, seconds(input.timeout_secs))?;
            proofs.add_real_calls(gate, &rules, input.policies.as_deref());
            Ok(Proved { proofs, warnings: lint::unmatchable(&rules, &invariants)? })
        })
    }

    fn text(Proved { proofs, warnings }: &Proved) -> Option<String> {
        Some(warnings.iter().fold(proofs.to_string(), |text, warning| format!("{text}\n{warning}")))
    }

    fn reported_failure(proved: &Proved) -> Option<Error> {
        proved.proofs.failure()
    }
}

pub struct Diff;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffInput {
    // These two are empty rather than absent, because policies read them without `has`.
    /// The project, or the folder of policies, before the change.
    #[serde(default)]
    old: PathBuf,
    /// The project, or the folder of policies, after it. Without it, this project as it is.
    #[serde(default)]
    new: PathBuf,
    /// In place of `old`: this project as a git revision has it, such as `main`.
    rev: Option<String>,
    /// Fail if the new set allows any request that the old one denies, or a setting changed that could.
    #[serde(default)]
    fail_on_wider: bool,
    /// Print Markdown, for a pull request.
    #[serde(default)]
    markdown: bool,
    /// How long the solver may take over one query.
    #[serde(default = "default_timeout")]
    timeout_secs: NonZeroU32,
}

impl Operation for Diff {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.diff",
        "Show what a change of policies, settings or pins newly allows and denies. Needs cvc5.",
    )
    .operator_only()
    .builtin_policies_only()
    .positional(&["old", "new"]);
    type Context = RunningCall;
    type Input = DiffInput;
    type Output = Difference;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Difference> {
        let input = call.into_input();
        cx.commit_then_read_outside(|gate| {
            let [old, new] =
                [&input.old, &input.new].map(|path| Some(path).filter(|path| !path.as_os_str().is_empty()));
            let (old, new) = match (&input.rev, old, new) {
                (None, Some(old), new) => (candidate::sources_in(old, gate)?, new),
                // After `--rev`, the one folder on a command line is the new one.
                (Some(rev), None, new) | (Some(rev), new, None) => (candidate::sources_at(rev, gate)?, new),
                _ => {
                    return Err(Error::invalid(
                        "give either `old`, a project or a folder of policies, or `rev`",
                    ));
                }
            };
            let place = new.map(|it| &**it);
            let new =
                new.map_or_else(|| Sources::read(gate.project()), |new| candidate::sources_in(new, gate))?;
            let mut difference = diff::diff(old, new, place, gate, seconds(input.timeout_secs))?;
            (difference.fail_on_wider, difference.markdown) = (input.fail_on_wider, input.markdown);
            Ok(difference)
        })
    }

    fn text(difference: &Difference) -> Option<String> {
        Some(difference.to_string())
    }

    fn reported_failure(difference: &Difference) -> Option<Error> {
        let widened = difference.widened();
        (difference.fail_on_wider && !widened.is_empty())
            .then(|| Error::conflict(format!("the new policies are wider for {}", widened)))
    }
}
