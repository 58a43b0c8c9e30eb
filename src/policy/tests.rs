//! Each shortcut gives the same answers as Cedar does for the whole policy set, parsed plainly.

use cedar_policy::{PolicyId, PolicySet};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::input::Hashes;
use super::source::PolicyFile;
use super::{Rulebook, Sources, Verdict, VisibilityCache, decide, request};
use crate::base::json;
use crate::model::config::Project;
use crate::model::identity::{Actor, Caller, IdentityFlags, Surface};
use crate::model::records::Time;
use crate::model::records::access::{AccessRequest, Approval, Resource};
use crate::model::records::subject::{SubjectFacts, SubjectId};

const GET: &str = "animus.subject.get";
const DELETE: &str = "animus.subject.delete";

const PRINCIPALS: &[&str] = &[
    "principal",
    "principal is Account",
    "principal is Operator",
    r#"principal == Operator::"operator""#,
    r#"principal in Tenant::"acme""#,
    r#"principal in Tenant::"""#,
    r#"principal in Tenant::"a/b""#,
    r#"principal is Account in Tenant::"globex""#,
    r#"principal == Account::"acme/alice""#,
    r#"principal in Account::"acme/bob""#,
    r#"principal == Account::"a%2Fb/alice""#,
];
const ACTIONS: &[&str] = &[
    r#"action == Action::"animus.subject.get""#,
    r#"action in Action::"animus.subject.get""#,
    r#"action == Action::"animus.subject.delete""#,
    r#"action in [Action::"animus.subject.delete", Action::"read"]"#,
    r#"action in Action::"subject""#,
    r#"action in Action::"write""#,
    "action",
];
const CONDITIONS: &[&str] = &[
    r#"resource.labels.contains("secret")"#,
    r#"resource.status == SubjectStatus::"done" && resource has priority"#,
    r#"resource == Subject::"acme/alice/task:TASK-002""#,
    r#"[Subject::"task:TASK-003", Subject::"acme/bob/task:TASK-004"].contains(resource)"#,
    r#"action == Action::"animus.subject.get" && context.input.id like "*1""#,
    r#"action == Action::"animus.subject.get" && {c: context}.c.input.id like "*4""#,
    r#"context.now.toTime() > duration("12h")"#,
    r#"{c: context}.c.now.toTime() < duration("12h")"#,
    "context.via.hops > 0",
    "context.via has agent",
    "context has via.grant_scope",
    "{v: context.via}.v.model",
    r#"context.via.agents.contains("writer") && context.via.origin == Origin::"portal""#,
    "context.via.hops + 9223372036854775807 < 0",
    r#"context.claims.contains("c")"#,
    "context.direct",
    "context has now && context has input",
    "!(context has approval)",
    "!({c: context}.c has approval)",
];

fn policies() -> impl Strategy<Value = String> {
    let policy = (
        select(&["permit", "forbid", "forbid"][..]),
        select(PRINCIPALS),
        select(ACTIONS),
        select(CONDITIONS),
    );
    prop::collection::vec(policy, 1..12).prop_map(|policies| {
        let text = |(at, (effect, principal, action, condition))| {
            format!("// é\n@id(\"p{at}\") {effect} ({principal}, {action}, resource is Subject) when {{ {condition} }};")
        };
        policies.into_iter().enumerate().map(text).collect()
    })
}

fn callers() -> Vec<Caller> {
    let accounts = [("alice", "acme"), ("bob", "acme"), ("alice", "globex"), ("alice", ""), ("alice", "a/b")];
    let actors = accounts.map(|(user, tenant)| {
        Actor::new(user, Some(tenant).filter(|id| !id.is_empty()), if user == "bob" { &["c"] } else { &[] })
            .ok()
    });
    let with_and_without_an_agent = |actor: Option<Actor>| {
        [None, "writer".parse().ok()].map(|agent_id| IdentityFlags {
            actor: actor.clone(),
            agent_id,
            ..Default::default()
        })
    };
    let flags = actors.into_iter().chain([None]).flat_map(with_and_without_an_agent);
    flags.map(|flags| flags.caller(Surface::Cli, None).unwrap()).collect()
}

/// Six of the caller's subjects, in pairs whose attributes are equal.
fn questions(caller: &Caller, action: &str, hour: i64) -> Vec<AccessRequest> {
    let asked = |number: i64| {
        let (status, labels) =
            [("ready", None), ("done", None), ("ready", Some("secret"))][number as usize % 3];
        let facts = json!({"owner": caller.account(), "kind": "task", "status": status, "priority": "p1", "labels": labels.as_slice()});
        let facts: SubjectFacts = json::typed(facts).unwrap();
        let id = SubjectId::numbered(&facts.kind, number);
        let input = json!({"kind": "task", "id": id, "yes": true});
        let now = Time::from_millis(hour * 3_600_000);
        AccessRequest {
            direct: true,
            history: Some(Default::default()),
            ..AccessRequest::new(action.parse().unwrap(), facts.resource(&id), input, now)
        }
    };
    (1..=6).map(asked).collect()
}

fn whole_set(sources: &Sources) -> PolicySet {
    let parsed: PolicySet =
        sources.policies.iter().map(|file| &*file.text).collect::<String>().parse().unwrap();
    let named =
        parsed.policies().map(|policy| policy.new_id(PolicyId::new(policy.annotation("id").unwrap())));
    PolicySet::from_policies(named).unwrap()
}

/// An evaluation error's text may give a position, which depends on how the policy was parsed.
fn gist(verdict: Verdict) -> impl PartialEq + std::fmt::Debug {
    let cited = verdict.policies.into_iter().map(|policy| (policy.id, policy.reason, policy.error.is_some()));
    (verdict.allowed, cited.collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_index_its_cache_and_shared_decisions_agree_with_plain_evaluation(text in policies(), hour in 0..24i64) {
        let mut sources = Sources::builtin();
        sources.policies.push(PolicyFile { name: "site.cedar".into(), text: text.into(), builtin: false });
        let (folder, whole) = (tempfile::tempdir().unwrap(), whole_set(&sources));
        let project = Project::at(folder.path()).unwrap();
        let load = || Rulebook::new(sources.clone(), crate::ops::registry().unwrap().actions(), Some(&project)).unwrap();
        let (validated, cached) = (load(), load());
        prop_assert!(cached.policy_index.parsed() == 0);

        for caller in callers() {
            for name in [GET, DELETE] {
                let action = validated.action(name).unwrap();
                let mut cache = VisibilityCache::new(&cached, &caller, name).unwrap();
                let ruled_out = cached.certain_denial(&caller, action).unwrap().is_some();
                let plainly = |asked: &AccessRequest| {
                    let (request, entities) = request::build(&caller, action, asked, Hashes::Literal).unwrap();
                    decide::evaluate(&request, &whole, &entities).unwrap()
                };
                for owner in callers().into_iter().step_by(5) {
                    let on_no_record = AccessRequest { resource: Resource::scope_of(&owner), ..questions(&caller, name, hour).remove(0) };
                    prop_assert_eq!(gist(cached.decide(&caller, &on_no_record).unwrap()), gist(plainly(&on_no_record)));
                }
                for asked in questions(&caller, name, hour) {
                    let plain = plainly(&asked);
                    let approval = Some(Approval { by: caller.account().cloned(), standing: false });
                    let approved = plainly(&AccessRequest { approval, ..asked.clone() }).allowed;
                    prop_assert!(!(ruled_out && (plain.allowed || approved)));
                    if !plain.allowed {
                        prop_assert_eq!(cached.approvers(&caller, &asked, &Default::default()).unwrap() != super::Approvers::Nobody, approved);
                    }
                    let shared = cache.passes(&asked.resource.facts, || Ok(asked.clone())).unwrap();
                    prop_assert_eq!(shared, plain.allowed, "{:?}", asked);
                    for rules in [&validated, &cached] {
                        prop_assert_eq!(gist(rules.decide(&caller, &asked).unwrap()), gist(plain.clone()));
                    }
                }
            }
        }
    }
}
