//! Makes random site policies, calls every operation under them, and compares what really happens
//! with what each review command says.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::find;
use crate::isolation::{Case, cases};
use crate::support::*;

/// The actions that calls decide on the way to others, and groups that hold them.
const SCOPES: [&str; 12] = [
    "animus.subject.get",
    "animus.subject.status",
    "animus.subject.status",
    "animus.subject.update",
    "animus.subject.create",
    "animus.workflow.get",
    "animus.workflow.run",
    "animus.workflow.pause",
    "animus.interactions.show",
    "write",
    "subject",
    "workflow",
];

const CALLER_CONDITIONS: [&str; 7] = [
    "true",
    "context.via.model",
    "context.via.hops > 1",
    "context.via.unattended",
    r#"context.via has agent && context.via.agent != "assistant""#,
    r#"context.via.surface == Surface::"cli""#,
    r#"!context.claims.contains("admin")"#,
];

const REQUEST_CONDITIONS: [&str; 7] = [
    "true",
    "true",
    "!context.direct",
    r#"resource is Subject && resource.labels.contains("secret")"#,
    r#"!(resource is Subject) || resource.status == SubjectStatus::"ready""#,
    r#"!(resource is Workflow) || resource.status == WorkflowStatus::"paused""#,
    r#"action != Action::"animus.subject.status" || context.input.status == SubjectStatus::"done""#,
];

/// One of Alice's callers, as each command describes it.
#[derive(Debug, Clone, Copy)]
struct Via {
    hops: &'static [&'static str],
    scope: Option<&'static str>,
    column: &'static str,
    condition: &'static str,
}

const VIAS: [Via; 4] = [
    Via { hops: &[], scope: None, column: "owner", condition: "!context.via.model" },
    Via { hops: &["writer"], scope: None, column: "agent", condition: "context.via.hops == 1" },
    Via { hops: &["planner", "assistant"], scope: None, column: "agent", condition: "context.via.hops == 2" },
    Via {
        hops: &["writer"],
        scope: Some("schedule:x"),
        column: "unattended agent",
        condition: "context.via.unattended",
    },
];

#[derive(Debug)]
struct Call {
    tool: String,
    arguments: Value,
    via: Via,
}

/// A project under one set of policies, and what each call really got there.
struct World {
    site: Site,
    policies: String,
    answers: Vec<&'static str>,
}

impl Via {
    fn flags(&self) -> Vec<&'static str> {
        let hops = self.hops.iter().flat_map(|hop| ["--hop", *hop]);
        ALICE
            .iter()
            .copied()
            .chain(hops)
            .chain(self.scope.into_iter().flat_map(|it| ["--grant-scope", it]))
            .collect()
    }
}

fn policies() -> impl Strategy<Value = String> {
    let parts =
        (select(&SCOPES[..]), select(&CALLER_CONDITIONS[..]), select(&REQUEST_CONDITIONS[..]), any::<bool>());
    let parts = parts.prop_filter("no action in the scope has the argument", |(scope, _, request, _)| {
        !request.contains("context.input") || ["animus.subject.status", "write", "subject"].contains(scope)
    });
    prop::collection::vec(parts, 3..6).prop_map(|policies| {
        let text = policies.into_iter().enumerate().map(|(number, (scope, caller, request, holds))| {
            let unless = if holds { "unless { context has approval }" } else { "" };
            format!(
                "@id(\"p{number}\") forbid (principal is Account, action in Action::\"{scope}\", resource)\n\
                 when {{ {caller} }} when {{ {request} }} {unless};\n"
            )
        });
        text.collect()
    })
}

/// Calls whose arguments or records lead to further requests. Every round makes them.
fn with_further_requests() -> Vec<Case> {
    fn secret(site: &Site, owner: Who) -> Value {
        site.call(owner, "subject.create", json!({"title": "t", "labels": ["secret"]})).ok()["result"]["id"]
            .take()
    }
    fn gated(site: &Site, owner: Who) -> Value {
        let run = json!({"subject_id": secret(site, owner), "workflow_ref": "gate"});
        site.call(owner, "workflow.execute", run).ok()["id"].take()
    }
    vec![
        Case::new("subject.create", |_, _| json!({"title": "t", "status": "Done", "labels": ["secret"]})),
        Case::new("subject.update", |site, owner| json!({"id": secret(site, owner), "status": "done"})),
        Case::new(
            "subject.batch-create",
            |_, _| json!({"items": [{"title": "t"}, {"title": "u", "status": "done"}]}),
        ),
        Case::new(
            "subject.batch-update",
            |site, owner| json!({"items": [{"id": secret(site, owner), "status": "done"}]}),
        ),
        Case::new(
            "workflow.execute",
            |site, owner| json!({"task_id": secret(site, owner), "workflow_ref": "gate"}),
        ),
        Case::new("workflow.cancel", |site, owner| {
            let id = gated(site, owner);
            json!({"id": id, "confirm": id})
        }),
    ]
}

/// Every `rounds`th operation of the registry, with the records that its call needs.
fn calls(site: &Site, runner: &mut TestRunner, round: usize, rounds: usize) -> Vec<Call> {
    let catalog = Value::from(catalog());
    let chosen = cases::all().into_iter().skip(round).step_by(rounds).chain(with_further_requests());
    let mut closed = BTreeSet::new();
    let calls = chosen.filter_map(|case| {
        let tool = format!("animus.{}", case.tool);
        let entry = catalog.as_array().unwrap().iter().find(|entry| entry["name"] == tool)?;
        let arguments = match entry["groups"][2].as_str().unwrap() {
            "actor-bound" => (case.prepare)(site, ALICE),
            // One forbid refuses all of such a group to actors, whatever the arguments.
            group => closed.insert(group.to_owned()).then(|| json!({}))?,
        };
        Some(Call { tool, arguments, via: select(&VIAS[..]).new_tree(runner).unwrap().current() })
    });
    calls.collect()
}

fn runner(seed: u64) -> TestRunner {
    TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() })
}

/// Another project with the same records.
fn twin(site: &Site) -> Site {
    let twin = Site::with_workflows();
    twin.restore(&site.back_up());
    let volume = ".animus/state/.volume";
    if site.path(volume).exists() {
        twin.write(volume, site.read(volume));
    }
    twin
}

fn make(site: &Site, call: &Call) -> &'static str {
    match site.call(&call.via.flags(), &call.tool, call.arguments.clone()).0 {
        Ok(_) => "allow",
        Err(error) if error["details"]["interaction_id"].is_string() => "needs-approval",
        Err(error) if error["code"] == "forbidden" => "deny",
        Err(error) if error["code"] == "not_found" => "not-found",
        Err(error) => panic!("{call:?} failed: {error}"),
    }
}

fn explain(site: &Site, Call { tool, arguments, via }: &Call) -> Value {
    let asked = json!({"tool": tool, "args": arguments, "as": "acme/alice", "hop": via.hops, "grant_scope": via.scope});
    site.call(OPERATOR, "policy.explain", asked).ok()
}

/// A file of tests that expects the answer. Its records are the stored ones that `explain` showed.
fn test_file(Call { tool, arguments, via }: &Call, explained: &Value, answer: &str) -> Value {
    let (mut records, mut own) = (json!({}), None);
    let makes_a_record = ["create", ".run", "execute", "run-multiple", ".ask", "_approval"]
        .iter()
        .any(|ending| tool.ends_with(ending) && !tool.contains("output"));
    for request in explained["requests"].as_array().unwrap() {
        let is_stored =
            [".get\"", ".show\""].iter().any(|read| request["action"].as_str().unwrap().ends_with(read));
        for entity in request["entities"].as_array().unwrap().iter().filter(|_| is_stored) {
            let (kind, id) = (entity["uid"]["type"].as_str().unwrap(), entity["uid"]["id"].as_str().unwrap());
            if !["Subject", "Workflow", "Interaction", "Grant"].contains(&kind) {
                continue;
            }
            let mut record = json!({"type": kind, "id": id.rsplit('/').next()});
            for (name, value) in entity["attrs"].as_object().unwrap() {
                record[name] = match name.as_str() {
                    "owner" => json!("caller"),
                    "responders" => json!(["alice"]),
                    _ => value.pointer("/__entity/id").unwrap_or(value).clone(),
                };
            }
            match &own {
                None if !makes_a_record && !tool.contains("batch") => own = Some(id.to_owned()),
                Some(own) if own != id => records[own]["subject"] = json!(id),
                _ => {}
            }
            records[id] = record;
        }
    }
    json!({
        "actors": {"caller": {"user_id": "alice", "tenant_id": "acme", "hops": via.hops, "grant_scope": via.scope}},
        "records": records,
        "cases": [{"name": tool, "tools": [tool], "record": own, "args": arguments, "expect": {"caller": answer}}],
    })
}

impl World {
    /// Makes each call, and checks `explain`, `test` and `matrix` against it.
    fn play(site: Site, policies: String, calls: &[Call]) -> Self {
        site.policy(&policies).write("tests/site.cedar", &policies);
        let rows = site.line(OPERATOR, "policy matrix").ok()["rows"].take();
        let mut answers = Vec::new();
        for (number, call) in calls.iter().enumerate() {
            let explained = explain(&site, call);
            let answer = make(&site, call);
            assert_eq!(explained["answer"], answer, "explain of {call:?} under\n{policies}");
            site.write(&format!("tests/{number}.yaml"), test_file(call, &explained, answer).to_string());

            let cell = find(&find(&rows, "action", &call.tool)["cells"], "caller", call.via.column);
            let is_as_said = cell["answer"] == answer || cell["answer"] == "deny" && answer == "not-found";
            assert!(
                is_as_said || cell["depends_on"] != json!([]),
                "{call:?} got {answer}, not {cell}, under\n{policies}"
            );
            answers.push(answer);
        }
        let tested = site.line(OPERATOR, "policy test --policies tests").0;
        assert_eq!(tested.map(|run| run["cases"].clone()), Ok(json!(calls.len())), "under\n{policies}");
        Self { site, policies, answers }
    }

    /// Replays this world's calls under the other's rules. Gives how many flipped, and how many are undecidable.
    fn replay_as(&self, other: &Self, calls: &[Call]) -> [usize; 2] {
        let records = self.site.line(OPERATOR, "audit list --limit 0").ok()["records"].take();
        let own = records
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == "cli_invocation" && it["user_id"] == "alice");
        let own: Vec<_> = own.collect();
        let own = &own[own.len() - calls.len()..];
        let asked = json!({"since": own[0]["time"], "policies": other.site.root()});
        let replay = self.site.call(OPERATOR, "policy.replay", asked).ok();
        let decision = |answer: &'static str| match answer {
            "needs-approval" => "held",
            "not-found" => "deny",
            same => same,
        };
        let (mut flipped, mut unexplained) = (0, Vec::new());
        for (number, record) in own.iter().enumerate() {
            let flip = replay["flips"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["examples"].as_array().unwrap().contains(&record["seq"]));
            let (then, now) = (decision(self.answers[number]), decision(other.answers[number]));
            match flip {
                Some(flip) => assert_eq!(
                    flip["now"], now,
                    "{:?} from\n{}\nto\n{}",
                    calls[number], self.policies, other.policies
                ),
                None if then != now => unexplained.push((record["seq"].as_i64(), &calls[number])),
                None => {}
            }
            flipped += usize::from(flip.is_some());
        }
        // Only the first few undecidable calls are named.
        let named: Vec<_> =
            replay["undecidable_examples"].as_array().unwrap().iter().map(Value::as_i64).collect();
        let unnamed = replay["undecidable"].as_u64().unwrap() as usize - named.len();
        let undecidable = unexplained.len();
        unexplained.retain(|(seq, _)| !named.contains(seq));
        assert!(
            unexplained.len() <= unnamed && unexplained.iter().all(|(seq, _)| Some(seq) > named.last()),
            "{unexplained:?} are not the same, from\n{}\nto\n{}",
            self.policies,
            other.policies
        );
        [flipped, undecidable]
    }
}

/// `ANIMUS_SEED` tries other policies and callers.
fn seed() -> u64 {
    std::env::var("ANIMUS_SEED").map_or(7, |seed| seed.parse().unwrap())
}

#[test]
fn test_explain_matrix_and_replay_agree_with_every_real_call() {
    const ROUNDS: usize = 2;
    let mut runner = runner(seed());
    let (mut answers, mut flipped, mut undecidable) = (BTreeSet::new(), 0, 0);
    for round in 0..ROUNDS {
        let site = cases::site();
        let calls = calls(&site, &mut runner, round, ROUNDS);
        let [one, other] = [twin(&site), site]
            .map(|site| World::play(site, policies().new_tree(&mut runner).unwrap().current(), &calls));
        for [more_flipped, more_undecidable] in [one.replay_as(&other, &calls), other.replay_as(&one, &calls)]
        {
            flipped += more_flipped;
            undecidable += more_undecidable;
        }
        answers.extend(one.answers.into_iter().chain(other.answers));
    }
    assert_eq!(answers.len(), 4, "each answer should have come up: {answers:?}");
    assert!(flipped > undecidable, "replay should tell most flips: {flipped} against {undecidable}");
}

#[test]
#[ignore = "needs cvc5"]
fn no_real_call_breaks_an_invariant_that_is_proved() {
    const ROUNDS: usize = 2;
    let mut runner = runner(seed());
    let mut proved = BTreeSet::new();
    for round in 0..ROUNDS {
        let site = cases::site();
        let calls = calls(&site, &mut runner, round, ROUNDS);
        let policies = policies().new_tree(&mut runner).unwrap().current();
        site.policy(&policies);
        let allowed: Vec<_> = calls.iter().map(|call| make(&site, call) == "allow").collect();
        let claim = |id: String, Call { tool, via, .. }: &Call, always: bool| {
            let effect = if always { "permit" } else { "forbid" };
            format!(
                r#"@id("{id}") {effect} (principal is Account, action == Action::"{tool}", resource)
                when {{ context.direct && !(context has approval) && context.claims.isEmpty() && {} }}
                when {{ context.via.surface == Surface::"cli" }}
                when {{ resource is Project || resource has owner && resource.owner == principal }};"#,
                via.condition
            )
        };
        // For each call, a claim that it has just broken. Claims that it kept show that a claim of
        // this form can be proved; those about subjects and workflows would be slow to refute.
        let mut claims = String::new();
        for (number, (call, &allowed)) in calls.iter().zip(&allowed).enumerate() {
            claims += &claim(format!("broken-{number}"), call, !allowed);
            if !call.tool.contains("subject") && !call.tool.contains("workflow") {
                claims += &claim(format!("kept-{number}-{allowed}"), call, allowed);
            }
        }
        site.write(".animus/invariants/calls.cedar", claims);
        let proofs = super::report(site.line(OPERATOR, "policy prove"), "conflict")["invariants"].take();
        for (number, call) in calls.iter().enumerate() {
            let status = &find(&proofs, "id", &format!("broken-{number}"))["status"];
            assert_eq!(status, "violated", "{call:?} under\n{policies}");
        }
        let kept = proofs.as_array().unwrap().iter().filter(|proof| proof["status"] == "proved");
        proved
            .extend(kept.filter_map(|proof| proof["id"].as_str()?.rsplit('-').next()?.parse::<bool>().ok()));
    }
    assert_eq!(proved.len(), 2, "some of each kind should have been proved");
}
