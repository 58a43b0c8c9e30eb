//! Other MCP servers behind the gateway.

mod approvals;
mod arguments;
mod config;
mod config_apply;
pub mod credentials;
mod elicitation;
mod everything;
mod flood;
mod habits;
mod import;
mod load;
pub mod mock;
mod partitions;
mod paths;
mod pins;
mod presets;
mod processes;
mod protect;
mod real_servers;
mod relaying;
mod remote;
mod resources;
mod review;
mod sandbox;
mod setup;
mod sign_in;
mod spending;
mod tenants;

use serde_json::{Value, json};

use crate::isolation::Case;
use crate::support::*;

pub const PERMIT_UPSTREAMS: &str = r#"permit(principal, action in Action::"upstream-tool", resource);"#;

pub fn cases() -> Vec<Case> {
    fn unpinned(site: &Site, _: Who) -> Value {
        configure(site, json!({"mock": mock::Mock::new([]).entry(json!({}))}));
        json!({})
    }
    vec![
        Case::new("upstream.list", unpinned).gives(r#""name":"mock""#),
        Case::new("upstream.pin", unpinned).changes("upstream list", "mock.look"),
        Case::new("upstream.import", |site, _| {
            let entry = import::entry_of(&mock::Mock::new([]));
            site.write("client.json", json!({"mcpServers": {"mock": entry}}).to_string());
            json!({"file": site.path("client.json")})
        })
        .changes("upstream list", "mock.look"),
        Case::new("upstream.add", |_, _| json!({"name": "added", "server": ["/bin/false"]}))
            .fails("unavailable", "did not start"),
        Case::new("upstream.remove", |_, _| json!({"name": "absent"})).fails("not_found", "absent"),
        Case::new("setup", |_, _| json!({})).gives("planned"),
        Case::new("doctor", |_, _| json!({})),
        Case::new("config.apply", |site, _| {
            site.write("next/gate.yaml", "upstreams: {applied: {command: x, shared: true}}");
            site.write("next/policies/site.cedar", "");
            json!({"folder": site.path("next")})
        })
        .changes("upstream list", "applied"),
        Case::new("credential.rotate", |_, _| json!({})).gives("key_id"),
        Case::new("credential.keys", |_, _| json!({})).gives("P-256"),
        Case::new("credential.set", |site, _| {
            let entry =
                json!({"command": "x", "env": {"TOKEN": "${credential}"}, "credential": {"kind": "secret"}});
            configure(site, json!({"notes": entry}));
            json!({"upstream": "notes", "secret": "opensesame"})
        }),
        Case::new("credential.list", |_, _| json!({})),
        Case::new("credential.remove", |_, _| json!({"upstream": "notes"})),
    ]
}

fn configured(upstreams: Value) -> Site {
    let site = Site::new();
    configure(&site, upstreams);
    site
}

fn configure(site: &Site, upstreams: Value) {
    site.write(".animus/gate.yaml", format!("{:#}", json!({"upstreams": upstreams})));
}

#[track_caller]
fn pinned(upstreams: Value) -> Site {
    let site = configured(upstreams);
    site.policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").ok();
    site
}

/// Adds policies to the permit of every upstream tool.
fn restrict(site: &Site, policies: &str) {
    site.policy(&format!("{PERMIT_UPSTREAMS}\n{policies}"));
}

/// What the mock says that it was sent.
#[track_caller]
fn seen(outcome: Outcome) -> Value {
    outcome.ok()["structuredContent"].take()
}

/// An upstream tool's result, or the gateway's refusal, which is in the result's text.
#[track_caller]
pub fn outcome(result: Value) -> Outcome {
    let text = result["content"][0]["text"].as_str().unwrap_or_default();
    match serde_json::from_str::<Value>(text) {
        Ok(mut refusal) if result["isError"] == true => Outcome(Err(refusal["error"].take())),
        _ => Outcome(Ok(result)),
    }
}

#[track_caller]
fn ask(client: &Client, tool: &str, arguments: Value) -> Outcome {
    outcome(client.raw(tool, arguments).unwrap())
}

fn kill(pid: &Value) {
    let pid = rustix::process::Pid::from_raw(pid.as_i64().unwrap().try_into().unwrap()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
}
