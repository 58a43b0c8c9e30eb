//! `animus doctor`: what is guarded on this machine, what is not, and the command that fixes each.

use std::process::Command;

use schemars::JsonSchema;
use serde::Serialize;

use super::setup::{client_files, unguarded_servers};
use crate::base::error::Result;
use crate::gate::{Authorized, Gate, Nothing, Operation, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::upstream::SandboxSetting;
use crate::policy::Rulebook;
use crate::system::process::confine::Enforcer;

pub struct Doctor;

#[derive(Serialize, JsonSchema)]
pub struct Findings {
    findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
struct Finding {
    about: String,
    /// What to do. Null if all is well.
    fix: Option<String>,
}

impl Operation for Doctor {
    const DECLARATION: Declaration = Declaration::new(
        "animus.doctor",
        "Say what is guarded on this machine, what is not, and how to fix each.",
    )
    .operator_only()
    .not_a_tool()
    .idempotent()
    .builtin_policies_only();
    type Context = WritingCall;
    type Input = Nothing;
    type Output = Findings;
    type Target = Whole;

    fn run(cx: &mut WritingCall, _: Authorized<Self>) -> Result<Findings> {
        cx.commit_then_act(|gate| Ok(Findings { findings: examine(gate) }))
    }

    fn text(Findings { findings }: &Findings) -> Option<String> {
        let line = |Finding { about, fix }: &Finding| match fix {
            None => format!("ok   {about}\n"),
            Some(fix) => format!("fix  {about}\n     {fix}\n"),
        };
        Some(findings.iter().map(line).collect())
    }
}

fn well(about: impl ToString) -> Finding {
    Finding { about: about.to_string(), fix: None }
}

fn to_fix(about: impl ToString, fix: impl ToString) -> Finding {
    Finding { about: about.to_string(), fix: Some(fix.to_string()) }
}

fn examine(gate: &Gate) -> Vec<Finding> {
    let mut findings = vec![match Enforcer::of_this_machine() {
        Enforcer::Bubblewrap => well("Bubblewrap works, so `animus run` and `protect` do."),
        Enforcer::Landlock => {
            to_fix("Bubblewrap does not work here, so `animus run` does not.", "sudo apt install bubblewrap")
        }
    }];
    for path in client_files() {
        findings.push(match unguarded_servers(&path) {
            Ok(names) if names.is_empty() => {
                well(format!("{} names no server but the gateway.", path.display()))
            }
            Ok(names) => to_fix(
                format!("{} reaches these directly: {}.", path.display(), names.join(", ")),
                "animus setup",
            ),
            Err(error) => to_fix(error, "Correct the file."),
        });
    }
    match gate.refresh_rules() {
        Ok(rules) => findings.extend(of_project(&rules)),
        Err(error) => {
            findings.push(to_fix(format!("Every call fails: {}", error.cause()), "animus policy validate"))
        }
    }
    findings
}

fn of_project(rules: &Rulebook) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, upstream) in &rules.config.upstreams {
        let is_pinned = rules.catalog.actions().any(|action| action.is_tool() && action.family() == &**name);
        findings.push(match upstream.program().map(|program| &program.sandbox) {
            _ if !is_pinned => to_fix(format!("{name} has no pinned tools."), format!("animus upstream pin {name}")),
            Some(SandboxSetting::Off) => to_fix(format!("{name} can change the gateway's files."), "Take `sandbox: off` out of its settings."),
            Some(SandboxSetting::Unset) => to_fix(
                format!("{name} is kept from the gateway's files, and has your other access. That stops an agent's mistakes, and not hostile code."),
                "Give it a `sandbox` in the settings.",
            ),
            _ => well(format!("Each call of {name} is decided.")),
        });
    }
    let bases =
        rules.config.upstreams.values().filter_map(|upstream| upstream.paths.as_ref()?.base.as_deref());
    let patterns = Vec::from_iter(
        rules
            .config
            .protect
            .hide
            .iter()
            .flatten()
            .flat_map(|it| [format!(":(glob)**/{it}"), format!(":(glob)**/{it}/**")]),
    );
    for folder in bases.chain(["."]).filter(|_| !patterns.is_empty()) {
        let listed = Command::new("git")
            .args(["-C", folder, "-c", "core.fsmonitor=", "ls-files", "--"])
            .args(&patterns)
            .output();
        for file in String::from_utf8_lossy(&listed.map(|output| output.stdout).unwrap_or_default()).lines() {
            let about = format!(
                "{folder}/{file} is hidden, but git tracks it, so an agent can read it from the history."
            );
            findings.push(to_fix(about, "Take it out of the repository, and change the secrets in it."));
        }
    }
    findings
}
