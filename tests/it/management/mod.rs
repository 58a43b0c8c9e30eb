//! The operator's side of the gaps, beyond the one call of each that `isolation` makes.

mod daemon;

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rmcp::model::ReadResourceRequestParams;
use serde_json::{Value, json};

use crate::support::*;

/// Queues a new task with this workflow, and gives its id.
pub fn enqueue(site: &Site, workflow_ref: &str) -> String {
    let id = site.task(OPERATOR, "queued");
    site.call(OPERATOR, "queue.enqueue", json!({"subject_id": id, "workflow_ref": workflow_ref})).ok();
    id
}

#[test]
fn a_config_write_is_validated_first_and_leaves_hand_written_files_alone() {
    let site = Site::with_workflows();
    let by_hand = site.read(".animus/workflows.yaml");
    for awkward in ["no", "a: b # c\n- d\n", " 1.0", "null", "\"'\u{85}\t"] {
        site.call(
            OPERATOR,
            "workflow.config.agent-set",
            json!({"id": "poet", "profile": {"tool": "scripted", "system_prompt": awkward}}),
        )
        .ok();
        assert_eq!(site.line(ALICE, "agent get poet").ok()["system_prompt"], awkward);
    }
    let verse = json!({"workflow": {"id": "poem", "phases": ["verse"]}, "phases": {"verse": {"mode": "agent", "agent": "poet"}}});
    site.call(OPERATOR, "workflow.config.workflow-set", verse).ok();
    let managed = site.read(".animus/workflows.managed.yaml");

    for (verb, arguments, code, cause) in [
        ("agent-set", json!({"id": "a", "profile": {"tool": "gpt"}}), "invalid_input", "no provider `gpt`"),
        (
            "agent-set",
            json!({"id": "a", "profile": {"tool": "claude", "modle": "x"}}),
            "invalid_input",
            "agents.a.modle",
        ),
        ("agent-remove", json!({"id": "poet"}), "invalid_input", "no agent `poet`"),
        ("agent-remove", json!({"id": "writer"}), "conflict", ".animus/workflows.yaml:3"),
        ("workflow-remove", json!({"id": "nothing"}), "not_found", "nothing"),
        (
            "set",
            json!({"config": {"workflows": [{"id": "w", "phases": ["missing"]}]}}),
            "invalid_input",
            "no phase `missing`",
        ),
    ] {
        site.call(OPERATOR, &format!("workflow.config.{verb}"), arguments).fails(code, cause);
    }
    assert_eq!(
        (site.read(".animus/workflows.managed.yaml"), site.read(".animus/workflows.yaml")),
        (managed, by_hand)
    );

    let add = |number: usize| {
        site.call(
            OPERATOR,
            "workflow.config.agent-set",
            json!({"id": format!("a{number}"), "profile": {"tool": "claude"}}),
        )
        .ok()
    };
    std::thread::scope(|scope| (0..8).for_each(|number| drop(scope.spawn(move || add(number)))));
    assert_eq!(site.line(OPERATOR, "agent list").ok()["count"], 10);
}

#[test]
fn memory_is_bounded_and_messages_find_their_agent() {
    let site = Site::new();
    let mut agent = Wire::start(&site, &["--agent-id", "writer"]);
    (0..205).for_each(|number| {
        drop(agent.call("agent.memory.append", json!({"agent": "writer", "text": number.to_string()})).ok())
    });
    assert_eq!(
        each(&site.line(OPERATOR, "agent memory get writer").ok()["entries"], "text"),
        Vec::from_iter((5..205).map(|number| number.to_string()))
    );
    agent
        .call("agent.memory.append", json!({"agent": "writer", "text": "x".repeat(16 * 1024 + 1)}))
        .fails("invalid_input", "16 KiB");

    for (to, text) in [(json!("editor"), "one"), (json!("poet"), "two"), (Value::Null, "three")] {
        assert_eq!(agent.call("agent.message.send", json!({"to": to, "text": text})).ok()["from"], "writer");
    }
    let texts = |flags: &str| {
        each(&site.line(OPERATOR, &format!("agent message list {flags}")).ok()["entries"], "text")
    };
    assert_eq!(
        (texts("--agent editor"), texts("--limit 1")),
        (vec!["one".into(), "three".into()], vec!["three".into()])
    );
    assert!(texts("--channel other").is_empty());
}

#[test]
fn an_ad_hoc_agent_is_paused_resumed_and_terminated() {
    let site = Site::with_workflows();
    let script = format!("echo working; echo $$ > {}/pid; sleep 300", site.root().display());
    site.configure("slow", json!({"providers": {"slow": {"command": "sh", "args": ["-c", script]}}, "agents": {"slow": {"tool": "slow"}}}));
    let id = site.line(OPERATOR, "agent run slow --prompt go").ok()["id"].take();
    let pid = site.pid("pid");
    let control = |action: &str| {
        eventually(action, || {
            site.call(OPERATOR, "agent.control", json!({"id": id, "action": action})).0.ok()
        })
    };
    let is_stopped = || {
        std::process::Command::new("ps")
            .args(["-o", "stat=", "-p", &pid.to_string()])
            .output()
            .unwrap()
            .stdout
            .contains(&b'T')
    };

    let paused = control("pause");
    assert_eq!(paused["status"], "paused");
    eventually("the agent to stop", || is_stopped().then_some(()));
    let followed = site
        .call(OPERATOR, "output.monitor", json!({"run_id": paused["run_id"], "after": 1, "wait_secs": 60}))
        .ok();
    assert_eq!([&followed["status"], &followed["events"][0]["text"]], ["running", "working\n"]);
    assert!(control("resume")["status"] == "running" && !is_stopped());
    assert_eq!(control("terminate")["status"], "cancelled");
    eventually("the agent to end", || (!is_alive(pid)).then_some(()));
}

#[test]
fn teardown_and_reap_remove_nothing_outside_the_state_folder() {
    let (site, outside) = (Site::with_workflows(), Site::new());
    outside.write("precious/file", "kept");
    let precious = outside.path("precious");
    let links = format!(
        "ln -s {0} $WORK/folder; ln -s {0}/file $WORK/file; ln -s {0} $ANIMUS_ARTIFACTS/a; ln -s {0}/file $ANIMUS_ARTIFACTS/b",
        precious.display()
    );
    site.scripts("links", &[&format!("links: {links}")]);
    let run =
        |name: &str| site.line(ALICE, &format!("workflow execute --title t --workflow-ref {name}")).ok();
    let folder = |workflow: &Value| {
        PathBuf::from(
            site.call(OPERATOR, "environment.get", json!({"id": workflow["id"]})).ok()["path"]
                .as_str()
                .unwrap(),
        )
    };
    let artifacts = |workflow: &Value| {
        site.call(OPERATOR, "output.artifacts", json!({"run_id": workflow["phases"][0]["run_id"]})).ok()["artifacts"].take()
    };
    let (linked, replaced, paused) = (run("links"), run("links"), run("standard"));
    let place = folder(&replaced);
    std::fs::remove_dir_all(&place).unwrap();
    symlink(&precious, &place).unwrap();
    assert_eq!([artifacts(&linked), artifacts(&replaced)], [json!([]), json!([])]);

    for id in [precious.to_str().unwrap(), "../../..", ".", "/"] {
        site.call(OPERATOR, "environment.teardown", json!({"id": id})).err("not_found");
    }
    let reap =
        |flags: &str| each(&site.line(OPERATOR, &format!("environment reap {flags}")).ok()["nodes"], "id");
    assert_eq!(reap("--dry-run"), each(&json!([linked, replaced]), "id"));
    assert_eq!((reap("").len(), reap("").len()), (2, 0));
    assert!(place.symlink_metadata().is_err());

    // Even when the folder of all work folders has been swapped for a link.
    let place = folder(&paused);
    std::fs::rename(place.parent().unwrap(), outside.path("moved")).unwrap();
    symlink(outside.path("moved"), place.parent().unwrap()).unwrap();
    assert!(reap("--all").is_empty() && outside.path("moved").join(place.file_name().unwrap()).exists());
    assert_eq!(outside.read("precious/file"), "kept");
}

#[test]
fn the_log_is_read_by_level_time_and_count() {
    let site = Site::with_workflows();
    site.scripts("fail", &["fail: exit 1"]);
    for name in ["gate", "fail", "gate"] {
        site.line(OPERATOR, &format!("workflow execute --title t --workflow-ref {name}")).ok();
    }
    let levels = |flags: &str| {
        each(&site.line(OPERATOR, &format!("logs tail {flags}")).ok()["records"], "level").join(" ")
    };
    assert_eq!(
        ["--since 1h", "--level warn", "--limit 2", "--since 2999-01-01"].map(levels),
        ["info error info", "error", "error info", ""]
    );
}

#[test]
fn the_operators_server_has_resources_that_obey_the_policies() {
    let site = Site::new();
    site.task(ALICE, "alice's");
    for line in [
        "subject create --title chore",
        "subject create --title hush --labels secret",
        "subject create --kind requirement --title need",
        "daemon pause",
    ] {
        site.line(OPERATOR, line).ok();
    }
    site.policy(crate::site_policies::HIDE_SECRETS);
    let client = Client::start(&site, OPERATOR);
    assert!(client.service.peer_info().unwrap().capabilities.resources.is_some());
    let read = |uri: &str| {
        client.runtime.block_on(client.service.read_resource(ReadResourceRequestParams::new(uri)))
    };
    let uris = each(&json!(client.runtime.block_on(client.service.list_all_resources()).unwrap()), "uri");
    let texts: Vec<Value> = uris
        .iter()
        .map(|uri| {
            serde_json::from_str(json!(read(uri).unwrap())["contents"][0]["text"].as_str().unwrap()).unwrap()
        })
        .collect();
    assert_eq!(
        [
            each(&texts[0]["subjects"], "title"),
            each(&texts[1]["subjects"], "title"),
            each(&texts[2]["events"], "message")
        ],
        [["chore"], ["need"], ["the daemon was paused"]]
    );
    read("animus://project/other").unwrap_err();
}
