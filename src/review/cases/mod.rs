//! Runs the policy tests that lie beside a set of policies.

mod format;

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{self, Answer, Finding};
use super::candidate::{Folder, Judges};
use super::wording::{count, list};
use super::{listing, sample};
use crate::catalog::Action;
use crate::config::yaml;
use crate::error::{Error, Result};
use crate::files;
use crate::gate::ReadOnlyGate;
use crate::policy::Rulebook;
use crate::policy::validate::suggestion;
use crate::records::ActionName;
use crate::records::access::{AccessRequest, Approval, Resource};
use crate::records::audit::PolicyName;
use format::{Case, Suite};

#[derive(Default, Serialize, JsonSchema)]
pub struct TestRun {
    pub cases: usize,
    /// One for each tool and actor of each case.
    checks: usize,
    pub failures: Vec<Failure>,
    /// Site policies that decided no check.
    pub unexercised: Vec<PolicyName>,
    unexercised_builtin: Vec<PolicyName>,
    #[serde(skip)]
    exercised: BTreeSet<PolicyName>,
    #[serde(skip)]
    pub strict: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Failure {
    file: String,
    case: String,
    tool: ActionName,
    actor: String,
    expected: String,
    got: Answer,
    policies: Vec<PolicyName>,
}

/// Every YAML file below the folder is a file of tests.
pub fn run(gate: &ReadOnlyGate, folder: &Folder) -> Result<TestRun> {
    let rules = folder.rules(gate)?;
    let judges = Judges::new(gate, &rules)?;
    let mut run = TestRun::default();
    for relative in files::find(&folder.path, &folder.shown, &["yaml", "yml"])? {
        let shown = folder.shown.join(&relative);
        let text = files::read(&folder.path.join(relative), &shown)?.unwrap_or_default();
        let suite: Suite = yaml::parse(&text, &shown)?;
        let file = shown.display().to_string();
        for case in &suite.cases {
            run.case(&judges, &suite, case, &file)
                .map_err(|error| error.within(format!("{file}: case `{}`", case.name)))?;
        }
    }
    for policy in listing::policies(&rules.policy_index)? {
        if !run.exercised.contains(&policy.id) {
            if policy.builtin { &mut run.unexercised_builtin } else { &mut run.unexercised }.push(policy.id);
        }
    }
    Ok(run)
}

impl TestRun {
    fn case(&mut self, judges: &Judges<'_>, suite: &Suite, case: &Case, file: &str) -> Result<()> {
        let record = case.record.as_deref().map(|name| suite.record(name)).transpose()?;
        let approver = case.approved_by.as_deref().map(|name| suite.caller(name)).transpose()?;
        let approval = approver.map(|by| Approval { by: by.account().cloned(), standing: case.standing });
        let tried: BTreeSet<_> = match &case.actors {
            Some(names) => names.iter().chain(case.expect.keys()).collect(),
            None => suite.actors.keys().chain(case.expect.keys()).collect(),
        };
        if tried.is_empty() || case.tools.is_empty() {
            return Err(Error::invalid("it checks nothing: it needs a tool and an actor"));
        }
        self.cases += 1;
        for name in &case.tools {
            for action in actions(judges.site, name, record.as_ref())? {
                if case.path.is_some() && !action.takes_paths {
                    return Err(Error::invalid(format!("{} takes no paths", action.name)));
                }
                for &actor in &tried {
                    let caller = suite.caller(actor)?;
                    let plain = sample::question(action, &caller, record.clone(), case.args.clone())?;
                    let question = AccessRequest {
                        now: case.now.unwrap_or(plain.now),
                        approval: approval.clone(),
                        path: case.path.as_deref().map(sample::path),
                        ..plain
                    };
                    self.check(
                        answer::ask(judges.of(&action.name), &caller, question)?,
                        case,
                        action,
                        actor,
                        file,
                    );
                }
            }
        }
        Ok(())
    }

    fn check(&mut self, finding: Finding, case: &Case, action: &Action, actor: &str, file: &str) {
        let (got, policies) = (finding.answer, finding.verdict.names());
        let expected = case.expect.get(actor);
        let passed = expected.map_or(matches!(got, Answer::Deny | Answer::NotFound), |expected| {
            expected.answer == got && expected.policy.as_ref().is_none_or(|policy| policies.contains(policy))
        });
        self.checks += 1;
        self.exercised.extend(policies.iter().cloned());
        if !passed {
            self.failures.push(Failure {
                file: file.to_owned(),
                case: case.name.clone(),
                tool: action.name.clone(),
                actor: actor.to_owned(),
                expected: expected
                    .map_or("deny or not-found, as it is not listed".to_owned(), ToString::to_string),
                got,
                policies,
            });
        }
    }

    pub fn failure(&self) -> Option<Error> {
        let failed = self.failures.len();
        (failed > 0).then(|| Error::conflict(format!("{failed} of {} failed", count(self.checks, "check"))))
    }
}

/// The tool; or those of the group that act on this type of record, or with none, that name none.
fn actions<'a>(rules: &'a Rulebook, name: &str, record: Option<&Resource>) -> Result<Vec<&'a Action>> {
    let named: Vec<_> = rules.catalog.actions().filter(|action| action.is_in(name)).collect();
    if named.is_empty() {
        let known = rules.catalog.actions().map(|action| &*action.name).chain(rules.catalog.groups());
        return Err(Error::invalid(format!("there is no tool or group `{name}`{}", suggestion(name, known))));
    }
    let wanted = record.map(|record| record.facts.resource_type());
    let fitting: Vec<_> = named.into_iter().filter(|action| answer::named_record(action) == wanted).collect();
    match (fitting.is_empty(), wanted) {
        (false, _) => Ok(fitting),
        (true, None) => {
            Err(Error::invalid(format!("`{name}` acts on a record, so the case needs a `record`")))
        }
        (true, Some(kind)) => Err(Error::invalid(format!("`{name}` does not act on a stored {kind}"))),
    }
}

impl fmt::Display for TestRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Failure { file, case, tool, actor, expected, got, policies } in &self.failures {
            let by = if policies.is_empty() {
                ", as no policy permits it".to_owned()
            } else {
                format!(" by {}", list(policies))
            };
            writeln!(
                f,
                "FAILED {file}: {case}\n  {tool} as {actor}\n  expected {expected}\n  got      {got}{by}\n"
            )?;
        }
        writeln!(
            f,
            "{}, {}: {} failed.",
            count(self.cases, "case"),
            count(self.checks, "check"),
            self.failures.len()
        )?;
        if !self.unexercised.is_empty() {
            writeln!(f, "No case exercised: {}.", list(&self.unexercised))?;
        }
        Ok(())
    }
}
