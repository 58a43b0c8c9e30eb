//! Writing a least-privilege policy from the audit trail.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::gate::{Authorized, Operation, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use crate::model::records::Moment;
use crate::review::candidate::Folder;
use crate::review::cases::{self, TestRun};
use crate::review::suggest::Suggestion;
use crate::store::AuditFilter;

pub struct Suggest;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SuggestInput {
    /// Only calls from this time on: a timestamp, a date, or an age such as `7d`.
    since: Option<Moment>,
    /// A new folder, outside `.animus`, for the policies and their tests.
    out: PathBuf,
}

#[derive(Serialize, JsonSchema)]
pub struct Suggested {
    out: PathBuf,
    /// The calls that it learned from.
    calls: usize,
    tests: TestRun,
}

impl Operation for Suggest {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.suggest",
        "Write a policy that allows only what the audited calls used, with tests.",
    )
    .operator_only();
    type Context = WritingCall;
    type Input = SuggestInput;
    type Output = Suggested;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Suggested> {
        let (SuggestInput { since, out }, rules) = (call.into_input(), Arc::clone(cx.rules()));
        let filter =
            AuditFilter { since: since.as_ref().map(Moment::past).transpose()?, ..AuditFilter::default() };
        cx.commit_then_act(|gate| {
            let gate = &gate.read_only();
            let whole = std::path::absolute(&out).map_err(Error::io("create", &out))?;
            let existing = whole.ancestors().find_map(|folder| folder.canonicalize().ok());
            let is_the_sites =
                existing.is_some_and(|it| it.starts_with(gate.project().path(Project::FOLDER)));
            if is_the_sites || out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
                return Err(Error::invalid(format!(
                    "`out` must be a new or empty folder outside {}",
                    Project::FOLDER
                )));
            }
            let suggestion = Suggestion::from_trail(&rules, &gate.read_store()?, filter)?;
            for (place, text) in suggestion.files(&rules)? {
                files::replace(&out.join(place), text.as_bytes())?;
            }
            let folder = Folder::named(&out)?;
            let tests = cases::run(gate, &folder, &folder.rules(gate)?)?;
            Ok(Suggested { out, calls: suggestion.calls, tests })
        })
    }

    fn text(Suggested { out, calls, tests }: &Suggested) -> Option<String> {
        let (out, calls) =
            (out.display(), if *calls == 1 { "1 call".to_owned() } else { format!("{calls} calls") });
        Some(format!(
            "Wrote {out}, from {calls}.\n{tests}Read {out}/suggested.cedar, and then put it in force with `animus policy apply {out}`."
        ))
    }

    fn reported_failure(suggested: &Suggested) -> Option<Error> {
        suggested.tests.failure()
    }
}
