//! The policy author's commands.

mod agreement;
mod cases;
mod explain;
mod fails_closed;
mod files;
mod further;
mod matrix;
mod projects;
mod replay;
mod report;
mod solver;
mod warnings;
pub mod who_can;

use serde_json::{Value, json};

use crate::isolation::Case;
use crate::support::*;

const NO_DONE: &str = r#"@id("no-done") @reason("Agents do not close tasks.")
forbid (principal, action == Action::"animus.subject.status", resource)
when { context.via.hops > 0 && context.input.status == SubjectStatus::"done" };"#;

pub fn cases() -> Vec<Case> {
    fn own_copy(site: &Site, _: Who) -> Value {
        site.write("candidate/site.cedar", site.read(".animus/policies/site.cedar"));
        let case = json!({"name": "lists", "tools": ["animus.subject.list"], "expect": {"alice": "allow"}});
        let suite = json!({"actors": {"alice": {"user_id": "alice"}}, "cases": [case]});
        site.write("candidate/site.yaml", suite.to_string());
        json!({"policies": "candidate"})
    }
    vec![
        Case::new("policy.validate", own_copy),
        Case::new("policy.list", own_copy).gives("owner-only"),
        Case::new("policy.test", own_copy).gives(r#""cases":1"#),
        Case::new("policy.apply", own_copy),
        Case::new("policy.matrix", own_copy).gives("animus.subject.get"),
        Case::new("policy.replay", own_copy),
        Case::new("policy.hash", |_, _| json!({})),
        Case::new("policy.suggest", |_, _| json!({"out": "suggested"})).fails("conflict", "ran in that time"),
        Case::new("policy.schema", |_, _| json!({})).gives("entity Account"),
        Case::new("policy.explain", |_, _| json!({"tool": "animus.subject.list", "as": "acme/alice"}))
            .gives(r#""answer":"allow""#),
        // It is decided before the folder is found missing, so no solver is needed.
        Case::new("policy.prove", |_, _| json!({"policies": "missing"}))
            .fails("invalid_input", "`missing` is not a folder"),
        Case::new("policy.diff", |_, _| json!({"old": "missing", "new": "missing"}))
            .fails("invalid_input", "`missing` is not a folder"),
        Case::new("policy.report", |_, _| json!({"out": "report.html", "skip_proofs": true}))
            .gives("report.html"),
    ]
}

/// The report of a command that ran, and failed with this code.
#[track_caller]
fn report(outcome: Outcome, code: &str) -> Value {
    outcome.err(code)["details"].take()
}

/// The record of a list that has this value in a field.
#[track_caller]
fn find<'a>(list: &'a Value, field: &str, value: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|record| record[field] == value);
    found.unwrap_or_else(|| panic!("no {field} `{value}` in {list}"))
}

fn examples() -> Vec<String> {
    let folders = std::fs::read_dir(repository("policies/examples")).unwrap();
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path().display().to_string()).collect();
    assert!(folders.len() >= 7);
    folders
}
