//! What keeps the server from starting, and what its health says.

use reqwest::Method;
use serde_json::json;

use super::issuer::Key;
use super::served::*;
use crate::support::*;

const SERVE: &str = "mcp serve --http 127.0.0.1:0";

#[test]
fn http_is_refused_with_any_identity_but_a_tokens() {
    let site = configured(&Key::new("first"), json!({}));
    site.line(ALICE, SERVE).fails("invalid_input", "identity flags");
    for flag in [
        "--management",
        "--hop a",
        "--agent-id a",
        "--workflow-id w",
        "--origin chat",
        "--responder bob",
        "--grant-scope s",
    ] {
        site.line(OPERATOR, &format!("{SERVE} {flag}")).fails("invalid_input", "identity flags");
    }
    let mut in_phase = site.command(&["mcp", "serve"], &["--http", "127.0.0.1:0", "--json"]);
    Outcome::of(in_phase.env("ANIMUS_PIN", "/nowhere").output().unwrap())
        .fails("invalid_input", "inside a phase");
}

#[test]
fn listening_beyond_loopback_needs_a_flag_and_a_public_url() {
    // With no keys to read, the server would not get as far as listening if these checks were lost.
    let site = configured(&Key::new("first"), json!({"jwks": "absent.json"}));
    for address in ["0.0.0.0:0", "[::]:0"] {
        site.line(OPERATOR, &format!("mcp serve --http {address}")).fails("invalid_input", "--allow-remote");
        site.line(OPERATOR, &format!("mcp serve --http {address} --allow-remote"))
            .fails("invalid_input", "`http.resource`");
    }
    site.line(OPERATOR, "mcp serve --http 8080").fails("invalid_input", "an IP address and a port");
    site.line(OPERATOR, "mcp serve --allow-remote").fails("invalid_input", "--http");
}

#[test]
fn there_is_no_serving_without_verification() {
    Site::new().line(OPERATOR, SERVE).fails("invalid_input", "needs an `http` section");
    let key = Key::new("first");
    for (changes, code, cause) in [
        (json!({"audience": null}), "invalid_input", "`resource` or `audience`"),
        (json!({"issuer": ""}), "invalid_input", "the issuer is blank"),
        (json!({"verify": false}), "invalid_input", "verify"),
        (json!({"identity": {"tenant": null}}), "invalid_input", "name a claim"),
        (json!({"identity": {"tenant_id": "org"}}), "invalid_input", "tenant_id"),
        (json!({"resource": "http://gate.example.com/mcp"}), "invalid_input", "must be an https URL"),
        (json!({"jwks": "ftp://127.0.0.1/keys"}), "invalid_input", "must be an https URL"),
        (json!({"jwks": "absent.json"}), "unavailable", "cannot read absent.json"),
        (json!({"allowed_origins": ["*"]}), "invalid_input", "is not an origin"),
        (json!({"scopes": ["a\"b"]}), "invalid_input", "one ASCII word"),
        (json!({"limits": {"calls": 0}}), "invalid_input", "gate.yaml:1"),
    ] {
        configured(&key, changes).line(OPERATOR, SERVE).fails(code, cause);
    }
    for (keys, cause) in [
        (json!({"keys": [{"kty": "oct", "k": "c2hhcmVk"}]}), "no public signing key"),
        (key.jwk(), "a list of `keys`"),
    ] {
        configured(&key, json!({}))
            .write("keys.json", keys.to_string())
            .line(OPERATOR, SERVE)
            .fails("invalid_input", cause);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let served = Served::start(json!({}));
    let address = served.base.trim_start_matches("http://");
    let second = served.site.line(OPERATOR, &format!("mcp serve --http {address}"));
    second.fails("unavailable", &format!("cannot listen on {address}"));
}

#[test]
fn a_broken_policy_fails_health_and_calls_until_it_is_mended() {
    let key = Key::new("first");
    let site = configured(&key, json!({}));
    site.policy("forbid(");
    let served = Served::on(site, key);
    let health = || served.request(Method::GET, "/health").header("Host", "balancer.internal").answer();
    assert_eq!((health().status, health().json()), (503, json!({"status": "unavailable"})));
    let answer = served.try_token(&served.token("alice")).json();
    assert_eq!(answer["result"]["structuredContent"]["error"]["code"], "unavailable");

    served.site.policy("");
    eventually("health", || (health().json()["status"] == "ok").then_some(()));
    served.try_token(&served.token("alice")).result();
    assert_eq!(health().json()["rule_set_hash"], served.site.audit("subject.list")[1]["rule_set_hash"]);
}
