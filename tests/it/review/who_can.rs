//! `policy who-can`.

use std::collections::BTreeSet;

use cedar_policy::{Context, Entities, EvalResult, Request, eval_expression};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::NO_DONE;
use crate::isolation::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![Case::new("policy.who-can", |_, _| json!({"action": "animus.subject.delete"}))]
}

/// What the command prints, with single spaces and no line breaks.
fn said(site: &Site, words: &str) -> String {
    let words: Vec<_> = ["policy", "who-can"].into_iter().chain(words.split(' ')).collect();
    site.text(OPERATOR, &words).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(site: &Site, words: &str, expected: &str) {
    let text = said(site, words);
    assert!(text.contains(expected), "expected: {expected}\nin: {text}");
}

fn example_site(name: &str) -> Site {
    let site = Site::new();
    site.policy(
        &std::fs::read_to_string(repository(&format!("policies/examples/{name}/{name}.cedar"))).unwrap(),
    );
    site
}

#[test]
fn who_can_says_that_an_agent_deletes_on_the_command_line_and_not_over_mcp() {
    let site = Site::new();
    assert_eq!(
        said(&site, "animus.subject.delete"),
        "animus.subject.delete can be allowed in 2 ways. \
         1. A user, on the command line A user's agent, on the command line \
         permitted by actor-bound-tools if the subject belongs to the caller [owner-only] \
         2. The operator, on any surface The operator's agent, on any surface \
         permitted by operator-tools if the subject has no owner \
         Never: A user, over MCP with --management, over MCP or over HTTP A user's agent, over MCP or over HTTP \
         denied by portal-only"
    );
    let (agent, id) = (with(ALICE, &["--hop", "writer"]), site.task(ALICE, "t"));
    Wire::start(&site, &agent)
        .call("subject.delete", json!({"id": id, "yes": true}))
        .denied_by("portal-only");
    site.line(OPERATOR, &format!("subject delete {id} --yes")).err("not_found");
    site.line(&agent, &format!("subject delete {id} --yes")).ok();
}

#[test]
fn who_can_gives_the_conditions_of_a_further_action() {
    let site = Site::new();
    site.policy(NO_DONE);
    let cited = "[no-done, on animus.subject.status]";
    assert_says(
        &site,
        "animus.subject.update",
        &format!("and the argument `status` is not \"done\" {cited}"),
    );
    assert_says(&site, "animus.subject.create", &format!("is not \"done\" {cited}"));
    assert_says(
        &site,
        "animus.subject.batch-update",
        &format!("`status` of each item is not \"done\" {cited}"),
    );
    let (agent, id) = (with(ALICE, &["--hop", "writer"]), site.task(ALICE, "t"));
    let batch =
        |status| site.call(&agent, "subject.batch-update", json!({"items": [{"id": id, "status": status}]}));
    assert!(batch("blocked").0.is_ok_and(|report| report["summary"]["succeeded"] == 1));
    assert!(format!("{:?}", batch("done")).contains("no-done"));
}

#[test]
fn who_can_never_offers_an_action_whose_further_action_is_always_denied() {
    let site = Site::with_workflows();
    site.policy(r#"@id("no-runs") forbid (principal, action == Action::"animus.workflow.run", resource) when { context.via.hops > 0 };"#);
    for action in ["execute", "run-multiple"] {
        assert_says(
            &site,
            &format!("animus.workflow.{action}"),
            "Never: A user's agent, on any surface The operator's agent, on any surface denied by no-runs, on animus.workflow.run",
        );
    }
    site.call(&with(ALICE, &["--hop", "writer"]), "workflow.execute", json!({"title": "t"}))
        .denied_by("no-runs");
}

#[test]
fn who_can_says_that_a_hidden_subject_closes_what_is_about_it() {
    let site = example_site("hidden-labels");
    let unlabelled = "include none of \"hr\", \"secret\"";
    assert_says(
        &site,
        "animus.subject.status",
        &format!("the subject's labels {unlabelled} [hidden-labels, on"),
    );
    assert_says(
        &site,
        "animus.workflow.cancel",
        &format!("the workflow has no subject, or the labels of the workflow's subject {unlabelled}"),
    );
    assert_says(&site, "animus.workflow.run", &format!("named by the argument `subject_id` {unlabelled}"));
}

#[test]
fn who_can_keeps_the_way_of_a_call_that_is_spared_a_further_request() {
    let site = Site::new();
    site.policy(
        r#"@id("no-workflows") forbid (principal, action == Action::"animus.workflow.get", resource);"#,
    );
    assert_says(
        &site,
        "animus.agent.ask",
        "the argument `workflow_id` is not given, or the caller is a workflow's phase [no-workflows, on",
    );
}

#[test]
fn who_can_quotes_as_cedar_what_it_has_no_words_for() {
    let site = Site::new();
    site.policy(
        r#"@id("odd") forbid (principal, action == Action::"animus.subject.status", resource)
           when { context.via.hops * 2 == 4 };
           @id("tags") forbid (principal, action == Action::"animus.subject.update", resource)
           when { {its: resource.kind}.its == "bug" };"#,
    );
    assert_says(&site, "animus.subject.status", "`context.via.hops * 2` is not 4");
    assert_says(&site, "animus.subject.batch-update", r#"`{its: unknown("each item\'s subject").kind}`"#);
}

#[test]
fn who_can_drops_a_policy_about_an_account_of_another_tenant() {
    let site = Site::new();
    site.policy(r#"@id("not-bob") forbid (principal == Account::"globex/bob", action, resource);"#);
    assert_says(&site, "animus.subject.list --tenant globex", "the caller is not \"globex/bob\" [not-bob]");
    assert!(!said(&site, "animus.subject.list --tenant acme").contains("not-bob"));
}

#[test]
fn who_can_answers_for_one_tenant() {
    let site = example_site("read-only-tenant");
    assert_says(
        &site,
        "animus.subject.create",
        "if the caller's tenant is not \"archive\" [read-only-tenant]",
    );
    assert_says(
        &site,
        "animus.subject.create --tenant archive",
        "Never: A user, on any surface A user's agent, on any surface denied by read-only-tenant",
    );
    assert!(!said(&site, "animus.subject.create --tenant acme").contains("read-only-tenant"));
    assert_says(&site, "animus.workflow.cancel --tenant acme", "denied by operator-agent-unowned");
    let archived = ["--actor-json", r#"{"user_id":"ada","tenant_id":"archive"}"#];
    site.call(&archived, "subject.create", json!({"title": "t"})).denied_by("read-only-tenant");
}

#[test]
fn who_can_words_office_hours_and_a_second_persons_approval() {
    let hours = "the time of day (UTC) is at or after 09:00 and the time of day (UTC) is before 17:00";
    assert_says(
        &example_site("office-hours"),
        "animus.subject.create",
        &format!("the call is not unattended, or ({hours})"),
    );
    assert_says(
        &example_site("four-eyes"),
        "animus.workflow.phase.approve",
        "a person has approved the call and the approval is not a standing one and the approver is not the caller [four-eyes]",
    );
}

#[test]
fn who_can_words_an_upstreams_approvals_and_paths() {
    let site = Site::new();
    for file in ["gate.yaml", "upstreams.lock", "policies/files.cedar"] {
        let text = std::fs::read(repository(&format!("examples/filesystem/.animus/{file}"))).unwrap();
        site.write(&format!(".animus/{file}"), text);
    }
    for expected in [
        "permitted by files if a person has approved the call [writes-need-approval]",
        "the path's segments do not include \".env\" and the path's name does not match \".env.*\"",
        "Never: The operator, on any surface The operator's agent, on any surface no policy permits it",
        "once for each of its paths",
    ] {
        assert_says(&site, "files.write_file", expected);
    }
}

#[test]
fn who_can_shows_a_way_that_is_open_only_within_another_call() {
    assert_says(
        &Site::new(),
        "animus.grant.create",
        "A user, over MCP with --management permitted by actor-bound-tools only as a part of animus.interactions.answer",
    );
}

#[test]
fn who_can_leaves_out_a_way_whose_conditions_contradict_each_other() {
    let site = Site::new();
    let forbid = |id, test| {
        format!(
            r#"@id("{id}") forbid (principal, action == Action::"animus.subject.next", resource) when {{ {test} }};"#
        )
    };
    let [night, alpha] = ["context.via.unattended", r#"context.input.kind like "a*""#];
    site.policy(
        &[
            forbid("one", format!("{night} && {alpha}")),
            forbid("two", format!("!{night} && {alpha}")),
            forbid("three", format!("{night} && !({alpha})")),
            forbid("four", format!("!{night} && !({alpha})")),
        ]
        .concat(),
    );
    assert_says(&site, "animus.subject.next", "animus.subject.next is never allowed.");
}

#[test]
fn who_can_answers_for_the_rules_of_an_earlier_time() {
    let site = Site::new();
    let (agent, id) = (with(ALICE, &["--hop", "writer"]), site.task(ALICE, "t"));
    let close = format!("subject status {id} --status done");
    site.policy(NO_DONE).line(&agent, &close).denied_by("no-done");
    site.policy("").line(&agent, &close).ok();
    let times = each(&site.audit("subject.status").into(), "time");
    // The past can be read while today's files are broken.
    site.policy("forbid (");
    let says_no_done =
        |time: &str| said(&site, &format!("animus.subject.status --at {time}")).contains("[no-done]");
    assert_eq!([says_no_done(&times[0]), says_no_done(&times[1])], [true, false]);
    let asked = |more: &str| site.line(OPERATOR, &format!("policy who-can animus.subject.status {more}"));
    asked("--at 2020-01-01").fails("not_found", "the history begins");
    asked("--at 1d --policies .").fails("invalid_input", "not both");
}

#[test]
fn who_can_names_the_action_that_was_meant() {
    Site::new()
        .line(OPERATOR, "policy who-can subject.delete")
        .fails("invalid_input", "`animus.subject.delete`");
}

const ACTIONS: [&str; 5] = ["get", "status", "update", "delete", "create"];
const STATUSES: [&str; 3] = ["ready", "blocked", "done"];
const TESTS: [&str; 22] = [
    "context.via.model",
    "context.via.hops > 1",
    "{depth: context.via.hops}.depth * 2 == 0",
    "context.via.unattended",
    "context.via.management",
    "context.direct",
    "context has approval",
    "principal is Operator",
    r#"principal in Tenant::"acme""#,
    r#"principal == Account::"globex/alice""#,
    r#"(principal is Account && principal.user_id like "al*")"#,
    r#"(resource has owner && resource.owner in [Tenant::"globex", Tenant::"old"])"#,
    r#"context.via.surface in [Surface::"mcp", Surface::"http"]"#,
    r#"(context.via has agent && ["writer", "other"].contains(context.via.agent))"#,
    r#"context.via.agents.contains("planner")"#,
    r#"context.claims.containsAll(["admin"])"#,
    r#"resource.labels.containsAny(["secret", "hr"])"#,
    "resource.labels.isEmpty()",
    r#"resource.status in [SubjectStatus::"ready", SubjectStatus::"blocked"]"#,
    r#"(resource has priority && resource.priority != Priority::"p1")"#,
    r#"context.input.kind == "task""#,
    r#"action in Action::"write""#,
];

/// A few forbids over the subject actions.
fn random_policies() -> impl Strategy<Value = String> {
    let test = select(&TESTS[..]).prop_map(str::to_owned).prop_recursive(2, 4, 2, |test| {
        (0..4, test.clone(), test.clone(), test).prop_map(|(shape, one, two, three)| match shape {
            0 => format!("({one} && {two})"),
            1 => format!("({one} || !({two}))"),
            2 => format!("({one} && !({two}))"),
            _ => format!("(if {one} then {two} else {three})"),
        })
    });
    let ending = select(&["", "", "unless { context has approval }"][..]);
    let forbid = (select(&ACTIONS[..]), any::<bool>(), test, ending).prop_map(|(action, closes, test, ending)| {
        let closing = match action {
            "status" | "create" if closes => r#"when { context.input.status == SubjectStatus::"done" }"#,
            _ => "",
        };
        format!(r#"forbid (principal, action == Action::"animus.subject.{action}", resource) when {{ {test} }} {closing} {ending};"#)
    });
    prop::collection::vec(forbid, 2..5).prop_map(|forbids| forbids.join("\n"))
}

#[derive(Debug, Clone)]
struct Caller {
    tenant: Option<&'static str>,
    admin: bool,
    chain: &'static [&'static str],
    unattended: bool,
    mcp: bool,
    management: bool,
}

fn random_caller() -> impl Strategy<Value = Caller> {
    let chains: &[&[&str]] = &[&[], &[], &["writer"], &["planner", "reader"]];
    (select(&[None, Some("acme"), Some("acme"), Some("globex")][..]), select(chains), any::<[bool; 4]>())
        .prop_map(|(tenant, chain, [admin, unattended, mcp, management])| Caller {
            tenant,
            admin: admin && tenant.is_some(),
            chain,
            unattended,
            mcp,
            management: management && mcp && chain.is_empty(),
        })
}

fn entity(type_name: &str, id: &str) -> Value {
    json!({"__entity": {"type": type_name, "id": id}})
}

impl Caller {
    fn claims(&self) -> Vec<&str> {
        self.admin.then_some("admin").into_iter().collect()
    }

    fn account_flags(&self) -> Vec<String> {
        let actor = |tenant| json!({"user_id": "alice", "tenant_id": tenant, "claims": self.claims()});
        self.tenant.map(|tenant| format!("--actor-json={}", actor(tenant))).into_iter().collect()
    }

    fn call(&self, site: &Site, tool: &str, arguments: Value) -> Outcome {
        let mut flags = self.account_flags();
        flags.extend(self.chain.iter().map(|agent| format!("--hop={agent}")));
        flags.extend(self.unattended.then(|| "--origin=schedule".to_owned()));
        flags.extend(self.management.then(|| "--management".to_owned()));
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();
        if self.mcp {
            Wire::start(site, &flags).call(tool, arguments)
        } else {
            site.call(&flags, tool, arguments)
        }
    }

    fn kind(&self) -> Value {
        let who = match (self.tenant, self.chain) {
            (Some(_), []) => "user",
            (Some(_), _) => "agent",
            (None, []) => "operator",
            (None, _) => "operator-agent",
        };
        json!({"who": who, "surface": self.surface(), "management": self.management})
    }

    fn surface(&self) -> &str {
        if self.mcp { "mcp" } else { "cli" }
    }

    /// Whether the call fits one of the ways, by Cedar's reading of their conditions.
    fn fits(&self, found: &Value, subject: &Value, input: &Value, approved: bool) -> bool {
        let account = self.tenant.map(|tenant| format!("{tenant}/alice"));
        let typed = |fields: &Value| {
            let mut fields = fields.clone();
            for (name, type_name) in [("status", "SubjectStatus"), ("priority", "Priority")] {
                if let Some(member) = fields[name].as_str() {
                    fields[name] = entity(type_name, member);
                }
            }
            fields.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            fields
        };
        let mut attributes = typed(subject);
        let mut entities = Vec::new();
        if let Some((tenant, account)) = self.tenant.zip(account.as_ref()) {
            attributes["owner"] = entity("Account", account);
            entities.push(json!({
                "uid": entity("Account", account),
                "attrs": {"user_id": "alice", "tenant": entity("Tenant", tenant)},
                "parents": [entity("Tenant", tenant)],
            }));
        }
        entities.push(json!({"uid": entity("Subject", "it"), "attrs": attributes, "parents": []}));
        let mut via = json!({"unattended": self.unattended, "hops": self.chain.len(), "agents": self.chain});
        if let Some(agent) = self.chain.last() {
            via["agent"] = json!(agent);
        }
        let mut context = json!({"via": via, "claims": self.claims(), "input": typed(input)});
        if approved {
            context["approval"] = json!({"standing": false});
        }
        let principal =
            account.map_or(r#"Operator::"operator""#.to_owned(), |account| format!("Account::{account:?}"));
        let [principal, action, resource] =
            [&*principal, r#"Action::"it""#, r#"Subject::"it""#].map(|uid| uid.parse().unwrap());
        let context = Context::from_json_value(context, None).unwrap();
        let request = Request::new(principal, action, resource, context, None).unwrap();
        let entities = Entities::from_json_value(entities.into(), None).unwrap();
        let holds = |condition: &Value| {
            let expression =
                condition["cedar"].as_str().unwrap_or_else(|| panic!("{condition}")).parse().unwrap();
            matches!(eval_expression(&request, &entities, &expression), Ok(EvalResult::Bool(true)))
        };
        found["ways"].as_array().unwrap().iter().any(|way| {
            way["callers"].as_array().unwrap().contains(&self.kind())
                && way["only_within"] == json!([])
                && way["conditions"].as_array().unwrap().iter().all(holds)
        })
    }
}

/// `PROPTEST_CASES` sets the number of sites.
#[test]
fn a_real_call_is_allowed_exactly_when_it_fits_a_way_of_who_can() {
    fn draw<T>(runner: &mut TestRunner, strategy: impl Strategy<Value = T>) -> T {
        strategy.new_tree(runner).unwrap().current()
    }
    let runner = &mut TestRunner::deterministic();
    let mut answers = BTreeSet::new();
    for _ in 0..std::env::var("PROPTEST_CASES").map_or(6, |cases| cases.parse().unwrap()) {
        let site = Site::new();
        let mut trials = Vec::new();
        for action in ACTIONS.iter().cycle().take(15) {
            let caller = draw(runner, random_caller());
            let subject = json!({
                "kind": "task",
                "status": draw(runner, select(&STATUSES[..])),
                "priority": draw(runner, select(&[None, Some("p0"), Some("p1")][..])),
                "labels": Vec::from_iter(draw(runner, select(&[None, Some("secret"), Some("plain")][..]))),
            });
            let mut input = subject.clone();
            input["title"] = json!("t");
            if *action != "create" {
                let flags = caller.account_flags();
                let flags: Vec<_> = flags.iter().map(String::as_str).collect();
                let id = site.call(&flags, "subject.create", input).ok()["result"]["id"].take();
                input = json!({"kind": "task", "id": id});
            }
            match *action {
                "update" if draw(runner, 0..3) == 0 => input["title"] = json!("new"),
                "update" | "status" => input["status"] = json!(draw(runner, select(&STATUSES[..]))),
                _ => {}
            }
            trials.push((*action, caller, subject, input));
        }
        let policies = draw(runner, random_policies());
        site.policy(&policies);
        let tenant = draw(runner, any::<bool>()).then_some("acme");
        for action in ACTIONS {
            let tool = format!("animus.subject.{action}");
            let found =
                site.call(OPERATOR, "animus.policy.who-can", json!({"action": tool, "tenant": tenant})).ok();
            let is_covered = |caller: &Caller| tenant.is_none() || caller.tenant != Some("globex");
            for (_, caller, subject, input) in
                trials.iter().filter(|trial| trial.0 == action && is_covered(&trial.1))
            {
                let real = caller.call(&site, &tool, input.clone()).0;
                let answer = match &real {
                    Ok(_) => "allow",
                    Err(error) if error["details"]["interaction_id"].is_string() => "held",
                    Err(error) => error["code"].as_str().unwrap(),
                };
                let case =
                    format!("{policies}\n{caller:?}\n{tool} {input} on {subject}\n{real:?}\n{found:#}");
                assert_eq!(caller.fits(&found, subject, input, false), answer == "allow", "{case}");
                if answer != "allow" && caller.fits(&found, subject, input, true) {
                    assert_eq!(answer, "held", "{case}");
                }
                answers.insert(answer.to_owned());
            }
        }
    }
    assert_eq!(Vec::from_iter(answers), ["allow", "forbidden", "held", "not_found"]);
}
