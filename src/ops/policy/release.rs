//! Testing a set of policies, and putting it in force.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Operation, ReadOnlyGate, RunningCall, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use crate::policy::Rulebook;
use crate::review::candidate::Folder;
use crate::review::cases::{self, TestRun};
use crate::review::install::{PREVIOUS, SETTINGS, Staged};
use crate::review::lint::{self, Validation};

pub struct Test;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestInput {
    /// A folder of policies and tests to use in place of the site's.
    policies: Option<PathBuf>,
    /// Fail if no case exercises one of the site's policies.
    #[serde(default)]
    strict: bool,
}

impl Operation for Test {
    const DECLARATION: Declaration =
        Declaration::new("animus.policy.test", "Run the YAML test cases that lie beside the policies.")
            .operator_only()
            .builtin_policies_only();
    type Context = RunningCall;
    type Input = TestInput;
    type Output = TestRun;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<TestRun> {
        let input = call.into_input();
        cx.commit_then_read_outside(|gate| {
            let folder = Folder::policies(input.policies.as_deref(), gate)?;
            let mut run = cases::run(gate, &folder, &folder.rules(gate)?)?;
            if run.cases == 0 {
                return Err(Error::invalid(format!(
                    "there are no test cases in `{}`",
                    folder.shown.display()
                )));
            }
            run.strict = input.strict;
            Ok(run)
        })
    }

    fn text(run: &TestRun) -> Option<String> {
        Some(run.to_string())
    }

    fn reported_failure(run: &TestRun) -> Option<Error> {
        let untested = run.strict && !run.unexercised.is_empty();
        run.failure().or_else(|| untested.then(|| Error::conflict("some policies have no test")))
    }
}

pub struct Apply;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyInput {
    /// The folder of policies and tests that is to replace the site's.
    policies: PathBuf,
}

#[derive(Serialize, JsonSchema)]
pub struct Applied {
    applied: bool,
    validation: Validation,
    /// Null if the policies were not valid.
    tests: Option<TestRun>,
    /// Where the replaced set now is, if there was one.
    previous: Option<&'static str>,
}

impl Operation for Apply {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.apply",
        "Validate and test a folder of policies, then make it the site's in one step.",
    )
    .operator_only()
    .destructive()
    .builtin_policies_only()
    .positional(&["policies"]);
    type Context = WritingCall;
    type Input = ApplyInput;
    type Output = Applied;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Applied> {
        let input = call.into_input();
        cx.commit_then_act(|gate| {
            let (gate, candidate) = (&gate.read_only(), Folder::named(&input.policies)?);
            let swap = |staged: Staged| Ok(staged.swap_in(gate.project())?.then_some(PREVIOUS));
            Applied::if_sound(gate, &candidate, || Staged::copy(&candidate, gate.project()), swap)
        })
    }

    fn text(Applied { applied, validation, tests, previous }: &Applied) -> Option<String> {
        let tests = tests.as_ref().map(ToString::to_string).unwrap_or_default();
        let undo = previous.map(|previous| format!(" To undo it, apply {previous}.")).unwrap_or_default();
        Some(format!("{validation}{tests}{}{undo}", if *applied { "Applied." } else { "" }))
    }

    fn reported_failure(applied: &Applied) -> Option<Error> {
        let failure = applied
            .tests
            .as_ref()
            .map_or(Some(Error::invalid("the policies are not valid")), TestRun::failure);
        failure.map(|error| error.within("nothing was applied"))
    }
}

pub struct ApplyConfig;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyConfigInput {
    /// A folder with gate.yaml, upstreams.lock and policies, or a project whose .animus has them.
    folder: PathBuf,
    /// Go on even if that breaks a tenant's own rule.
    #[serde(default)]
    force: bool,
}

impl Operation for ApplyConfig {
    const DECLARATION: Declaration = Declaration::new(
        "animus.config.apply",
        "Validate and test settings, pins and policies together, then make them the site's as one.",
    )
    .operator_only()
    .destructive()
    .builtin_policies_only()
    .positional(&["folder"]);
    type Context = WritingCall;
    type Input = ApplyConfigInput;
    type Output = Applied;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Applied> {
        let ApplyConfigInput { folder: named, force } = call.into_input();
        cx.commit_then_act(|gate| {
            let gate = &gate.read_only();
            let folder = [named.join(Project::FOLDER), named.clone()]
                .into_iter()
                .find(|it| it.join(SETTINGS).exists());
            let folder =
                folder.ok_or_else(|| Error::invalid(format!("`{}` holds no {SETTINGS}", named.display())))?;
            let candidate = Folder::named(&folder.join("policies"))?;
            let swap = |staged: Staged| {
                if !force {
                    crate::ops::rule::require_none_broken(gate, staged.folder.sources(gate)?)?;
                }
                staged.swap_in_with_settings(gate.project()).map(|()| Some(Project::PREVIOUS_CONFIG))
            };
            let applied = Applied::if_sound(
                gate,
                &candidate,
                || Staged::with_settings(&folder, &candidate, gate.project()),
                swap,
            );
            applied.map_err(|error| error.within(named.display()))
        })
    }

    fn text(applied: &Applied) -> Option<String> {
        Apply::text(applied)
    }

    fn reported_failure(applied: &Applied) -> Option<Error> {
        Apply::reported_failure(applied)
    }
}

impl Applied {
    fn if_sound(
        gate: &ReadOnlyGate,
        candidate: &Folder,
        stage: impl FnOnce() -> Result<Staged>,
        swap: impl FnOnce(Staged) -> Result<Option<&'static str>>,
    ) -> Result<Self> {
        let validation = lint::of_files(gate, candidate)?;
        if !validation.errors.is_empty() {
            return Ok(Self { applied: false, validation, tests: None, previous: None });
        }
        let staged = stage()?;
        let validation = lint::validate(gate, &staged.folder, candidate)?;
        // Loaded as the gateway would, it leaves what a server needs to take the new set up at once.
        let rules =
            || Rulebook::new(staged.folder.sources(gate)?, gate.builtin_actions(), Some(gate.project()));
        let tests =
            validation.errors.is_empty().then(|| cases::run(gate, &staged.folder, &rules()?)).transpose()?;
        let applied = tests.as_ref().is_some_and(|tests| tests.failures.is_empty());
        let previous = if applied { swap(staged)? } else { None };
        Ok(Self { applied, validation, tests, previous })
    }
}
