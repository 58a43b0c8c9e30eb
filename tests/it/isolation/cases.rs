//! One call of each operation.

use serde_json::{Value, json};

use super::{Case, PRIVATE};
use crate::support::*;

pub fn site() -> Site {
    Site::with_workflows()
}

pub fn all() -> Vec<Case> {
    let own = [workflows(), inbox(), subjects(), others(), super::gaps::cases()];
    own.into_iter()
        .chain([
            crate::review::cases(),
            crate::review::who_can::cases(),
            crate::audit_chain::cases(),
            crate::upstream::cases(),
            crate::history::cases(),
            crate::people::cases(),
            crate::application::cases(),
        ])
        .flatten()
        .collect()
}

fn subjects() -> Vec<Case> {
    fn any(site: &Site, owner: Who) -> Value {
        site.task(owner, PRIVATE);
        json!({"kind": "task"})
    }
    vec![
        Case::new("subject.list", any),
        Case::new("subject.next", any),
        Case::new("subject.create", |_, _| json!({"title": "new"})),
        Case::new("subject.batch-create", |_, _| json!({"items": [{"title": "new"}]})),
        Case::new("subject.get", |site, owner| json!({"id": site.task(owner, PRIVATE)})).naming("/id"),
        Case::new("subject.update", |site, owner| json!({"id": site.task(owner, PRIVATE), "priority": "p0"}))
            .naming("/id"),
        Case::new("subject.status", |site, owner| json!({"id": site.task(owner, PRIVATE), "status": "done"}))
            .naming("/id"),
        Case::new("subject.delete", |site, owner| json!({"id": site.task(owner, PRIVATE), "yes": true}))
            .naming("/id"),
        Case::new("subject.delete", |site, owner| json!({"id": site.task(owner, PRIVATE)})).naming("/id"),
        Case::new(
            "subject.batch-update",
            |site, owner| json!({"items": [{"id": site.task(owner, PRIVATE), "priority": "p0"}]}),
        )
        .naming("/items/0/id"),
    ]
}

fn workflows() -> Vec<Case> {
    fn gated(site: &Site, owner: Who) -> Value {
        site.call(owner, "workflow.execute", json!({"title": PRIVATE, "workflow_ref": "gate"})).ok()
    }
    fn by_id(site: &Site, owner: Who) -> Value {
        json!({"id": gated(site, owner)["id"]})
    }
    fn confirmed(site: &Site, owner: Who) -> Value {
        let id = &gated(site, owner)["id"];
        json!({"id": id, "confirm": id})
    }
    fn ruling(site: &Site, owner: Who) -> Value {
        json!({"workflow_id": gated(site, owner)["id"], "phase": "review", "note": "because"})
    }
    fn paused(site: &Site, owner: Who) -> Value {
        let id = site.start(owner, "standard");
        site.until(&id, "paused");
        site.call(owner, "workflow.pause", json!({"id": id, "confirm": id})).ok();
        site.call(owner, "workflow.phase.approve", json!({"workflow_id": id, "phase": "review"})).ok();
        site.until(&id, "paused");
        json!({"id": id})
    }
    fn for_subject(site: &Site, owner: Who) -> Value {
        json!({"subject_id": site.task(owner, PRIVATE), "workflow_ref": "gate"})
    }
    vec![
        Case::new("workflow.run", for_subject).naming("/subject_id"),
        Case::new("workflow.execute", for_subject).naming("/subject_id"),
        Case::new("workflow.run-multiple", |site, owner| json!({"runs": [for_subject(site, owner)]})).naming("/runs/0/subject_id"),
        Case::new("workflow.list", |site, owner| json!({"workflow_ref": gated(site, owner)["workflow_ref"]})),
        Case::new("workflow.get", by_id).naming("/id"),
        Case::new("workflow.decisions", by_id).naming("/id"),
        Case::new("workflow.checkpoints.list", by_id).naming("/id"),
        Case::new("workflow.resume", paused).naming("/id"),
        Case::new("workflow.pause", confirmed).naming("/id"),
        Case::new("workflow.cancel", confirmed).naming("/id"),
        Case::new("workflow.phase.approve", ruling).naming("/workflow_id"),
        Case::new("workflow.phase.reject", ruling).naming("/workflow_id"),
        Case::new("output.run", |site, owner| json!({"run_id": gated(site, owner)["phases"][0]["run_id"]})).naming("/run_id"),
        Case::new("output.run", |site, owner| json!({"workflow_id": gated(site, owner)["id"]})).naming("/workflow_id"),
        Case::new("output.phase-outputs", |site, owner| json!({"workflow_id": gated(site, owner)["id"]})).naming("/workflow_id"),
        Case::new("agent.ask", |site, owner| json!({"question": "?", "wait": "suspend", "workflow_id": gated(site, owner)["id"]})).naming("/workflow_id"),
    ]
}

fn inbox() -> Vec<Case> {
    fn asked(site: &Site, owner: Who) -> Value {
        site.call(owner, "agent.ask", json!({"question": PRIVATE, "wait": "suspend"})).ok()["interaction_id"]
            .take()
    }
    fn granted(site: &Site, owner: Who) -> Value {
        json!({"id": site.call(owner, "grant.create", json!({"tool": "animus.subject.get", "scope": PRIVATE, "expires": "1d"})).ok()["id"]})
    }
    vec![
        Case::new(
            "agent.request_approval",
            |site, owner| json!({"action": "a", "wait": "suspend", "task_id": site.task(owner, PRIVATE)}),
        )
        .naming("/task_id"),
        Case::new("interactions.list", |site, owner| json!({"all": asked(site, owner).is_string()})),
        Case::new("interactions.show", |site, owner| json!({"id": asked(site, owner)})).naming("/id"),
        Case::new("interactions.answer", |site, owner| json!({"id": asked(site, owner), "text": "yes"}))
            .naming("/id"),
        Case::new(
            "grant.create",
            |_, _| json!({"tool": "animus.subject.get", "scope": "writer", "expires": "1d"}),
        ),
        Case::new("grant.list", |site, owner| json!({"all": granted(site, owner).is_object()})),
        Case::new("grant.get", granted).naming("/id"),
        Case::new("grant.revoke", granted).naming("/id"),
    ]
}

fn others() -> Vec<Case> {
    let backup = Case::new("backup", |site, _| json!({"file": site.path("copy.db")}));
    vec![
        Case::new("tools.list", |_, _| json!({})),
        Case::new("tools.search", |_, _| json!({"query": "subject"})),
        Case::new("audit.list", |_, _| json!({})),
        Case::new("audit.prune", |site, owner| {
            site.task(owner, "audited");
            json!({"before": jiff::Timestamp::now().to_string()})
        })
        .changes("audit list", "animus.subject.create"),
        Case::new("workflow.config.get", |_, _| json!({})),
        Case::new("workflow.config.validate", |_, _| json!({})),
        Case::new("agent.list", |_, _| json!({})),
        Case::new("agent.get", |_, _| json!({"id": "writer"})),
        Case::new("config.path", |_, _| json!({})).gives(".animus"),
        match std::env::var_os("ANIMUS_TEST_POSTGRES") {
            None => backup.gives("copy.db"),
            Some(_) => backup.fails("conflict", "pg_dump"),
        },
        Case::new("store.migrate", |_, _| json!({"to": "mysql://db"})).fails("invalid_input", "postgres://"),
        Case::new("init", |_, _| json!({})).gives("gate.yaml"),
    ]
}
