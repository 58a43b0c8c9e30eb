//! `policy matrix`.

use serde_json::json;

use super::{NO_DONE, find};
use crate::support::*;

#[test]
fn the_committed_matrix_is_current() {
    let matrix = Site::new().text(OPERATOR, &["policy", "matrix", "--format", "markdown"]);
    expect_test::expect_file![repository("docs/reference/matrix.md")].assert_eq(&matrix);
}

#[test]
fn the_matrix_gives_each_callers_answer_and_marks_those_that_depend_on_more() {
    let site = Site::new();
    site.policy(&format!(
        r#"{NO_DONE} @id("frozen") forbid (principal in Tenant::"old", action in Action::"write", resource);
        @id("ask") forbid (principal, action == Action::"animus.subject.update", resource)
        when {{ context.via.unattended }} unless {{ context has approval }};
        @id("urgent") forbid (principal, action == Action::"animus.subject.delete", resource)
        when {{ resource has priority && resource.priority == Priority::"p0" }};"#
    ));
    let row = |flags: &[&str], action: &str| {
        let table = site.text(OPERATOR, &[&["policy", "matrix"], flags].concat());
        let row = table.lines().find_map(|line| line.strip_prefix(&format!("animus.{action} "))).unwrap();
        row.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(row(&[], "subject.status"), "allow not-found not-found not-found allow* allow* allow");
    assert_eq!(
        row(&[], "subject.update"),
        "allow not-found not-found not-found allow* needs-approval* allow"
    );
    assert_eq!(row(&[], "subject.delete"), "allow* not-found not-found not-found deny* deny* allow*");
    assert_eq!(row(&[], "subject.list"), "allow deny deny n/a allow allow allow");
    assert_eq!(
        row(&["--as", "old/ada"], "subject.status"),
        "deny not-found not-found not-found deny deny allow"
    );
    let rows = site.line(OPERATOR, "policy matrix").ok()["rows"].take();
    let mut configured = each(&catalog().into(), "name");
    configured.retain(|name| name != "animus.audit.tenant" && !name.starts_with("animus.rule."));
    assert_eq!(each(&rows, "action"), configured);
    let cell = find(&find(&rows, "action", "animus.subject.status")["cells"], "caller", "agent");
    assert_eq!(cell["depends_on"], json!(["no-done"]));
    let further =
        |action| find(&find(&rows, "action", action)["cells"], "caller", "same tenant")["further"].clone();
    assert_eq!(
        ["animus.subject.status", "animus.subject.get"].map(further),
        [json!("animus.subject.get"), json!(null)]
    );
}

#[test]
fn a_formula_stays_text_in_the_csv_and_markup_in_markdown() {
    let site = Site::new();
    site.policy(r#"@id("=1+1|<b>") @reason(" @SUM(A1,\"x\")") forbid (principal, action == Action::"animus.subject.next", resource);"#);
    let text = site.text(OPERATOR, &["policy", "matrix", "--format", "csv"]);
    let rows: Vec<_> = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    let row = rows.iter().find(|row| &row[0] == "animus.subject.next").unwrap();
    assert_eq!([&row[3], &row[4]], ["'=1+1|<b>", "' @SUM(A1,\"x\")"]);
    assert!(
        site.text(OPERATOR, &["policy", "matrix", "--format", "markdown"])
            .contains(r"| =1+1\|\<b\>, owner-only |")
    );
}
