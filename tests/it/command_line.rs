use std::process::Command;

use serde_json::json;

use crate::support::*;

#[test]
fn every_operation_has_a_command_named_as_its_tool() {
    let site = Site::new();
    for name in each(&catalog().into(), "name") {
        let help = site.text(OPERATOR, &name.split('.').skip(1).chain(["--help"]).collect::<Vec<_>>());
        assert!(help.contains(&format!("Cedar action: {name}\n")) && help.contains("--actor-json"), "{help}");
    }
    assert!(site.text(OPERATOR, &["--version"]).starts_with("animus "));
    assert!(site.text(OPERATOR, &["completions", "bash"]).contains("--priority"));
    assert!(!site.path(".animus").exists());
}

#[test]
fn argument_errors_are_envelopes_too() {
    let site = Site::new();
    for (line, cause) in [
        ("subject list --nonsense", "--nonsense"),
        ("subject lits", "lits"),
        ("subject", "subcommand"),
        ("subject create", "missing field `title`"),
        ("subject list --limit many", "limit"),
        ("subject list --limit -1", "limit"),
        ("subject create --title a --title b", "multiple times"),
        ("subject get a --id b", "more than once"),
        ("subject create --title t --data {", "--data: invalid JSON"),
        ("subject batch-create --file missing.json", "missing.json"),
        ("call animus.nothing", "no tool named"),
        ("call animus.subject.list --args []", "JSON object"),
        (r#"call animus.subject.get --args {"id":"a","id":"b"}"#, "repeated"),
    ] {
        site.line(ALICE, line).fails("invalid_input", cause);
    }
}

#[test]
fn people_get_tables_and_sentences_in_which_text_stays_text() {
    let site = Site::new();
    site.run(ALICE, &["subject", "create", "--title", "Red \u{1b}[31m", "--labels", "a,b"]).ok();
    let expected = "ID             STATUS  PRIORITY  LABELS  TITLE\ntask:TASK-001  ready             a, b    Red \\u{1b}[31m\n\ntotal:       1\n";
    assert_eq!(site.text(ALICE, &["subject", "list"]), expected);
    assert!(!site.text(ALICE, &["subject", "get", "TASK-001"]).contains('\u{1b}'));
    let failed = site.command(BOB, &["subject", "get", "TASK-001"]).output().unwrap();
    assert_eq!(
        (failed.status.code(), &*failed.stderr),
        (Some(3), &b"error: subject not found: task:TASK-001\n"[..])
    );
}

#[test]
fn the_project_is_found_from_a_folder_below_it() {
    let site = Site::new();
    site.task(OPERATOR, "here");
    site.write("deep/er/file", "");
    let run = |words: &[&str]| {
        Outcome::of(
            Command::new(binary())
                .current_dir(site.path("deep/er"))
                .envs(site.environment())
                .arg("--json")
                .args(words)
                .output()
                .unwrap(),
        )
    };
    assert_eq!(run(&["subject", "next"]).ok()["result"]["title"], "here");
    run(&["subject", "next", "--project-root", "missing"]).fails("invalid_input", "missing");
}

#[test]
fn a_tool_accepts_only_its_own_project_root() {
    let (site, other) = (Site::new(), Site::new());
    site.call(ALICE, "subject.list", json!({"project_root": site.root(), "status": null, "limit": null}))
        .ok();
    site.call(ALICE, "subject.list", json!({"project_root": other.root()}))
        .fails("invalid_input", "project_root");
    site.call(ALICE, "subject.list", json!({"owner": "bob"})).fails("invalid_input", "unknown field `owner`");
}
