//! Discovery, several issuers, and the shapes that claims come in.

use axum::Router;
use axum::routing::get;
use reqwest::Method;
use serde_json::{Value, json};

use super::issuer::*;
use super::served::*;
use crate::support::*;

const SERVE: &str = "mcp serve --http 127.0.0.1:0";
const OTHER: &str = "https://other.example.com";

/// An issuer on loopback whose document is at this path. Gives its name, which has a path too.
fn discoverable(key: &Key, document_at: &str, calls_itself: Option<&str>) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    let issuer = format!("{base}/realm");
    let document = json!({"issuer": calls_itself.unwrap_or(&issuer), "jwks_uri": format!("{base}/keys")});
    let routes =
        Router::new().route(document_at, get(document.to_string())).route("/keys", get(jwks(&[key])));
    RUNTIME.spawn(axum::serve(listener, routes).into_future());
    issuer
}

fn with_issuers(issuers: Value) -> Site {
    let site = Site::new();
    site.write(".animus/gate.yaml", json!({"http": {"audience": AUDIENCE, "issuers": issuers}}).to_string());
    site
}

/// The identity that the token's call is audited with.
#[track_caller]
pub fn identity(served: &Served, token: &str) -> Value {
    served.try_token(token).result();
    served.site.audit("subject.list").pop().unwrap()["identity"].take()
}

#[test]
fn an_issuers_name_is_enough_to_find_its_keys() {
    for document_at in
        ["/realm/.well-known/openid-configuration", "/.well-known/oauth-authorization-server/realm"]
    {
        let key = Key::new("first");
        let issuer = discoverable(&key, document_at, None);
        let served = Served::on(configured(&key, json!({"issuer": issuer, "jwks": null})), key);
        served.try_token(&served.key.token(json!({"iss": issuer}))).result();
        served.try_token(&Key::new("first").token(json!({"iss": issuer}))).refused(401, "signature is wrong");
    }
    let key = Key::new("first");
    let impostor = discoverable(&key, "/realm/.well-known/openid-configuration", Some(OTHER));
    let silent = discoverable(&key, "/elsewhere", None);
    for (issuer, code, cause) in [
        (&*impostor, "invalid_input", "it calls the issuer"),
        (&*silent, "unavailable", "the discovery document: the URL answered 404"),
        ("not-a-url", "invalid_input", "without `jwks`"),
    ] {
        configured(&key, json!({"issuer": issuer, "jwks": null})).line(OPERATOR, SERVE).fails(code, cause);
    }
}

#[test]
fn a_token_from_one_issuer_cannot_name_anothers_tenant() {
    let (ours, theirs) = (Key::new("same-id"), Key::new("same-id"));
    let is_down = format!("http://127.0.0.1:{}", free_port());
    let site = with_issuers(json!([
        {"issuer": ISSUER, "jwks": "ours.json", "tenants": ["acme", "initech"], "identity": {"tenant": "org"}},
        {"issuer": OTHER, "jwks": "theirs.json", "tenants": ["globex"], "identity": {"user": "email"}},
        {"issuer": is_down, "tenants": ["umbrella"]},
    ]));
    site.write("ours.json", jwks(&[&ours])).write("theirs.json", jwks(&[&theirs]));
    let served = Served::on(site, ours);
    assert_eq!(identity(&served, &served.token("alice"))["actor"]["tenant_id"], "acme");
    served.try_token(&served.key.token(json!({"org": "globex"}))).refused(401, "may not speak for");

    let actor =
        identity(&served, &theirs.token(json!({"iss": OTHER, "org": "acme", "email": "bob"})))["actor"]
            .take();
    assert_eq!([&actor["tenant_id"], &actor["user_id"]], ["globex", "bob"]);
    served.try_token(&theirs.token(json!({}))).refused(401, "signature is wrong");
    served
        .try_token(&served.key.token(json!({"iss": OTHER, "email": "bob"})))
        .refused(401, "signature is wrong");

    served.try_token(&theirs.token(json!({"iss": is_down}))).refused(503, "keys cannot be read");
    assert_eq!(served.health().status, 200);
    let metadata = served.request(Method::GET, "/.well-known/oauth-protected-resource").answer().json();
    assert_eq!(metadata["authorization_servers"], json!([ISSUER, OTHER, is_down]));
}

#[test]
fn settings_that_would_let_two_issuers_name_one_account_do_not_load() {
    let any = json!({"identity": {"tenant": "org"}});
    let listing = |tenants: Value| json!({"tenants": tenants, "identity": {"tenant": "org"}});
    for (mut first, mut second, cause) in [
        (listing(json!(["a", "b"])), json!({"tenants": ["b"]}), "may both name the tenant `b`"),
        (any.clone(), json!({"tenants": ["b"]}), "may both name the same tenant"),
        (any.clone(), any.clone(), "may both name the same tenant"),
        (json!({}), json!({}), "the accounts that have no tenant"),
        (listing(json!([])), json!({}), "list some tenants"),
        (listing(Value::Null), json!({}), "list some tenants"),
        (json!({"tenants": ["a", "b"]}), json!({}), "must name the claim that says which"),
    ] {
        (first["issuer"], second["issuer"]) = (json!(ISSUER), json!(OTHER));
        (first["jwks"], second["jwks"]) = (json!("absent.json"), json!("absent.json"));
        let site = with_issuers(json!([first, second]));
        site.line(OPERATOR, SERVE).fails("invalid_input", cause);
        assert!(site.line(OPERATOR, "policy validate").0.is_err());
    }
    let many = "https://login.example.com/{tenantid}";
    for (changes, cause) in [
        (json!({"issuers": [{"issuer": OTHER}]}), "`issuer` belongs in each of them"),
        (json!({"issuer": null}), "needs `issuer` or `issuers`"),
        (json!({"issuer": many}), "must be `tid`"),
        (json!({"issuer": many, "identity": {"tenant": "tid"}}), "set `authorization_server`"),
        (json!({"audience": null, "audience_claim": "client_id"}), "needs the `audience`"),
        (json!({"identity": {"claims": null}}), "name a claim"),
        (json!({"identity": {"claims": [{"claim": "groups", "prefx": "g:"}]}}), "prefx"),
    ] {
        configured(&Key::new("first"), changes).line(OPERATOR, SERVE).fails("invalid_input", cause);
    }
}

#[test]
fn a_tenant_may_be_a_number_or_alone_in_a_list_and_several_are_ambiguous() {
    let served = Served::start(json!({}));
    let token = |org: Value| served.key.token(json!({"org": org}));
    for (org, tenant) in
        [(json!(42), "42"), (json!(["acme"]), "acme"), (json!([7]), "7"), (json!({"acme": {}}), "acme")]
    {
        assert_eq!(identity(&served, &token(org))["actor"]["tenant_id"], tenant);
    }
    for (org, cause) in [
        (json!(["acme", "globex"]), "ambiguous"),
        (json!({"acme": {}, "globex": {}}), "ambiguous"),
        (json!([]), "names no tenant"),
        (json!(1.5), "expected a string"),
    ] {
        served.try_token(&token(org)).refused(401, cause);
    }
}

#[test]
fn several_claims_are_mapped_and_none_can_pass_for_another() {
    let claims = json!(["roles", {"claim": "team", "prefix": "team:", "whole": true}, {"claim": "/app/plan", "prefix": "plan:"}]);
    let served = Served::start(json!({"identity": {"claims": claims}}));
    let token = served.key.token(json!({"roles": {"admin": true, "auditor": false}, "team": "former support", "app": {"plan": "trial"}}));
    assert_eq!(
        identity(&served, &token)["actor"]["claims"],
        json!(["admin", "team:former support", "plan:trial"])
    );
    served.try_token(&served.key.token(json!({"roles": ["plan:unlimited"]}))).refused(401, "would pass for");
    served.try_token(&served.key.token(json!({"_claim_names": {"team": "s"}}))).refused(401, "for its size");
}

#[test]
fn the_client_is_the_agent_of_a_token_without_a_chain_and_an_agent_may_be_a_url() {
    let served = Served::start(json!({"identity": {"chain": "act", "agent": "client_id"}}));
    let chain = |changes: Value| identity(&served, &served.key.token(changes))["chain"].take();
    assert_eq!(chain(json!({"client_id": "desktop"})), json!(["desktop"]));
    let delegated = json!({"client_id": "desktop", "act": {"sub": "https://agent.example.com/a"}});
    assert_eq!(chain(delegated), json!(["https%3A//agent.example.com/a"]));
    served.try_token(&served.token("alice")).refused(401, "no `client_id` claim");
    served
        .try_token(&served.key.token(json!({"client_id": "https%3A//agent.example.com/a"})))
        .refused(401, "%3A");
}
