//! `validate`, `list`, `schema` and `apply`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use cedar_policy::{ValidationMode, Validator};
use serde_json::{Value, json};

use super::{NO_DONE, find, report};
use crate::support::*;

/// Validates without a solver, so that the result is the same on every machine.
pub fn validate(site: &Site, flags: &[&str]) -> Outcome {
    let mut command = site.command(OPERATOR, &["policy", "validate", "--json"]);
    Outcome::of(command.args(flags).env("CVC5", site.path("no-solver")).output().unwrap())
}

#[test]
fn validate_underlines_a_misspelt_name_and_suggests_the_right_one() {
    let site = Site::new();
    for (condition, wrong, right) in [
        (
            r#"action == Action::"animus.subject.craete""#,
            r#"Action::"animus.subject.craete""#,
            "animus.subject.create",
        ),
        ("resource.lables == [principal.user_id]", "resource.lables", "labels"),
        (r#"context.input has prioirty"#, "prioirty", "priority"),
    ] {
        let scope = r#"forbid (principal, action == Action::"animus.subject.create", resource)"#;
        site.policy(&format!("\u{feff}// é\r\n@id(\"a\") {scope}\r\nwhen {{ {condition} }};\r\n"));
        let error = report(validate(&site, &[]), "invalid_input")["errors"][0].take();
        assert_eq!((&error["file"], &error["line"]), (&json!(".animus/policies/site.cedar"), &json!(3)));
        let rendered = error["rendered"].as_str().unwrap();
        let lines: Vec<_> = rendered.lines().skip_while(|line| !line.contains(condition)).collect();
        let underlined = lines[0].chars().zip(lines[1].chars()).filter(|(_, mark)| *mark == '─');
        assert_eq!(underlined.map(|(letter, _)| letter).collect::<String>(), wrong, "{rendered}");
        assert!(rendered.contains("did you mean") && rendered.contains(right), "{rendered}");
    }
}

#[test]
fn validate_warns_of_policies_that_do_not_do_what_they_seem_to() {
    let site = Site::new();
    for (policy, warning) in [
        ("forbid (principal, action, resource) when { context.via.hops > 3 };", "has no @id"),
        (
            r#"@id("a") permit (principal is Account, action in Action::"gap-queue", resource);"#,
            "no permit can lift `gap-queue`",
        ),
        (
            r#"@id("a") permit (principal in Tenant::"acme", action == Action::"animus.audit.list", resource) when { context.claims.contains("admin") };"#,
            "`operator-only`",
        ),
        (
            r#"@id("a") forbid (principal, action, resource) unless { context has aproval };"#,
            "did you mean `approval`",
        ),
        (
            r#"@id("a") forbid (principal, action, resource) when { Account::"acme/bob".user_id == "bob" };"#,
            "need not hold",
        ),
    ] {
        site.policy(policy);
        let warnings = validate(&site, &[]).ok()["warnings"].take();
        assert!(
            warnings[0]["rendered"].as_str().is_some_and(|text| text.contains(warning)),
            "{policy}: {warnings}"
        );
        validate(&site, &["--strict"]).fails("conflict", "warnings");
    }
    site.policy(&format!("@id(\"all\") {PERMIT_ALL} {NO_DONE}"));
    assert_eq!(validate(&site, &["--strict"]).ok()["policies"], 2);
}

#[test]
fn a_candidate_is_used_in_place_of_the_sites_policies_even_while_those_are_broken() {
    let site = Site::new();
    site.policy("permit (").write("next/a.cedar", format!("\n{NO_DONE}"));
    site.line(OPERATOR, "policy list").fails("unavailable", "site.cedar:1");
    let listed = site.line(OPERATOR, "policy list --policies next").ok()["policies"].take();
    let own = find(&listed, "id", "no-done");
    assert_eq!(
        (&own["source"], &own["reason"]),
        (&json!("next/a.cedar:2"), &json!("Agents do not close tasks."))
    );
    assert_eq!(find(&listed, "id", "owner-only")["builtin"], true);
    let schema = std::fs::read_to_string(repository("schema/animus.cedarschema")).unwrap();
    assert_eq!(site.text(OPERATOR, &["policy", "schema"]), schema);
    for command in ["validate", "list", "test", "matrix", "prove", "apply"] {
        site.line(OPERATOR, &format!("policy {command} --policies nxet"))
            .fails("invalid_input", "`nxet` is not a folder");
    }
}

#[test]
fn apply_installs_only_a_valid_set_that_passes_its_tests_and_can_be_undone() {
    let site = Site::new();
    let close = || site.line(ALICE, "subject create --title t --status done --hop a");
    let expect = |answer| {
        let actors = "actors: {bot: {user_id: a, hops: [b]}}\nrecords: {t: {type: subject, owner: bot}}";
        let case = format!(
            "{{name: n, tools: [animus.subject.status], record: t, args: {{status: done}}, expect: {{bot: {answer}}}}}"
        );
        site.write("next/rules.yaml", format!("{actors}\ncases: [{case}]"));
    };
    expect("deny");
    site.line(OPERATOR, "policy apply next").fails("invalid_input", "holds no .cedar file");
    site.write("next/team/a.cedar", NO_DONE).write("next/b.cedar", "forbid (");
    site.line(OPERATOR, "policy apply next").fails("invalid_input", "nothing was applied");
    site.write("next/b.cedar", "");
    expect("allow");
    assert_eq!(report(site.line(OPERATOR, "policy apply next"), "conflict")["applied"], false);
    close().ok();

    expect("deny");
    assert_eq!(site.line(OPERATOR, "policy apply next").ok()["previous"], Value::Null);
    close().denied_by("no-done");
    assert_eq!(site.line(OPERATOR, "policy test").ok()["checks"], 1);

    site.write("empty/none.cedar", "");
    let previous = site.line(OPERATOR, "policy apply empty").ok()["previous"].take();
    close().ok();
    site.run(OPERATOR, &["policy", "apply", previous.as_str().unwrap()]).ok();
    close().denied_by("no-done");
    let mut left: Vec<_> =
        std::fs::read_dir(site.path(".animus")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["policies", "policies.previous", "state"]);
}

#[test]
fn a_running_gateway_never_sees_part_of_an_applied_set() {
    let site = Site::new();
    let forbid = |id: String| {
        format!(r#"@id("{id}") forbid (principal, action == Action::"animus.subject.list", resource);"#)
    };
    for (set, file) in ["a", "b"].into_iter().flat_map(|set| (0..12).map(move |file| (set, file))) {
        site.write(&format!("{set}/{file}.cedar"), forbid(format!("{set}{file}")));
    }
    site.line(OPERATOR, "policy apply a").ok();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let cited =
                    each(&site.line(ALICE, "subject list").err("forbidden")["details"]["policies"], "id");
                assert!(cited.len() == 12 && cited.iter().all(|id| id[..1] == cited[0][..1]), "{cited:?}");
            }
        });
        let applied: Vec<_> = ["b", "a"]
            .iter()
            .cycle()
            .take(8)
            .map(|set| site.run(OPERATOR, &["policy", "apply", set]))
            .collect();
        done.store(true, Ordering::Relaxed);
        reader.join().unwrap();
        applied.into_iter().for_each(|outcome| drop(outcome.ok()));
    });
}

fn shipped_policies() -> Vec<PathBuf> {
    let files =
        walkdir::WalkDir::new(repository("policies")).into_iter().map(|entry| entry.unwrap().into_path());
    let files: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "cedar")).collect();
    assert!(files.len() >= 15);
    files
}

/// No action of a default site is on a tenant, so there the guardrail for tenants is called impossible.
fn with_every_kind_of_resource() -> Site {
    let site = Site::new();
    site.write(".animus/gate.yaml", "audit: {tenant_wide: true}\nupstreams: {a: {command: a, shared: true, serve: [resources], records: {A: {in: {}}}}}");
    site.write("wider.cedarschema", site.text(OPERATOR, &["policy", "schema"]));
    site
}

#[test]
#[ignore = "needs tests/python/requirements.txt"]
fn cedars_python_binding_validates_the_policies_against_the_schema() {
    let site = with_every_kind_of_resource();
    let validate = |files: Vec<PathBuf>| {
        let mut python = Command::new("python3");
        python.arg(repository("tests/python/validate_policies.py"));
        python.arg(site.path("wider.cedarschema")).args(files).output().unwrap()
    };
    let output = validate(shipped_policies());
    assert!(output.status.success(), "{output:?}");
    site.write("bad.cedar", NO_DONE.replace("\"done\"", "\"dnoe\""));
    let output = validate(vec![site.path("bad.cedar")]);
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stdout).contains("dnoe"),
        "{output:?}"
    );
}

/// The Python binding does not report warnings.
#[test]
fn cedars_own_validator_has_no_error_or_warning_for_the_policies() {
    let schemas = [
        include_str!("../../../schema/animus.cedarschema"),
        &with_every_kind_of_resource().read("wider.cedarschema"),
    ]
    .map(|schema| Validator::new(schema.parse().unwrap()));
    let passes = |text: &str| {
        let [shipped, wider] =
            schemas.each_ref().map(|it| it.validate(&text.parse().unwrap(), ValidationMode::Strict));
        (shipped.validation_passed() || text.contains("animus.undeclared-result"))
            && wider.validation_passed_without_warnings()
    };
    for file in shipped_policies() {
        assert!(passes(&std::fs::read_to_string(&file).unwrap()), "{file:?}");
    }
    assert!(!passes("permit(principal, action, resource) when { false };"));
}
