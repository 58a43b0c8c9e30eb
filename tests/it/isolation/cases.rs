//! One call of each operation.

use serde_json::{Value, json};

use super::{Case, PRIVATE};
use crate::support::*;

pub fn site() -> Site {
    Site::new()
}

pub fn all() -> Vec<Case> {
    [subjects(), others(), gaps(), crate::upstream::cases()].into_iter().flatten().collect()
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

fn others() -> Vec<Case> {
    vec![
        Case::new("tools.list", |_, _| json!({})),
        Case::new("tools.search", |_, _| json!({"query": "subject"})),
        Case::new("audit.list", |_, _| json!({})),
        Case::new("audit.prune", |_, _| json!({"before": "30d"})),
        Case::new("init", |_, _| json!({})),
    ]
}

fn gaps() -> Vec<Case> {
    let gaps = catalog().into_iter().filter(|entry| entry["groups"][2].as_str().unwrap().starts_with("gap-"));
    gaps.map(|entry| {
        Case::new(entry["name"].as_str().unwrap()["animus.".len()..].to_owned().leak(), |_, _| json!({}))
    })
    .collect()
}
