//! The report.

use std::process::Command;

use serde_json::json;

use super::NO_DONE;
use crate::support::*;
use crate::upstream::mock::Mock;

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

/// The page that a report without proofs makes, with these further words.
fn page(site: &Site, words: &str) -> String {
    site.line(OPERATOR, &format!("policy report --out report.html --skip-proofs {words}")).ok();
    site.read("report.html")
}

fn section<'a>(page: &'a str, id: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("<section id=\"{id}\"")).unwrap();
    rest.split("</section>").next().unwrap()
}

/// The id of the policy's element.
fn anchor<'a>(page: &'a str, policy: &str) -> &'a str {
    let (before, _) = page.split_once(&format!("\" data-id=\"{policy}\"")).unwrap();
    before.rsplit('"').next().unwrap()
}

/// The filesystem example. Its calls are decided before its server is started, so it needs none.
fn with_files() -> Site {
    let site = Site::new();
    for file in ["gate.yaml", "upstreams.lock", "policies/files.cedar"] {
        let text = std::fs::read(repository(&format!("examples/filesystem/.animus/{file}"))).unwrap();
        site.write(&format!(".animus/{file}"), text);
    }
    site
}

#[test]
fn a_denial_in_the_report_has_its_reason_and_a_link_to_its_policy() {
    let site = Site::new();
    let (agent, id) = (with(ALICE, &["--hop", "writer"]), site.task(ALICE, "t"));
    site.policy(NO_DONE).line(&agent, &format!("subject update {id} --status done")).denied_by("no-done");
    let first = page(&site, "");
    let denials = section(&first, "denials");
    assert!(denials.contains(&format!("<a href=\"#{}\"><b>no-done</b></a>", anchor(&first, "no-done"))));
    assert!(denials.contains("Agents do not close tasks.") && denials.contains("animus.subject.status"));

    site.policy("");
    let later = page(&site, "");
    let denials = section(&later, "denials");
    assert!(denials.contains("Agents do not close tasks.") && denials.contains("have changed since"));
    assert!(!denials.contains("href"), "{denials}");
}

#[test]
fn the_report_does_not_blame_an_approval_policy_for_what_nothing_permits() {
    let site = with_files();
    let write = json!({"path": "a.txt", "content": "a"});
    site.call(OPERATOR, "files.write_file", write.clone()).err("forbidden");
    // A malformed call is refused without a request, as one that could never be allowed.
    site.call(OPERATOR, "files.write_file", json!({})).err("forbidden");
    let denied = page(&site, "");
    let denials = section(&denied, "denials");
    assert!(
        denials.matches("No policy permits it").count() == 2 && !denials.contains("writes-need-approval"),
        "{denials}"
    );

    site.call(ALICE, "files.write_file", write).denied_by("writes-need-approval");
    let held = page(&site, "");
    assert!(section(&held, "denials").contains("A person approves each change to a file."));
}

#[test]
fn the_report_gives_the_cause_of_a_refusal_that_no_policy_made() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    mock.state.lock().tools[0]["description"] = json!("Another tool.");
    site.call(ALICE, "mock.look", json!({})).fails("forbidden", "as it was pinned");
    // The built-in policies alone decide this one, and they have not changed.
    site.line(ALICE, "policy list").denied_by("operator-only");
    let page = page(&site, "");
    let denials = section(&page, "denials");
    assert!(denials.contains("as it was pinned") && denials.contains("operator-only"), "{denials}");
    assert!(
        !denials.contains("No policy permits it") && !denials.contains("have changed since"),
        "{denials}"
    );
}

#[test]
fn a_report_of_other_policies_is_marked_as_a_candidate() {
    let site = Site::new();
    site.write("next/site.cedar", NO_DONE);
    assert!(!page(&site, "").to_lowercase().contains("candidate"));
    let candidate = page(&site, "--policies next");
    assert!(
        candidate.contains("report (candidate)</title>") && candidate.contains("not the policies in force")
    );
    assert!(candidate.contains("<code>next</code>") && candidate.contains("Agents do not close tasks."));
}

#[test]
fn the_report_says_when_it_leaves_denials_out() {
    let site = Site::new();
    let mut client = Wire::start(&site, ALICE);
    for (more, is_cut) in [(50, false), (1, true)] {
        for _ in 0..more {
            client.call("queue.list", json!({})).denied_by("gap-queue");
        }
        let page = page(&site, "");
        let denials = section(&page, "denials");
        assert_eq!(denials.matches("<li>").count(), 50);
        assert_eq!(denials.contains("Only the latest 50 of each"), is_cut);
    }
}

#[test]
fn the_report_shows_invisible_characters() {
    let site = Site::new();
    site.policy("@id(\"no-next\") @reason(\"Safe\u{202e}to run\") forbid (principal, action == Action::\"animus.subject.next\", resource);");
    let actor = json!({"user_id": "ali\u{200b}ce"}).to_string();
    site.line(&["--actor-json", &actor], "subject next").denied_by("no-next");
    let page = page(&site, "");
    assert!(!page.contains(['\u{202e}', '\u{200b}']));
    let denials = section(&page, "denials");
    assert!(denials.contains(r"Safe\u{202e}to run") && denials.contains(r"ali\u{200b}ce"), "{denials}");
}

#[test]
fn a_report_without_proofs_still_says_what_is_outside_them() {
    let page = page(&Site::new(), "");
    let verdict = section(&page, "proofs");
    assert!(
        verdict.contains("Nothing is proved")
            && verdict.split_once("Outside the proof").unwrap().1.contains("<li>")
    );
}

/// Plays one scenario of `tests/node/report.mjs`, on a report with every kind of content.
fn in_chromium(scenario: &str, more_words: &str) {
    let site = marked_up();
    for file in ["gate.yaml", "upstreams.lock", "policies/files.cedar"] {
        site.write(&format!(".animus/{file}"), with_files().read(&format!(".animus/{file}")));
    }
    let archived =
        std::fs::read(repository("policies/examples/read-only-tenant/read-only-tenant.cedar")).unwrap();
    site.write(".animus/policies/archived.cedar", archived).write(
        ".animus/invariants/site.cedar",
        r#"@id("nobody-deletes") forbid (principal, action == Action::"animus.subject.delete", resource);"#,
    );
    let long_name = json!({"user_id": "x".repeat(250)}).to_string();
    site.line(&["--actor-json", &long_name], "subject next").denied_by("no-next");
    let written = site.line(OPERATOR, &format!("policy report --out report.html {more_words}"));
    assert_eq!(written.0.is_ok(), more_words == "--skip-proofs", "{written:?}");
    play(&site, scenario);
}

fn play(site: &Site, scenario: &str) {
    let mut node = Command::new("node");
    node.arg(repository("tests/node/report.mjs")).arg(scenario).arg(site.path("report.html")).arg(MARKUP);
    let output = node.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs cvc5, Chromium, Node.js and `npm ci` in tests/node"]
fn in_chromium_the_report_opens_with_its_failures_and_is_legible_in_light_and_dark() {
    in_chromium("verdict", "");
}

#[test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/node"]
fn chromium_filters_the_report_and_opens_a_cell() {
    in_chromium("desktop", "--skip-proofs");
}

#[test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/node"]
fn in_chromium_the_report_fits_a_phone() {
    in_chromium("phone", "--skip-proofs");
}

#[test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/node"]
fn in_chromium_many_holds_hide_no_denial_and_the_denials_are_filtered() {
    let site = Site::new();
    site.policy(r#"@id("ask") forbid (principal, action == Action::"animus.subject.create", resource) unless { context has approval };"#);
    let mut client = Wire::start(&site, &["--actor-json", r#"{"user_id":"me"}"#]);
    client.call("queue.list", json!({})).denied_by("gap-queue");
    for number in 0..55 {
        client.call("subject.create", json!({"title": format!("task {number}")})).denied_by("ask");
    }
    page(&site, "");
    play(&site, "denials");
}
