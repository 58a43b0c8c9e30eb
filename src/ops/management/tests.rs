use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use crate::base::json;
use crate::base::newtypes::ClosedSet;
use crate::gate::{Authorized, Gate, Nothing, Operation, Registry, RunningCall, Scope, Stop, perform};
use crate::model::catalog::further::{Further, On};
use crate::model::catalog::{Declaration, Gap};
use crate::model::config::Project;
use crate::model::identity::{ActingIdentity, Actor, Caller, Origin};
use crate::policy::source::PolicyFile;
use crate::policy::{Rulebook, Sources};
use crate::upstream::Proxy;
use crate::{ErrorCode, ops};

#[test]
fn it_is_the_policy_that_closes_each_gap() {
    let alice = Caller::from(ActingIdentity::person(Actor::new("alice", None, &[]).unwrap(), Origin::Portal));
    let reached = |gap: Gap| match gap {
        Gap::ConfigWrite => (
            "workflow.config.agent-set",
            json!({"id": "a", "profile": {"tool": "claude"}}),
            "workflows.managed.yaml",
        ),
        Gap::Queue => ("queue.stats", json!({}), "pending"),
        Gap::AgentRuntime => ("agent.memory.append", json!({"agent": "a", "text": "kept"}), "kept"),
        Gap::OutputRaw => ("output.jsonl", json!({"run_id": "r"}), "run not found"),
        Gap::CostConfig => ("daemon.config-set", json!({"pool_size": 77}), "77"),
        Gap::Daemon => ("daemon.status", json!({}), "running"),
        Gap::Environment => ("environment.list", json!({}), "nodes"),
        Gap::Logs => ("logs.tail", json!({}), "records"),
        Gap::Resources => ("resources.list", json!({}), "animus://project/tasks"),
    };
    for removed in Gap::ALL {
        let mut sources = Sources::builtin();
        for file in &mut sources.policies {
            let kept: Vec<_> = file
                .text
                .split("\n\n")
                .filter(|policy| !policy.starts_with(&format!("@id(\"{removed}\")")))
                .collect();
            file.text = kept.join("\n\n").into();
        }
        sources.policies.push(PolicyFile {
            name: "site".into(),
            text: "permit(principal, action, resource);".into(),
            builtin: false,
        });
        let folder = tempfile::tempdir().unwrap();
        let gate =
            ops::gate(Project::at(folder.path()).unwrap(), Default::default(), Path::new("animus")).unwrap();
        gate.impose(Arc::new(Rulebook::new(sources, gate.builtin_actions(), None).unwrap()));

        for gap in Gap::ALL {
            let (tool, arguments, sign) = reached(*gap);
            let outcome = gate.call(&alice, &format!("animus.{tool}"), arguments);
            if gap == removed {
                assert!(format!("{outcome:?}").contains(sign), "{gap}: {outcome:?}");
            } else {
                assert_eq!(outcome.unwrap_err().code(), ErrorCode::Forbidden, "{gap} without {removed}");
            }
        }
    }
}

/// An operation whose handler also lists subjects.
struct AlsoLists<const DECLARES_IT: bool>;

impl<const DECLARES_IT: bool> Operation for AlsoLists<DECLARES_IT> {
    const DECLARATION: Declaration = if DECLARES_IT {
        const LISTS: Further = Further::new(ops::subject::List::DECLARATION.name, On::Other("the project"));
        Declaration::new("animus.declared", "").further(&[LISTS])
    } else {
        Declaration::new("animus.undeclared", "")
    };
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Nothing;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Nothing, Stop> {
        perform::<ops::subject::List>(cx, json::typed(json!({}))?).map(|_| Nothing {})
    }
}

#[test]
fn a_handler_that_decides_an_action_without_declaring_it_fails() {
    let mut registry = Registry::default();
    ops::subject::register(&mut registry).unwrap();
    registry.add::<AlsoLists<true>>().unwrap();
    registry.add::<AlsoLists<false>>().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let project = Project::at(folder.path()).unwrap();
    let upstreams = |vault| Arc::new(Proxy::new(project.clone(), Path::new("animus"), vault)) as _;
    let gate = Gate::new(
        project.clone(),
        Default::default(),
        Box::leak(Box::new(registry)),
        Path::new("animus"),
        upstreams,
    );
    gate.call(&Caller::operator(), "animus.declared", json!({})).unwrap();
    let error = gate.call(&Caller::operator(), "animus.undeclared", json!({})).unwrap_err();
    assert!(error.cause().contains("decides animus.subject.list, and does not declare it"), "{error:?}");
}
