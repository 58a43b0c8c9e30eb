//! Reaching people: the API, the console and webhooks, and blocking, exporting and erasing them.

mod api;
mod console;
mod holders;
mod waiting;
pub mod webhooks;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::history::{AGENT, ASKS, assistant, outbox, read_inbox, send};
use crate::http::issuer::{AUDIENCE, ISSUER, Key, jwks};
use crate::http::served::{Sending, Served};
use crate::isolation::Case;
use crate::support::*;

const API: &str = "https://gate.example.com/v1";

pub fn cases() -> Vec<Case> {
    fn account(_: &Site, _: Who) -> Value {
        json!({"user": "carol", "tenant": "acme"})
    }
    fn tenant(_: &Site, _: Who) -> Value {
        json!({"tenant": "initech"})
    }
    vec![
        Case::new("console", |_, _| json!({})),
        Case::new("audit.mine", |_, _| json!({})),
        Case::new("audit.tenant", |site, _| {
            add_settings(site, "audit: {tenant_wide: true}");
            json!({})
        }),
        Case::new(
            "credential.connect",
            |_, _| json!({"upstream": "notes", "redirect_uri": "http://127.0.0.1", "secret": "a b"}),
        )
        .fails("not_found", "connected by OAuth"),
        Case::new("webhook.deliver", |_, _| json!({})).gives("waiting"),
        Case::new("account.block", account).gives(r#""changed":true"#),
        Case::new("account.unblock", account).gives(r#""changed":false"#),
        Case::new("account.export", |site, _| json!({"user": "carol", "file": site.path("all.tar")}))
            .gives("all.tar"),
        Case::new("account.erase", |_, _| json!({"user": "carol", "yes": true})).gives("rows"),
        Case::new("tenant.block", tenant).gives(r#""changed":true"#),
        Case::new("tenant.unblock", tenant).gives(r#""changed":false"#),
        Case::new("tenant.export", |site, _| json!({"tenant": "initech", "file": site.path("all.tar")}))
            .gives("all.tar"),
        Case::new("tenant.erase", |_, _| json!({"tenant": "initech", "yes": true})).gives("rows"),
    ]
}

fn add_settings(site: &Site, settings: &str) {
    let before = std::fs::read_to_string(site.path(".animus/gate.yaml")).unwrap_or_default();
    site.write(".animus/gate.yaml", format!("{before}{settings}\n"));
}

/// With the API, for the client `portal`.
pub fn serve(site: Site) -> Served {
    serve_under(&["env"], site)
}

fn serve_under(wrapper: &[&str], site: Site) -> Served {
    let key = Key::new("first");
    let identity = json!({"tenant": "org", "claims": "roles"});
    let http = json!({"issuer": ISSUER, "audience": AUDIENCE, "jwks": "keys.json", "identity": identity});
    add_settings(&site, &format!("http: {http}\napi: {}", json!({"audience": API, "clients": ["portal"]})));
    site.write("keys.json", jwks(&[&key]));
    Served::launch(wrapper, site.into(), key.into(), &["--http", "localhost:0"])
}

fn api_token(served: &Served, who: Who) -> String {
    let actor: Value = serde_json::from_str(who[1]).unwrap();
    served.key.token(json!({"aud": API, "client_id": "portal", "sub": actor["user_id"], "org": actor["tenant_id"], "roles": actor["claims"]}))
}

fn request(served: &Served, token: &str, tool: &str) -> RequestBuilder {
    served.request(Method::POST, &format!("/v1/call/{}", full_name(tool))).bearer_auth(token)
}

pub fn call(served: &Served, who: Who, tool: &str, arguments: Value) -> Outcome {
    let answer = request(served, &api_token(served, who), tool).json(&arguments).answer();
    let mut envelope = answer.json();
    assert_eq!(envelope["ok"], answer.status == 200, "{}", answer.text);
    Outcome(if answer.status == 200 { Ok(envelope["data"].take()) } else { Err(envelope["error"].take()) })
}

/// Gives the id of a mail of Alice's agent that waits for her.
fn hold(site: &Site) -> String {
    read_inbox(site, AGENT);
    send(site, AGENT).denied_by(ASKS)["details"]["interaction_id"].as_str().unwrap().to_owned()
}

fn ask(site: &Site, who: Who, question: &str) -> String {
    let asked = site.call(who, "agent.ask", json!({"question": question, "wait": "suspend"})).ok();
    asked["interaction_id"].as_str().unwrap().to_owned()
}
