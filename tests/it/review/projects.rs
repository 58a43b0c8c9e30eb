//! Reviewing whole projects and git revisions, in which the settings and the pins count.

use std::process::Command;

use serde_json::{Value, json};

use super::{NO_DONE, find, report};
use crate::support::*;
use crate::upstream::mock::{Mock, tool};

const FILES: &str = r#"
@id("reads") permit (principal, action in Action::"mock", resource) when { action in Action::"read" };
@id("approved-writes") permit (principal, action in Action::"mock", resource) when { context has approval };
@id("no-dotenv") forbid (principal, action in Action::"mock", resource)
when { context has path && context.path.name like ".env*" };"#;

fn settings(read: &[&str]) -> Value {
    json!({"read": read, "paths": {"base": "{partition_dir}", "arguments": ["path"]}})
}

/// A project with a server of files, in which writes need an approval.
fn files() -> (Mock, Site) {
    let path = json!({"path": {"type": "string"}});
    let mock = Mock::new([tool("read_file", path.clone()), tool("write_file", path)]);
    let site = mock.site(settings(&["read_file"]));
    site.policy(FILES);
    (mock, site)
}

fn configure(site: &Site, folder: &str, mock: &Mock, settings: Value) {
    site.write(
        &format!("{folder}/.animus/gate.yaml"),
        json!({"upstreams": {"mock": mock.entry(settings)}}).to_string(),
    );
}

/// A copy of the project's pins and policies, with other settings.
fn copy(site: &Site, folder: &str, mock: &Mock, settings: Value) {
    for file in [".animus/upstreams.lock", ".animus/policies/site.cedar"] {
        site.write(&format!("{folder}/{file}"), site.read(file));
    }
    configure(site, folder, mock, settings);
}

fn commit(site: &Site) {
    for words in
        ["init -q -b main", "add -A", "-c user.name=a -c user.email=a@example.com commit -q -m rules"]
    {
        let mut git = Command::new("git");
        git.args(words.split(' ')).current_dir(site.root()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        assert!(git.output().unwrap().status.success(), "git {words}");
    }
}

fn changes(diff: &Value) -> Vec<String> {
    let changed = diff["actions"].as_array().unwrap().iter().filter(|action| action["change"] != "same");
    changed
        .map(|it| format!("{} {}", it["action"].as_str().unwrap(), it["change"].as_str().unwrap()))
        .collect()
}

#[test]
fn the_matrix_stars_a_held_write_that_another_policy_may_deny() {
    let (_mock, site) = files();
    let rows = site.line(OPERATOR, "policy matrix").ok()["rows"].take();
    let cell = find(&find(&rows, "action", "mock.write_file")["cells"], "caller", "agent");
    assert_eq!(json!([cell["answer"], cell["depends_on"]]), json!(["needs-approval", ["no-dotenv"]]));
}

#[test]
fn a_test_decides_the_paths_among_its_arguments() {
    let (_mock, site) = files();
    site.call(ALICE, "mock.read_file", json!({"path": "docs/../.env"})).denied_by("no-dotenv");
    let case = |path, answer| json!({"name": path, "tools": ["mock.read_file"], "args": {"path": path}, "expect": {"a": answer}});
    let cases = [case("docs/../.env", "deny by no-dotenv"), case("notes", "allow")];
    site.write(
        ".animus/policies/site.yaml",
        json!({"actors": {"a": {"user_id": "a"}}, "cases": cases}).to_string(),
    );
    site.line(OPERATOR, "policy test").ok();
}

#[test]
fn replay_takes_a_whole_project_whose_settings_count() {
    let (mock, site) = files();
    site.call(ALICE, "mock.write_file", json!({"path": "notes"})).err("forbidden");
    copy(&site, "next", &mock, settings(&["read_file", "write_file"]));
    for project in ["next", "next/.animus"] {
        let flips = site.line(OPERATOR, &format!("policy replay --policies {project}")).ok()["flips"].take();
        assert_eq!([each(&flips, "action"), each(&flips, "now")], [["mock.write_file"], ["allow"]]);
    }
    assert_eq!(site.line(OPERATOR, "policy replay --policies next/.animus/policies").ok()["flipped"], 0);
    site.write("next/.animus/gate.yaml", "upstream: {}");
    site.line(OPERATOR, "policy replay --policies next").fails("invalid_input", "next: .animus/gate.yaml:1");
}

#[test]
fn replay_takes_a_git_revision_and_follows_its_links() {
    let site = Site::new();
    site.line(OPERATOR, "policy replay --rev main").fails("invalid_input", "git cannot read");
    site.write("rules/no-done.cedar", NO_DONE);
    std::os::unix::fs::symlink("../rules", site.path(".animus/policies")).unwrap();
    commit(&site);
    site.write("rules/no-done.cedar", "");
    site.line(ALICE, "subject create --title t --status done --hop a").ok();
    let flips = site.line(OPERATOR, "policy replay --rev main").ok()["flips"].take();
    assert_eq!((each(&flips, "now"), &flips[0]["policies"]), (vec!["deny".to_owned()], &json!(["no-done"])));
    for (words, cause) in [
        ("replay --rev mian", "no revision `mian`"),
        ("replay --rev=--all", "no revision `--all`"),
        ("replay --rev main --policies rules", "either"),
        ("diff", "either"),
        ("diff rules rules --rev main", "either"),
    ] {
        site.line(OPERATOR, &format!("policy {words}")).fails("invalid_input", cause);
    }
}

#[test]
#[ignore = "needs cvc5"]
fn diff_calls_a_write_that_becomes_a_read_wider() {
    let (mock, site) = files();
    commit(&site);
    assert_eq!(changes(&site.line(OPERATOR, "policy diff --rev main --fail-on-wider").ok()), [] as [&str; 0]);
    configure(&site, ".", &mock, settings(&["read_file", "write_file"]));
    let diff = report(site.line(OPERATOR, "policy diff --rev main --fail-on-wider"), "conflict");
    assert_eq!(changes(&diff), ["mock.write_file wider"]);
}

#[test]
#[ignore = "needs cvc5"]
fn diff_compares_the_settings_and_pins_of_two_projects() {
    let (mock, site) = files();
    let diff = |words: &str| site.line(OPERATOR, &format!("policy diff {words}")).ok();
    copy(&site, "next", &mock, json!({"read": ["read_file"], "timeout_secs": 5, "pass_env": ["HOME"]}));
    let unguarded = diff(". next");
    assert!(changes(&unguarded).contains(&"mock.read_file wider".to_owned()), "{unguarded}");
    assert_eq!(unguarded["uncompared_settings"], json!(["upstreams.mock.pass_env"]));

    copy(&site, "next", &mock, settings(&["read_file"]));
    let pins = site.read(".animus/upstreams.lock");
    site.write("next/.animus/upstreams.lock", pins.replace("\"look\"", "\"peek\""));
    assert_eq!(changes(&diff(". next")), ["mock.peek wider", "mock.look narrower"]);
    site.write("next/.animus/upstreams.lock", pins.replace("\"answer\"", "\"reply\""));
    assert_eq!(changes(&diff("next")), ["mock.say unknown"]);
    site.line(OPERATOR, "policy diff next --fail-on-wider").fails("conflict", "mock.say");
}
