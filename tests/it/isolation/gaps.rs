//! One call of each gap's actions, with the effect that the operator gets.

use serde_json::{Value, json};

use super::Case;
use crate::management::enqueue;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    [config(), queue(), agents(), runs(), daemon()].into_iter().flatten().collect()
}

/// Runs the operator's command line, and gives the arguments of the call to try.
fn after(site: &Site, line: &str, arguments: Value) -> Value {
    site.line(OPERATOR, line).ok();
    arguments
}

fn config() -> Vec<Case> {
    const SET_AGENT: &str = r#"workflow config agent-set poet --profile {"tool":"scripted"}"#;
    const SET_WORKFLOW: &str = r#"workflow config workflow-set --workflow {"id":"poem","phases":["check"]}"#;
    vec![
        Case::new("workflow.config.set", |_, _| json!({"config": {"agents": {"poet": {"tool": "claude"}}}})).changes("agent list", "poet"),
        Case::new("workflow.config.agent-set", |_, _| json!({"id": "poet", "profile": {"tool": "claude"}})).changes("agent list", "poet"),
        Case::new("workflow.config.agent-remove", |site, _| after(site, SET_AGENT, json!({"id": "poet"}))).changes("agent list", "poet"),
        Case::new("workflow.config.workflow-set", |_, _| json!({"workflow": {"id": "poem", "phases": ["verse"]}, "phases": {"verse": {"mode": "manual"}}}))
            .changes("config get", "poem"),
        Case::new("workflow.config.workflow-remove", |site, _| after(site, SET_WORKFLOW, json!({"id": "poem"}))).changes("config get", "poem"),
    ]
}

fn queue() -> Vec<Case> {
    fn second_of_two(site: &Site, _: Who) -> Value {
        enqueue(site, "gate");
        json!({"subject_ids": [enqueue(site, "standard")]})
    }
    fn nothing_more(site: &Site, who: Who) -> Value {
        second_of_two(site, who);
        json!({})
    }
    vec![
        Case::new("queue.list", nothing_more).gives("task:TASK-002"),
        Case::new("queue.stats", nothing_more).gives(r#""pending":2"#),
        Case::new("queue.enqueue", |site, who| json!({"task_id": site.task(who, "t")}))
            .changes("queue list", "standard"),
        Case::new("queue.reorder", second_of_two).changes("queue list", r#"[{"subject_id":"task:TASK-002""#),
        Case::new("queue.hold", second_of_two).changes("queue list", "held"),
        Case::new("queue.release", |site, who| after(site, "queue hold TASK-002", second_of_two(site, who)))
            .changes("queue list", "held"),
        Case::new("queue.drop", second_of_two).changes("queue list", "TASK-002"),
    ]
}

fn agents() -> Vec<Case> {
    const REMEMBER: &str = "agent memory append writer --text recollection";
    fn ad_hoc(site: &Site, prompt: &str) -> String {
        site.call(OPERATOR, "agent.run", json!({"agent": "writer", "prompt": prompt})).ok()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }
    vec![
        Case::new("agent.memory.get", |site, _| after(site, REMEMBER, json!({"agent": "writer"}))).gives("recollection"),
        Case::new("agent.memory.append", |_, _| json!({"agent": "writer", "text": "recollection"})).changes("agent memory get writer", "recollection"),
        Case::new("agent.memory.clear", |site, _| after(site, REMEMBER, json!({"agent": "writer"}))).changes("agent memory get writer", "recollection"),
        Case::new("agent.message.send", |_, _| json!({"text": "greeting"})).changes("agent message list", "greeting"),
        Case::new("agent.message.list", |site, _| after(site, "agent message send --text greeting", json!({}))).gives("greeting"),
        Case::new("agent.run", |_, _| json!({"agent": "writer", "prompt": "Hello"})).changes("workflow list", "agent-run"),
        Case::new("agent.status", |site, _| json!({"id": site.until(&ad_hoc(site, "a-prompt"), "completed")["id"]})).gives("a-prompt"),
        Case::new("agent.control", |site, _| json!({"id": ad_hoc(site, r#"CALL agent.ask {"question": "?"}"#), "action": "terminate"}))
            .changes("workflow list", "cancelled"),
    ]
}

fn runs() -> Vec<Case> {
    fn finished(site: &Site) -> Value {
        site.scripts("leave", &["leave: echo spoken; echo text > $ANIMUS_ARTIFACTS/left.txt"]);
        site.line(ALICE, "workflow execute --title t --workflow-ref leave").ok()
    }
    fn run(site: &Site, _: Who) -> Value {
        json!({"run_id": finished(site)["phases"][0]["run_id"]})
    }
    fn node(site: &Site, _: Who) -> Value {
        json!({"id": finished(site)["id"]})
    }
    fn any(site: &Site, _: Who) -> Value {
        finished(site);
        json!({})
    }
    vec![
        Case::new("output.monitor", run).gives("spoken"),
        Case::new("output.jsonl", run).gives("spoken"),
        Case::new("output.artifacts", run).gives(r#"{"name":"left.txt","bytes":5}"#),
        Case::new("environment.list", any).gives(r#""dead":true"#),
        Case::new("environment.get", node).gives("alice"),
        Case::new("environment.teardown", node).changes("environment list", "wf-"),
        Case::new("environment.reap", any).changes("environment list", "wf-"),
        Case::new("logs.tail", any).gives("completed"),
        Case::new("resources.list", |_, _| json!({})).gives("animus://project/daemon-events"),
        Case::new("resources.read", |site, _| {
            after(site, "subject create --title chore", json!({"uri": "animus://project/tasks"}))
        })
        .gives("chore"),
    ]
}

fn daemon() -> Vec<Case> {
    fn breached(site: &Site, _: Who) -> Value {
        enqueue(site, "gate");
        site.line(OPERATOR, "budget set --max-daily-usd 0").ok();
        site.line(OPERATOR, "daemon start").ok();
        eventually("a breach", || {
            site.line(OPERATOR, "logs tail --level warn").ok()["records"].get(0).cloned()
        });
        json!({})
    }
    vec![
        Case::new("cost.decisions", breached).gives(r#""max_daily_usd":0.0"#),
        Case::new("budget.get", |site, _| after(site, "budget set --max-daily-usd 12.5", json!({})))
            .gives("12.5"),
        Case::new("budget.set", |_, _| json!({"max_daily_usd": 12.5})).changes("budget get", "12.5"),
        Case::new("daemon.config", |site, _| after(site, "daemon config-set --pool-size 77", json!({})))
            .gives("77"),
        Case::new("daemon.config-set", |_, _| json!({"pool_size": 77})).changes("daemon config", "77"),
        Case::new("daemon.start", |_, _| json!({})).changes("daemon status", r#""running":true"#),
        Case::new("daemon.stop", |site, _| after(site, "daemon start", json!({})))
            .changes("daemon status", r#""running":true"#),
        Case::new("daemon.status", |site, _| after(site, "daemon start", json!({})))
            .gives(r#""running":true"#),
        Case::new("daemon.pause", |_, _| json!({})).changes("daemon status", r#""paused":true"#),
        Case::new("daemon.resume", |site, _| after(site, "daemon pause", json!({})))
            .changes("daemon status", r#""paused":true"#),
        Case::new("daemon.observe", |site, _| after(site, "daemon pause", json!({})))
            .gives("the daemon was paused"),
    ]
}
