//! Runs the policy tests that lie beside a set of policies.

mod format;
mod records;
mod scene;

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{Answer, Finding};
use super::candidate::{Folder, Judges};
use super::listing;
use super::wording::{count, list};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::spelling::suggestion;
use crate::gate::ReadOnlyGate;
use crate::model::catalog::Action;
use crate::model::config::yaml;
use crate::model::records::ActionName;
use crate::model::records::access::Resource;
use crate::model::records::audit::PolicyName;
use crate::model::records::conversation::History;
use crate::policy::Rulebook;
use crate::policy::filter::Filtered;
use format::{Case, Expectation, Suite};
use scene::{Attempt, Scene};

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
pub fn run(gate: &ReadOnlyGate, folder: &Folder, rules: &Rulebook) -> Result<TestRun> {
    let judges = Judges::new(gate, rules)?;
    let mut run = TestRun::default();
    for relative in files::find(&folder.path, &folder.shown, &["yaml", "yml"])? {
        let shown = folder.shown.join(&relative);
        let text = files::read(&folder.path.join(relative), &shown)?.unwrap_or_default();
        let suite: Suite = yaml::parse(&text, &shown)?;
        let file = shown.display().to_string();
        for case in &suite.cases {
            CaseRun { gate, judges: &judges, suite: &suite, case, file: &file, results: &mut run }
                .all_checks()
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

/// One case of one file, while it runs.
struct CaseRun<'a> {
    gate: &'a ReadOnlyGate,
    judges: &'a Judges<'a>,
    suite: &'a Suite,
    case: &'a Case,
    file: &'a str,
    results: &'a mut TestRun,
}

impl CaseRun<'_> {
    fn all_checks(&mut self) -> Result<()> {
        let Self { gate, judges, suite, case, .. } = *self;
        let tried: BTreeSet<_> = match &case.actors {
            Some(names) => names.iter().chain(case.expect.keys()).collect(),
            None => suite.actors.keys().chain(case.expect.keys()).collect(),
        };
        if tried.is_empty() || (case.tools.is_empty() && case.calls.is_empty()) {
            return Err(Error::invalid("it checks nothing: it needs a tool and an actor"));
        }
        if case.result.is_some() == case.left.is_empty()
            || case.left.keys().any(|it| !case.expect.contains_key(it))
        {
            return Err(Error::invalid(
                "a `result` goes with `left`, which says what remains for actors that `expect` allows",
            ));
        }
        self.results.cases += 1;
        let scene = || Scene::new(gate, judges.site, suite, case);
        if !case.calls.is_empty() {
            return tried.into_iter().try_for_each(|actor| self.sequence(scene()?, actor));
        }
        let record = case.record.as_deref().map(|name| suite.record(name)).transpose()?;
        for name in &case.tools {
            for action in actions(judges.site, name, record.as_ref(), case.path.as_ref())? {
                for &actor in &tried {
                    let attempt = Attempt {
                        action,
                        caller: &suite.caller(actor)?,
                        record: case.record.as_ref(),
                        args: &case.args,
                        path: case.path.as_ref(),
                        approval: suite.approval(case.approved_by.as_ref(), case.standing)?,
                    };
                    let finding = scene()?.play(judges.of(&action.name), &attempt)?;
                    let is_allowed = finding.answer == Answer::Allow;
                    self.check(finding, case.expect.get(actor), &case.name, action, actor);
                    if is_allowed {
                        self.check_result(&attempt, actor)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn check_result(&mut self, Attempt { action, caller, .. }: &Attempt<'_>, actor: &str) -> Result<()> {
        let (rules, case) = (self.judges.site, self.case);
        let Some((result, expected)) = case.result.as_ref().zip(case.left.get(actor)) else { return Ok(()) };
        let tool = rules.catalog.upstream_tool(action).filter(|tool| tool.is_filtered());
        let tool = tool
            .ok_or_else(|| Error::invalid(format!("no `records` are in the results of {}", action.name)))?;
        let mut call = super::sample::question(action, caller, None, case.args.clone())?;
        call.now = case.now.unwrap_or(call.now);
        call.history = Some(History { labels: case.labels.clone(), tools: case.called.clone() });
        let Filtered { left, withheld } = rules.filter(caller, tool, &call, result.clone())?;
        self.results.checks += 1;
        self.results.exercised.extend(withheld.policies.iter().cloned());
        let left = left.unwrap_or_default();
        if left != *expected {
            self.results.failures.push(Failure {
                file: self.file.to_owned(),
                case: case.name.clone(),
                tool: action.name.clone(),
                actor: actor.to_owned(),
                expected: format!("{expected} to be left, and not {left}"),
                got: Answer::Allow,
                further: None,
                policies: withheld.policies.into_iter().collect(),
            });
        }
        Ok(())
    }

    fn sequence(&mut self, mut scene: Scene<'_>, tried: &String) -> Result<()> {
        let Self { judges, suite, case, .. } = *self;
        let describes_one_call = !(case.tools.is_empty() && case.expect.is_empty() && case.args.is_empty())
            || [&case.record, &case.path, &case.approved_by].iter().any(|given| given.is_some());
        if describes_one_call {
            return Err(Error::invalid(
                "with `calls`, each call has its own `tool`, `args`, `expect` and the like",
            ));
        }
        for (position, turn) in case.calls.iter().enumerate() {
            let record = turn.record.as_deref().map(|name| suite.record(name)).transpose()?;
            let action = match actions(judges.site, &turn.tool, record.as_ref(), turn.path.as_ref())?[..] {
                [action] if action.name == turn.tool => action,
                _ => {
                    return Err(Error::invalid(format!(
                        "`{}` is a group, and a call is of one tool",
                        turn.tool
                    )));
                }
            };
            let actor = turn.actor.as_ref().unwrap_or(tried);
            let attempt = Attempt {
                action,
                caller: &suite.caller(actor)?,
                record: turn.record.as_ref(),
                args: &turn.args,
                path: turn.path.as_ref(),
                approval: suite.approval(turn.approved_by.as_ref(), turn.standing)?,
            };
            scene.now = turn.now.or(scene.now);
            let finding = scene.play(judges.of(&action.name), &attempt)?;
            let name = format!("{}, call {}", case.name, position + 1);
            self.check(finding, Some(&turn.expect), &name, action, actor);
        }
        Ok(())
    }

    fn check(
        &mut self,
        finding: Finding,
        expected: Option<&Expectation>,
        case: &str,
        tool: &Action,
        actor: &str,
    ) {
        let (got, policies) = (finding.answer, finding.verdict.names());
        let passed = expected.map_or(matches!(got, Answer::Deny | Answer::NotFound), |expected| {
            expected.answer == got && expected.policy.as_ref().is_none_or(|policy| policies.contains(policy))
        });
        self.results.checks += 1;
        self.results.exercised.extend(finding.deciding);
        if !passed {
            self.results.failures.push(Failure {
                file: self.file.to_owned(),
                case: case.to_owned(),
                tool: tool.name.clone(),
                actor: actor.to_owned(),
                expected: expected
                    .map_or("deny or not-found, as it is not listed".to_owned(), ToString::to_string),
                got,
                further: finding.further,
                policies,
            });
        }
    }
}

impl TestRun {
    pub fn failure(&self) -> Option<Error> {
        let failed = self.failures.len();
        (failed > 0).then(|| Error::conflict(format!("{failed} of {} failed", count(self.checks, "check"))))
    }
}

/// The tool; or those of the group that act on this type of record, or with none, that name none.
fn actions<'a>(
    rules: &'a Rulebook,
    name: &str,
    record: Option<&Resource>,
    path: Option<&String>,
) -> Result<Vec<&'a Action>> {
    let named: Vec<_> = rules.catalog.actions().filter(|action| action.is_in(name)).collect();
    if named.is_empty() {
        let known = rules.catalog.actions().map(|action| &*action.name).chain(rules.catalog.groups());
        return Err(Error::invalid(format!("there is no tool or group `{name}`{}", suggestion(name, known))));
    }
    let wanted = record.map(|record| record.facts.resource_type());
    let fitting: Vec<_> = named.into_iter().filter(|action| action.named_record() == wanted).collect();
    if let Some(action) = fitting.iter().find(|action| path.is_some() && !action.takes_paths) {
        return Err(Error::invalid(format!("{} takes no paths", action.name)));
    }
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
