//! What the binary cannot show from outside: that the built-in policies, our requests and the
//! solver's assumptions fit the schema, and that a proof fails once a guardrail is gone.

use std::time::Duration;

use cedar_policy::{Entities, PolicySet, Request};
use serde_json::{Value, json};

use super::candidate::Folder;
use super::symbolic::{Assumptions, permit_all};
use super::{invariants, prove, sample};
use crate::base::json::Object;
use crate::model::catalog::Action;
use crate::model::identity::{Actor, Caller, IdentityFlags, Surface};
use crate::model::records::access::{AccessRequest, Approval, ResourceType};
use crate::policy::entities::EntityBuilder;
use crate::policy::input::Hashes;
use crate::policy::source::{BUILTIN, PolicyFile};
use crate::policy::{Rulebook, Sources, decide, request, validate};

fn actions() -> &'static [Action] {
    crate::ops::registry().unwrap().actions()
}

/// The built-in policies, with the API and an upstream for each tenant, so that every guardrail applies.
fn sources() -> Sources {
    let config = json!({"upstreams": {"team": {"command": "x", "args": ["{partition_dir}"], "per": "tenant"}},
        "api": {"audience": "https://gate.example.com/v1", "clients": ["portal"]}});
    let lock = json!({"version": 1, "upstreams": {"team": {"look": {"inputSchema": {"type": "object"}}}}});
    Sources { config: Some(config.to_string()), lock: Some(lock.to_string()), ..Sources::builtin() }
}

fn rules_with(site: &'static str) -> Rulebook {
    let mut sources = sources();
    sources.policies.push(PolicyFile { name: "site.cedar".into(), text: site.into(), builtin: false });
    Rulebook::new(sources, actions(), None).unwrap()
}

fn callers() -> Vec<Caller> {
    let actor = |user, tenant| IdentityFlags {
        actor: Actor::new(user, tenant, &["a"]).ok(),
        ..IdentityFlags::default()
    };
    let hops = |count: usize| (0..count).map(|hop| format!("a{}", hop % 3).parse().unwrap()).collect();
    let flags = [
        (IdentityFlags::default(), Surface::Cli),
        (IdentityFlags { hops: hops(1), ..IdentityFlags::default() }, Surface::Mcp),
        (actor("alice", Some("acme")), Surface::Http),
        (IdentityFlags { management: true, ..actor("a/\"b", None) }, Surface::Mcp),
        (IdentityFlags { agent_account: "bot".parse().ok(), ..actor("bot", Some("globex")) }, Surface::Mcp),
        (
            IdentityFlags {
                hops: hops(16),
                grant_scope: Some("schedule:x".into()),
                ..actor("bob", Some("acme"))
            },
            Surface::Cli,
        ),
    ];
    flags.iter().map(|(flags, surface)| flags.caller(*surface, None).unwrap()).collect()
}

/// Every action, for each caller, on their own resource, another's and nobody's.
fn requests() -> Vec<(Request, Entities)> {
    let (callers, rules, mut built) = (callers(), rules_with(""), Vec::new());
    for (action, caller) in
        rules.catalog.actions().flat_map(|action| callers.iter().map(move |caller| (action, caller)))
    {
        for (kind, owner) in action
            .resources
            .iter()
            .flat_map(|kind| [caller.account(), callers[2].account(), None].map(|owner| (*kind, owner)))
        {
            let Some(facts) = sample::facts(kind, owner).unwrap() else { continue };
            let record = sample::resource(facts, None).unwrap();
            let plain = sample::question(action, caller, Some(record), Object::new()).unwrap();
            let approval =
                (kind != ResourceType::Project).then(|| Approval { by: owner.cloned(), standing: false });
            built.push(
                request::build(caller, action, &AccessRequest { approval, ..plain }, Hashes::Literal)
                    .unwrap(),
            );
        }
    }
    assert!(built.len() > 1000);
    built
}

#[test]
fn the_built_in_policies_and_invariants_validate_strictly() {
    let as_a_sites =
        BUILTIN.iter().chain(invariants::BUILTIN).map(|file| PolicyFile { builtin: false, ..file.clone() });
    let checked = validate::check(as_a_sites.collect(), &rules_with("").catalog).unwrap();
    assert_eq!((checked.errors, checked.warnings), (vec![], vec![]));
    for policy in super::listing::policies(&checked.policy_index).unwrap() {
        assert!(policy.reason.is_some() && !policy.id.contains(':'), "{policy:?}");
    }
}

#[test]
fn the_requests_that_we_build_conform_to_the_schema() {
    let schema = validate::schema(&rules_with("").catalog).unwrap();
    for (request, entities) in requests() {
        let [principal, action, resource] =
            [request.principal(), request.action(), request.resource()].map(|uid| uid.unwrap().clone());
        Request::new(principal, action, resource, request.context().unwrap().clone(), Some(&schema)).unwrap();
        Entities::from_entities(entities, Some(&schema)).unwrap();
    }
}

#[test]
fn our_action_entities_equal_the_schemas() {
    let rules = rules_with("");
    let theirs = validate::schema(&rules.catalog).unwrap().action_entities().unwrap();
    for action in rules.catalog.actions() {
        let mut builder = EntityBuilder::default();
        let uid = builder.action(action).unwrap();
        assert!(builder.finish().unwrap().get(&uid).unwrap().deep_eq(theirs.get(&uid).unwrap()), "{uid}");
    }
    assert_eq!(theirs.len(), rules.catalog.actions().count() + rules.catalog.groups().len());
}

#[test]
fn the_solvers_assumptions_hold_for_the_requests_that_we_build() {
    let rules = rules_with(
        r#"forbid (principal in Tenant::"acme", action, resource)
           when { [Account::"acme/alice", Account::"/a%2F\"b", Account::"%61cme/bob"].contains(principal) };"#,
    );
    let real = Assumptions::about(&[&rules.policy_index]).unwrap().real.into_iter().chain([permit_all()]);
    let named = real.enumerate().map(|(at, policy)| policy.new_id(at.to_string().parse().unwrap()));
    let set = PolicySet::from_policies(named).unwrap();
    for (request, entities) in requests() {
        let verdict = decide::evaluate(&request, &set, &entities).unwrap();
        assert!(verdict.allowed, "{request}: {verdict:?}");
    }
}

/// The proofs for the built-in policies and a permit-all, with one piece of their text removed.
fn proofs_without(guardrail: &str) -> Value {
    let mut sources = sources();
    let whole = super::listing::policies(&rules_with("").policy_index).unwrap();
    let text = whole.iter().find(|policy| *policy.id == *guardrail).map_or(guardrail, |policy| &policy.text);
    for file in &mut sources.policies {
        file.text = file.text.replace(text, "").into();
    }
    assert_ne!(sources, self::sources(), "{guardrail}");
    let text = "permit (principal, action, resource);".into();
    sources.policies.push(PolicyFile { name: "all.cedar".into(), text, builtin: false });
    let empty = tempfile::tempdir().unwrap();
    let none = Folder::named(empty.path()).unwrap();
    let project = crate::model::config::Project::at(empty.path()).unwrap();
    json!(
        prove::prove(
            &Rulebook::new(sources, actions(), None).unwrap(),
            &project,
            &none,
            Duration::from_secs(600)
        )
        .unwrap()
    )
}

#[test]
#[ignore = "needs cvc5"]
fn removing_any_isolation_guardrail_gives_a_counterexample() {
    let removals: [(&str, &[&str]); 16] = [
        ("gateway-files", &["gateway-files-closed"]),
        ("no-local-network", &["local-network-closed"]),
        ("clients-are-local", &["no-remote-client-tools"]),
        ("owner-only", &["no-cross-tenant", "no-cross-user", "no-unowned-record"]),
        ("interaction-audience", &["no-cross-tenant", "no-cross-user", "no-unowned-record"]),
        ("tenant-members-only", &["no-cross-tenant"]),
        ("only-in-person", &["persons-only", "no-model-handles-credentials", "no-model-sheds-history"]),
        ("blocked", &["blocked-do-nothing"]),
        ("refused-by-a-person", &["refused-calls-never-run"]),
        ("responders-only", &["only-responders-answer"]),
        ("operator-agent-unowned", &["operator-agents-apart"]),
        ("resource.owner.tenant == principal.tenant &&", &["no-cross-tenant"]),
        ("gap-queue", &["gaps-closed"]),
        ("operator-only", &["operator-only-closed"]),
        ("no-self-approval", &["no-agent-approves"]),
        ("person-approves", &["no-model-approves"]),
    ];
    let isolation = super::listing::policies(&rules_with("").policy_index).unwrap().into_iter();
    for guardrail in isolation.filter(|policy| policy.source.contains("isolation.cedar")) {
        assert!(
            removals.iter().any(|(removed, _)| **removed == *guardrail.id),
            "{} is not tried",
            guardrail.id
        );
    }
    for (guardrail, expected) in removals {
        let proofs = proofs_without(guardrail);
        let failed: Vec<_> = proofs["invariants"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|proof| proof["status"] != "proved")
            .collect();
        assert_eq!(
            failed.iter().map(|proof| proof["id"].as_str().unwrap()).collect::<Vec<_>>(),
            expected,
            "{guardrail}"
        );
        for proof in failed {
            assert_eq!(proof["counterexample"]["verdict"]["allowed"], true, "{proof}");
        }
    }
}
