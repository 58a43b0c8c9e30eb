//! Calling each upstream as its user: with that user's own credential and session.

mod assertions;
mod keys;
mod secrets;
pub mod service;
mod sessions;
mod tokens;

use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};

use super::{PERMIT_UPSTREAMS, seen};
use crate::http::issuer::Key;
use crate::http::served::{self, Served};
use crate::support::*;
use service::Service;

fn secret() -> Value {
    json!({"kind": "secret"})
}

pub fn with_stdin(mut command: Command, text: &str) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Outcome::of(command.arg("--json").stdin(file.reopen().unwrap()).output().unwrap())
}

/// For the upstream `notes`.
fn set(site: &Site, who: Who, secret: &str) -> Outcome {
    with_stdin(site.command(who, &["credential", "set", "--upstream", "notes"]), &format!("{secret}\n"))
}

/// A site that can be served over HTTP, whose upstream `notes` is pinned and permitted.
fn site_with(notes: Value) -> (Site, Key) {
    let key = Key::new("first");
    let site = served::configured(&key, json!({}));
    add_notes(&site, notes);
    (site, key)
}

pub fn add_notes(site: &Site, notes: Value) {
    let settings = format!("{}upstreams: {}\n", site.read(".animus/gate.yaml"), json!({"notes": notes}));
    site.write(".animus/gate.yaml", settings).write(".animus/policies/upstreams.cedar", PERMIT_UPSTREAMS);
    let given: &[&str] = if notes["credential"] == secret() { &["--credential", "-"] } else { &[] };
    with_stdin(site.command(OPERATOR, &[&["upstream", "pin", "notes"], given].concat()), "for-pinning").ok();
}

fn look(site: &Site, who: Who) -> Outcome {
    site.call(who, "notes.look", json!({}))
}

pub fn claims_of(token: &str) -> Value {
    let payload = base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice(&payload).unwrap()
}

#[test]
fn settings_that_would_mix_callers_up_or_show_a_credential_do_not_load() {
    let client = json!({"kind": "client", "issuer": "https://login.example.com", "client_id": "gate", "audience": "notes"});
    let mut exchange = client.clone();
    exchange["kind"] = json!("exchange");
    let assertion = json!({"kind": "assertion", "audience": "notes"});
    let remote = json!({"url": "https://notes.example.com", "headers": {"X-Key": "${credential}"}});
    let program = json!({"command": "x", "env": {"KEY": "${credential}"}});
    for (base, settings, cause) in [
        (&remote, json!({"per": "account"}), "names its owner"),
        (&remote, json!({"per": "tenant", "credential": client}), "names its owner"),
        (&remote, json!({"per": "account", "shared": true}), "either `shared` or `per`"),
        (&remote, json!({"shared": true, "credential": secret()}), "cannot be `shared`"),
        (&remote, json!({"per": "tenant", "credential": exchange}), "needs `per: account`"),
        (&remote, json!({"per": "team", "credential": secret()}), "account, tenant"),
        (&remote, json!({"headers": {}, "credential": secret()}), "nothing uses the credential"),
        (&remote, json!({"url": "https://${credential}.example.com", "credential": secret()}), "`url`"),
        (&remote, json!({"credential": {"kind": "secret", "audience": "a"}}), "has no `audience`"),
        (&remote, json!({"credential": {"kind": "assertion"}}), "needs `audience`"),
        (
            &remote,
            json!({"credential": {"kind": "client", "scopes": ["a"], "issuer": "http://login.example.com"}}),
            "https",
        ),
        (&remote, json!({"shared": true, "sandbox": {}}), "go with a `command`"),
        (&program, json!({"per": "tenant", "credential": assertion}), "names one user"),
        (
            &program,
            json!({"args": ["--key=${credential}"], "expand_args": true, "credential": secret()}),
            "`ps`",
        ),
        (&program, json!({"shared": true, "seed": "seed"}), "`seed` needs {partition_dir}"),
    ] {
        let mut entry = base.clone();
        entry.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        super::configured(json!({"notes": entry})).line(OPERATOR, "subject list").fails("unavailable", cause);
    }
    let taken_by_no_group = json!({"command": "x", "shared": true});
    super::configured(json!({"store": taken_by_no_group, "credential": taken_by_no_group}))
        .line(ALICE, "subject list")
        .ok();
}
