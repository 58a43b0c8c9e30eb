use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use crate::catalog::Gap;
use crate::config::Project;
use crate::identity::{ActingIdentity, Actor, Caller, Origin};
use crate::newtypes::ClosedSet;
use crate::policy::source::PolicyFile;
use crate::policy::{Rulebook, Sources};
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
        let gate = ops::gate(Project::at(folder.path()).unwrap(), Path::new("animus")).unwrap();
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
