//! Runs the policy tests that lie beside a set of policies.

mod format;
mod records;

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{self, Answer, Finding};
use super::candidate::{Folder, Judges};
use super::steps::{self, Records};
use super::wording::{count, list};
use super::{listing, sample};
use crate::catalog::Action;
use crate::config::yaml;
use crate::error::{Error, Result};
use crate::files;
use crate::gate::ReadOnlyGate;
use crate::policy::Rulebook;
use crate::records::ActionName;
use crate::records::access::{AccessRequest, Approval, Resource};
use crate::records::audit::PolicyName;
use crate::spelling::suggestion;
use format::{Case, Suite};
use records::Stated;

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
    /// The further action whose denial gave that answer, if it was not the tool's own.
    further: Option<ActionName>,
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
            run.case(gate, &judges, &suite, case, &file)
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
    fn case(
        &mut self,
        gate: &ReadOnlyGate,
        judges: &Judges<'_>,
        suite: &Suite,
        case: &Case,
        file: &str,
    ) -> Result<()> {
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
                    let mut stated = Stated { gate, suite, case, caller: &caller };
                    let finding = ask(
                        judges.of(&action.name),
                        action,
                        record.as_ref(),
                        approval.as_ref(),
                        &mut stated,
                    )?;
                    self.check(finding, case, action, actor, file);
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
        self.exercised.extend(finding.deciding);
        if !passed {
            self.failures.push(Failure {
                file: file.to_owned(),
                case: case.name.clone(),
                tool: action.name.clone(),
                actor: actor.to_owned(),
                expected: expected
                    .map_or("deny or not-found, as it is not listed".to_owned(), ToString::to_string),
                got,
                further: finding.further,
                policies,
            });
        }
    }

    pub fn failure(&self) -> Option<Error> {
        let failed = self.failures.len();
        (failed > 0).then(|| Error::conflict(format!("{failed} of {} failed", count(self.checks, "check"))))
    }
}

/// Decides one call, with its further requests, once for each of its paths.
fn ask(
    rules: &Rulebook,
    action: &Action,
    record: Option<&Resource>,
    approval: Option<&Approval>,
    stated: &mut Stated<'_>,
) -> Result<Finding> {
    let (case, caller) = (stated.case, stated.caller);
    let plain = sample::question(action, caller, record.cloned(), case.args.clone())?;
    let input = stated.parsed(action, plain.input.clone());
    let own = AccessRequest {
        resource: record.cloned().map_or_else(|| sample::implied(action, caller, &input), Ok)?,
        input,
        now: case.now.unwrap_or(plain.now),
        approval: approval.cloned(),
        ..plain
    };
    let given = action.partial_input(case.args.clone())?.into();
    let texts = sample::path_arguments(&rules.catalog, action, &given).into_iter().map(|path| path.as_str());
    let mut paths: Vec<_> = if case.path.is_some() { vec![case.path.as_deref()] } else { texts.collect() };
    if paths.is_empty() {
        paths.push(None);
    }
    let mut findings = Vec::new();
    for path in paths {
        let own = AccessRequest { path: path.map(sample::path), ..own.clone() };
        findings.push(answer::settle(rules, caller, &steps::stated(rules, caller, own, stated)?)?);
    }
    answer::worst(findings)
        .ok_or_else(|| Error::invalid("its answer depends on an argument that is only a hash"))
}

/// The tool; or those of the group that act on this type of record, or with none, that name none.
fn actions<'a>(rules: &'a Rulebook, name: &str, record: Option<&Resource>) -> Result<Vec<&'a Action>> {
    let named: Vec<_> = rules.catalog.actions().filter(|action| action.is_in(name)).collect();
    if named.is_empty() {
        let known = rules.catalog.actions().map(|action| &*action.name).chain(rules.catalog.groups());
        return Err(Error::invalid(format!("there is no tool or group `{name}`{}", suggestion(name, known))));
    }
    let wanted = record.map(|record| record.facts.resource_type());
    let fitting: Vec<_> = named.into_iter().filter(|action| action.named_record() == wanted).collect();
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
        for Failure { file, case, tool, actor, expected, got, further, policies } in &self.failures {
            let by = if policies.is_empty() {
                ", as no policy permits it".to_owned()
            } else {
                format!(" by {}", list(policies))
            };
            let on = further
                .as_ref()
                .map(|action| format!(", in the further action {action}"))
                .unwrap_or_default();
            writeln!(
                f,
                "FAILED {file}: {case}\n  {tool} as {actor}\n  expected {expected}\n  got      {got}{by}{on}\n"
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
