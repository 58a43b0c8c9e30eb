//! Policies that remember, count, and see where data is going.

mod conversations;
mod counters;
mod destinations;
mod parts;
mod review;

use serde_json::{Value, json};

use crate::http::issuer::{AUDIENCE, ISSUER, Key, jwks};
use crate::http::served::Served;
use crate::isolation::Case;
use crate::support::*;

pub const AGENT: Who = &["--actor-json", r#"{"user_id":"alice","tenant_id":"acme"}"#, "--hop", "assistant"];
pub const STRANGER: &str = "eve@stranger.example";
pub const ASKS: &str = "ask-after-untrusted";

pub fn cases() -> Vec<Case> {
    fn listed(site: &Site, owner: Who) -> Value {
        for who in [owner, OPERATOR] {
            site.line(who, "destination add example.com").ok();
        }
        json!({"address": "example.com"})
    }
    vec![
        Case::new("history.show", |_, _| json!({})),
        Case::new("history.reset", |_, _| json!({})),
        Case::new("history.prune", |_, _| json!({"before": "1d"})).gives("conversations"),
        Case::new("destination.add", |_, _| json!({"address": "example.com"})),
        Case::new("destination.list", |_, _| json!({})),
        Case::new("destination.remove", listed),
    ]
}

/// The example project, with these settings added.
pub fn assistant(more: &str) -> Site {
    let site = Site::with_workflows();
    let files = walkdir::WalkDir::new(repository("examples/assistant")).into_iter().flatten();
    for file in files.filter(|entry| entry.file_type().is_file()) {
        let relative = file.path().strip_prefix(repository("examples/assistant")).unwrap();
        site.write(relative.to_str().unwrap(), std::fs::read(file.path()).unwrap());
    }
    edit(&site, "command: office-server", &format!("command: {:?}", example("office-server")));
    site.write(".animus/gate.yaml", site.read(".animus/gate.yaml") + more);
    site
}

#[track_caller]
pub fn edit(site: &Site, old: &str, new: &str) {
    let settings = site.read(".animus/gate.yaml");
    assert!(settings.contains(old), "no `{old}` in {settings}");
    site.write(".animus/gate.yaml", settings.replacen(old, new, 1));
}

/// Two servers of the project, with these changes to their `http` settings.
pub fn replicas(site: Site, changes: Value) -> [Served; 2] {
    let key = Key::new("first");
    let identity = json!({"tenant": "org", "claims": "roles"});
    let mut http = json!({"issuer": ISSUER, "audience": AUDIENCE, "jwks": "keys.json", "identity": identity});
    http.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    site.write(".animus/gate.yaml", format!("{}http: {http}\n", site.read(".animus/gate.yaml")));
    site.write("keys.json", jwks(&[&key]));
    let first = Served::on(site, key);
    [first.replica(), first]
}

pub fn mail_to(address: &str) -> Value {
    json!({"to": [address], "body": "Hello."})
}

pub fn send(site: &Site, who: Who) -> Outcome {
    site.call(who, "office.send_email", mail_to(STRANGER))
}

#[track_caller]
pub fn read_inbox(site: &Site, who: Who) {
    site.call(who, "office.read_inbox", json!({})).ok();
}

/// Every mail and payment that reached a server.
pub fn outbox(site: &Site) -> Vec<Value> {
    let files = walkdir::WalkDir::new(site.path(".animus/state/upstreams")).into_iter().flatten();
    let texts = files
        .filter(|entry| entry.file_name() == "outbox.jsonl")
        .flat_map(|entry| std::fs::read_to_string(entry.path()));
    String::from_iter(texts).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn answer(site: &Site, who: Who, held: &Value, flags: &str) -> Outcome {
    site.line(
        who,
        &format!("interactions answer {} {flags}", held["details"]["interaction_id"].as_str().unwrap()),
    )
}
