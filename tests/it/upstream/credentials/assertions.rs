//! JWTs that the gateway signs.

use reqwest::Method;

use super::*;
use crate::hosting::Program;
use crate::http::served::Sending;

fn assertion() -> Value {
    json!({"kind": "assertion", "audience": "https://notes.example.com"})
}

#[test]
fn an_assertion_names_the_user_the_tenant_and_the_chain_even_in_a_tenants_session() {
    let service = Service::start();
    let (site, key) = site_with(service.entry(assertion(), json!({"per": "tenant"})));
    look(&site, &with(ALICE, &["--hop", "planner", "--hop", "writer"])).ok();
    let claims = claims_of(&service.last_call().bearer);
    assert_eq!([&claims["sub"], &claims["user_id"], &claims["tenant_id"]], ["acme/alice", "alice", "acme"]);
    assert_eq!(claims["act"], json!({"sub": "writer", "act": {"sub": "planner"}}));
    assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 300);

    let served = Served::on(site, key);
    let calls = ["alice", "bob", "alice"].map(|user| {
        assert_eq!(
            seen(served.outcome(&served.token(user), "notes.look", json!({})))["bearer"],
            "${credential}"
        );
        service.last_call()
    });
    assert_eq!(claims_of(&calls[1].bearer)["user_id"], "bob");
    assert!(calls[0].bearer == calls[2].bearer && calls.iter().all(|call| call.session == calls[0].session));

    let published = served.request(Method::GET, "/.well-known/jwks.json").answer().json();
    assert_eq!(published, served.site.line(OPERATOR, "credential keys").ok());
    assert_eq!(each(&published["keys"], "d"), ["null"; 2]);
    assert_eq!(Served::start(json!({})).request(Method::GET, "/.well-known/jwks.json").answer().status, 404);
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn jose_verifies_an_assertion_from_the_published_keys_before_and_after_a_rotation() {
    let service = Service::start();
    let (site, key) = site_with(service.entry(assertion(), json!({})));
    let served = Served::on(site, key);
    let mut node = Command::new("node");
    node.arg(repository("tests/node/verify-assertion.mjs"));
    let mut jose = Program::start(
        node.args([&format!("{}/.well-known/jwks.json", served.base), "https://notes.example.com"]),
    );
    let mut verify = |line: &str| {
        jose.tell(line);
        serde_json::from_str::<Value>(&jose.says("= ")).unwrap()
    };
    let signed = || {
        served.outcome(&served.token("alice"), "notes.look", json!({})).ok();
        service.last_call().bearer
    };
    let rotate = || served.site.line(OPERATOR, "credential keys --rotate").ok();

    let before = signed();
    let first = verify(&before);
    assert_eq!(first["payload"]["sub"], "acme/alice");
    rotate();
    let second = verify(&signed());
    assert_eq!(second["payload"]["sub"], "acme/alice", "the next key was published before it was used");
    assert_ne!(first["protectedHeader"]["kid"], second["protectedHeader"]["kid"]);
    verify("fetch");
    assert_eq!(verify(&before), first);

    rotate();
    verify("fetch");
    assert_eq!(verify(&before)["code"], "ERR_JWKS_NO_MATCHING_KEY");
    assert_eq!(verify(&signed())["payload"]["sub"], "acme/alice");
}
