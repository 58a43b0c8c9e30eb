//! The report.

use std::process::Command;

use serde_json::json;

use super::{NO_DONE, find};
use crate::support::*;

const MARKUP: &str = "</script><img src=x onerror=document.title='run'>";

/// A site with markup in a policy's reason, and a denial of a user whose id is markup.
fn marked_up() -> Site {
    let site = Site::new();
    site.policy(&format!(r#"@id("no-next") @reason("{MARKUP}") forbid (principal, action == Action::"animus.subject.next", resource);"#));
    site.line(&["--actor-json", &json!({"user_id": MARKUP}).to_string()], "subject next")
        .denied_by("no-next");
    site
}

#[test]
fn a_report_without_its_solver_says_that_nothing_is_proved_and_fails() {
    let site = marked_up();
    let mut command = site.command(OPERATOR, &["policy", "report", "--out", "out/report.html", "--json"]);
    Outcome::of(command.env("CVC5", site.path("none")).output().unwrap())
        .fails("unavailable", "install cvc5");
    let page = site.read("out/report.html");
    assert!(page.contains("Nothing is proved") && page.contains("Queue entries have no owner"));
    assert!(page.contains("onerror") && !page.contains("<img"));
    assert_eq!(site.line(OPERATOR, "policy report --out r.html --skip-proofs").ok()["proved"], false);
}

#[test]
#[ignore = "needs cvc5, Chromium, Node.js and `npm ci` in tests/node"]
fn chromium_filters_the_report_and_opens_a_cell() {
    let site = marked_up();
    assert_eq!(site.line(OPERATOR, "policy report --out report.html").ok()["proved"], true);
    let mut node = Command::new("node");
    let output = node
        .arg(repository("tests/node/report.mjs"))
        .arg(site.path("report.html"))
        .arg(MARKUP)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
