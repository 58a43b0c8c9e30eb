//! What `policy validate` says of policies that cannot do what was meant.

use serde_json::{Value, json};

use super::files::validate;
use super::report;
use crate::support::*;

const HTTP: &str = "http: {issuer: 'https://login.example.com', jwks: keys.json";

fn on(action: &str, condition: &str) -> String {
    format!(r#"forbid (principal, action == Action::"animus.{action}", resource) when {{ {condition} }};"#)
}

fn on_status(condition: &str) -> String {
    on("subject.status", condition)
}

fn on_files(condition: &str) -> String {
    format!(
        r#"forbid (principal, action in Action::"files", resource) when {{ context has path && {condition} }};"#
    )
}

fn anywhere(clauses: &str) -> String {
    format!("forbid (principal, action, resource) {clauses};")
}

fn with_files() -> Site {
    let site = Site::new();
    for file in [".animus/gate.yaml", ".animus/upstreams.lock"] {
        site.write(file, std::fs::read(repository("examples/filesystem").join(file)).unwrap());
    }
    site
}

/// Gives each policy a file, validates them together, and checks that each draws exactly one remark,
/// which holds its text. An empty text stands for no remark.
#[track_caller]
fn check(site: &Site, severity: &str, rows: &[(String, &str)]) {
    for (number, (policy, _)) in rows.iter().enumerate() {
        site.write(&format!(".animus/policies/{number}.cedar"), format!("@id(\"p{number}\")\n{policy}"));
    }
    let found = validate(site, &[]).0.unwrap_or_else(|mut error| error["details"].take());
    assert!(severity == "errors" || found["errors"] == json!([]), "{found:#}");
    let mut wrong = Vec::new();
    for (number, (policy, expected)) in rows.iter().enumerate() {
        let is_own = |remark: &&Value| remark["file"] == format!(".animus/policies/{number}.cedar");
        let said = |remark: &Value| {
            format!(
                "{} ({})",
                remark["message"].as_str().unwrap(),
                remark["help"].as_str().unwrap_or_default()
            )
        };
        let said: Vec<_> = found[severity].as_array().unwrap().iter().filter(is_own).map(said).collect();
        if said.len() != usize::from(!expected.is_empty()) || !said.iter().all(|said| said.contains(expected))
        {
            wrong.push(format!("{policy}\n  expected: {expected}\n  got: {}", said.join("\n       ")));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_spelling_that_can_match_nothing_draws_a_warning_with_the_right_one() {
    let scoped = |scope: &str| format!("forbid ({scope});");
    check(
        &with_files(),
        "warnings",
        &[
            (
                scoped(r#"principal == Account::"mallory", action, resource"#),
                r#"`Account::"TENANT/mallory"`"#,
            ),
            (on_status(r#"principal == Account::"acme/a/b""#), r#"`Account::"acme/a%2Fb"`"#),
            (on_status(r#"principal == Account::"acme/*""#), r#"`principal in Tenant::"acme"`"#),
            (on_status(r#"principal == Account::"operator""#), "`principal is Operator`"),
            (on_status(r#"principal == Operator::"root""#), r#"`Operator::"operator"`"#),
            (
                on_status(r#"resource == Subject::"acme/bob/TASK-002""#),
                r#"Subject::"acme/bob/task:TASK-002""#,
            ),
            (on_status(r#"resource == Subject::"TASK-002""#), r#"Subject::"TENANT/USER/task:TASK-002""#),
            (on_status(r#"context.input.id == "TASK-002""#), r#"write "task:TASK-002""#),
            (on_status(r#""task:task-2" != context.input["id"]"#), r#"write "task:TASK-002""#),
            (
                on_status(r#"["task:TASK-001", "BUG-007"].contains(context.input.id)"#),
                r#"write "bug:BUG-007""#,
            ),
            (on_status(r#"context.input.id like "TASK-*""#), r#"write "*:TASK-*""#),
            (
                on(
                    "workflow.run",
                    r#"context.input has subject_id && context.input.subject_id == "TASK-002""#,
                ),
                r#"write "task:TASK-002""#,
            ),
            (on_status(r#"resource.kind == "Task""#), r#"write "task""#),
            (on_status(r#"context.input.kind like "Req*""#), r#"write "req*""#),
            (on_status(r#"resource.labels.containsAny(["a", " b"])"#), r#"write "b""#),
            (on_status(r#"context.via.agents.contains("schedule:nightly")"#), "grant_scope"),
            (on("grant.create", r#"resource.tool == "subject.delete""#), "`animus.subject.delete`"),
            (on_files(r#"context.path.relative like "/secrets/*""#), r#"write "secrets/*""#),
            (on_files(r#"context.path.segments.contains(".git/")"#), r#"write ".git""#),
            (on_files(r#"context.path.name == "app/.env""#), "`context.path.relative`"),
            (
                scoped(r#"principal, action == Action::"subject", resource"#),
                r#"`action in Action::"subject"`"#,
            ),
            (scoped(r#"principal == Tenant::"acme", action, resource"#), r#"`principal in Tenant::"acme"`"#),
            (
                scoped(r#"principal, action, resource in Tenant::"acme""#),
                r#"resource.owner in Tenant::"acme""#,
            ),
            (on_status("context has agent"), "`context.via.agent`"),
            (on_status("!(resource has title)"), "`context.input.title`"),
            (on_status(r#"resource.status == WorkflowStatus::"cancelled""#), "can match nothing"),
        ],
    );
}

#[test]
fn a_policy_that_does_other_than_it_reads_draws_a_warning() {
    let claim = r#"{ context.claims.contains("admin") }"#;
    check(
        &with_files(),
        "warnings",
        &[
            (
                format!(
                    r#"permit (principal, action == Action::"animus.subject.delete", resource) when {claim};"#
                ),
                "this permit adds nothing; to restrict, forbid",
            ),
            (r#"permit (principal, action in Action::"subject", resource);"#.to_owned(), "adds nothing"),
            (r#"permit (principal is Account, action in Action::"files", resource);"#.to_owned(), ""),
            (
                format!(
                    r#"permit (principal is Account, action == Action::"files.write_file", resource) when {claim};"#
                ),
                "already permitted by `p2`",
            ),
            (anywhere(&format!("unless {claim}")), "nobody can run `animus.account."),
            (anywhere(r#"unless { principal in Tenant::"acme" }"#), "`principal is Account`"),
            (on("policy.apply", "true"), "site policies have no say in `animus.policy.apply`"),
            (format!("@mode(\"shadow\") {}", on_status("true")), "`@mode` has no effect"),
            (format!("@raeson(\"x\") {}", on_status("true")), "did you mean `reason`"),
        ],
    );
    check(
        &Site::new(),
        "warnings",
        &[
            (on("subject.get", "!(context has approval)"), "hides records instead of holding"),
            (anywhere("when { context.via.model } unless { context has approval }"), "`animus.workflow.get`"),
        ],
    );
}

#[test]
fn the_mend_for_an_approval_on_a_read_action_holds_the_call() {
    let site = Site::new();
    site.task(ALICE, "t");
    site.policy(&on("subject.get", "!(context has approval)"));
    site.line(ALICE, "subject get TASK-001").err("not_found");
    site.policy(&on("subject.get", "!(context has approval)").replace(';', " when { context.direct };"));
    assert!(
        site.line(ALICE, "subject get TASK-001").err("forbidden")["details"]["interaction_id"].is_string()
    );
}

#[test]
fn a_test_for_a_chain_draws_a_warning_only_where_http_callers_have_none() {
    let rows = |warning| {
        let old = [
            "context.via.hops > 0",
            "1 <= context.via.hops",
            "!(context.via.hops == 0)",
            "context.via has agent",
            "!context.via.agents.isEmpty()",
        ];
        let sound = [
            "context.via.model",
            "context.via.hops > 2",
            r#"context.via has agent && context.via.agent == "writer""#,
            r#"context.via.hops > 0 || context.via.surface == Surface::"http""#,
        ];
        let old = old.into_iter().map(|condition| (on_status(condition), warning));
        old.chain(sound.map(|condition| (on_status(condition), ""))).collect::<Vec<_>>()
    };
    let site = Site::new();
    check(&site, "warnings", &rows(""));
    check(site.write(".animus/gate.yaml", format!("{HTTP}}}")), "warnings", &rows("`context.via.model`"));
    check(
        site.write(".animus/gate.yaml", format!("{HTTP}, identity: {{chain: act}}}}")),
        "warnings",
        &rows(""),
    );
}

#[test]
fn sound_policies_draw_no_warning() {
    let sound = [
        on_status(r#"principal in [Account::"acme/bob", Account::"/bob", Account::"a%2Fb/50%25"]"#),
        on_status(r#"context has approval && context.approval.by == Account::"operator""#),
        on_status(r#"resource == Subject::"acme/bob/task:TASK-002" || resource == Subject::"task:TASK-1000""#),
        on_status(r#"context.input.id like "*TASK-002" || context.input.id like "task:*""#),
        on_status(r#"resource.kind == "task" && resource.labels.contains("Secret")"#),
        on_status(r#"resource has owner && resource.owner in Tenant::"acme""#),
        on("agent.get", r#"context.input.id == "Writer-1""#),
        on("grant.create", r#"resource.tool == "files.write_file" || resource.tool like "files.*""#),
        on("audit.prune", "true"),
        on("subject.get", "context.direct && !(context has approval)"),
        on("subject.get", "context has approval && context.approval.standing"),
        on_files(r#"(context.path.relative like "secrets/*" || context.path.name like "*.pem")"#),
        anywhere(r#"when { action in Action::"write" && context.via.model } unless { context has approval }"#),
        anywhere(r#"unless { action in Action::"read" || context has approval }"#),
        anywhere(r#"unless { principal is Operator || context.claims.contains("staff") }"#),
        anywhere(r#"when { context.claims.contains("suspended") }"#),
        r#"forbid (principal is Account, action, resource) unless { context.claims.contains("staff") };"#.to_owned(),
        r#"permit (principal in Tenant::"acme", action in Action::"read", resource);"#.to_owned(),
        r#"permit (principal, action == Action::"files.write_file", resource) when { context has approval };"#
            .to_owned(),
    ];
    check(&with_files(), "warnings", &sound.map(|policy| (policy, "")));

    let example = repository("examples/filesystem/.animus/policies");
    validate(&with_files(), &["--strict", "--policies", example.to_str().unwrap()]).ok();
    let site = Site::new();
    site.write(".animus/gate.yaml", format!("{HTTP}}}"));
    for example in super::examples() {
        validate(&site, &["--strict", "--policies", &example]).ok();
    }
}

#[test]
fn one_mistake_is_one_error_with_its_mend() {
    let when = |condition: &str| anywhere(&format!("when {{ {condition} }}"));
    let action = |name: &str| format!(r#"forbid (principal, action == Action::"{name}", resource)"#);
    check(
        &with_files(),
        "errors",
        &[
            (when(r#"context.via.agent == "writer""#), "`context.via has agent && …`"),
            (
                when("context.approval.standing && context.approval.by == principal"),
                "`context has approval && …`",
            ),
            (when("resource.owner == principal"), "`resource has owner && …`"),
            (when(r#"context.input.title == "x""#), "`context.input has title && …`"),
            (when(r#"resource.labels.contains("x")"#), "`resource is Subject`"),
            (when(r#"principal.user_id == "x""#), "`principal is Account`"),
            (when(r#"[Account::"acme/bob"].contains(principal)"#), "`principal is Account`"),
            (when(r#"context.input.titel == "a" || context.input.titel == "b""#), "did you mean `title`"),
            (when(r#"context["via"]["agent"] == "a""#), r#"`context["via"] has "agent" && …`"#),
            (when("context.via.modle"), "did you mean `context.via.model`"),
            (when("context.hops > 0"), "did you mean `context.via.hops`"),
            (when(r#"principal.claims.contains("x")"#), "did you mean `context.claims`"),
            (on_status("resource.kind == “task”"), "curly quote"),
            (on_status("resource.kind ==\u{200b} \"task\""), "U+200B"),
            (format!("# Ours\n{}", on_status("true")), "starts with `//`"),
            (on_status("true and false"), "write `&&`"),
            (on_status("true").replace(';', ""), "end the policy with `;`"),
            (format!("{}\n@id(\"b\") {}", on_status("true").replace(';', ""), on_status("true")), "with `;`"),
            (format!("{}\n{}", on_status("true").replace(';', ""), on_status("true")), "with `;`"),
            (
                format!(r#"{} when {{ context.input.id == "x" }};"#, action("subject.delete")),
                r#"did you mean `Action::"animus.subject.delete"`?"#,
            ),
            (action("animus_subject_batch_create") + ";", r#"`Action::"animus.subject.batch-create"`"#),
            (action("write_file") + ";", r#"`Action::"files.write_file"`"#),
            (action("animus.subject.*") + ";", r#"`action in Action::"subject"`"#),
            (
                on_status(r#"resource.status == "done""#),
                r#"write `resource.status == SubjectStatus::"done"`"#,
            ),
            (on_status(r#"context.input.status != "In_Progress""#), r#"SubjectStatus::"in-progress""#),
            (on_status(r#"["p0", "p1"].contains(context.via.origin)"#), r#"one of "chat""#),
            (on_status(r#"status == "done""#), "did you mean `resource.status`"),
            (
                on_status(r#"resource.status == SubjectStatus::"Done""#),
                r#"did you mean `SubjectStatus::"done"`"#,
            ),
            (on_status(r#"principal == "acme/bob""#), r#"write `principal == Account::"acme/bob"`"#),
            (on_status(r#"context.via.model == "true""#), "write `context.via.model == true`"),
            (on_status(r#"principal == User::"bob""#), r#"`Account::"tenant/user"`"#),
            (on_status(r#""secret" in resource.labels"#), "`contains`"),
        ],
    );
}

#[test]
fn two_mistakes_in_one_policy_are_two_errors() {
    let site = Site::new();
    site.policy(&anywhere(r#"when { context.via.agent == "a" } unless { context.approval.standing }"#));
    let errors = report(validate(&site, &[]), "invalid_input")["errors"].take();
    assert_eq!(errors.as_array().unwrap().len(), 2, "{errors:#}");
}

#[test]
#[ignore = "needs cvc5"]
fn prove_warns_of_policies_and_invariants_that_can_match_nothing() {
    let site = Site::new();
    let rule = r#"@id("out") forbid (principal == Account::"mallory", action == Action::"animus.subject.list", resource);"#;
    site.policy(rule).write(".animus/invariants/ours.cedar", rule);
    let proofs = site.line(OPERATOR, "policy prove").0.unwrap_or_else(|mut error| error["details"].take());
    assert_eq!(
        each(&proofs["warnings"], "file"),
        [".animus/policies/site.cedar", ".animus/invariants/ours.cedar"]
    );
    let shown = site.command(OPERATOR, &["policy", "prove"]).output().unwrap().stdout;
    assert!(String::from_utf8(shown).unwrap().contains(r#"Account::"TENANT/mallory""#));
}
