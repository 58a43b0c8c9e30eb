//! Which tokens are accepted, and what a client is told of the others.

use aws_lc_rs::hmac;
use reqwest::Method;
use serde_json::json;

use super::issuer::*;
use super::served::*;
use crate::support::eventually;

#[test]
fn a_request_without_a_token_is_refused_and_told_where_to_get_one() {
    let served = Served::start(json!({"resource": AUDIENCE, "audience": null}));
    let token = served.token("alice");
    let bare = |method, path: &str| served.request(method, path).json(&hello("2025-11-25"));
    for request in [
        bare(Method::POST, "/mcp"),
        bare(Method::GET, "/mcp"),
        bare(Method::DELETE, "/mcp"),
        bare(Method::POST, "/mcp").basic_auth("alice", Some(&token)),
        bare(Method::POST, &format!("/mcp?access_token={token}")),
    ] {
        assert_eq!(
            request.answer().refused(401, "bearer token").header("WWW-Authenticate"),
            r#"Bearer resource_metadata="https://gate.example.com/.well-known/oauth-protected-resource/mcp""#
        );
    }
    for path in ["/.well-known/oauth-protected-resource/mcp", "/.well-known/oauth-protected-resource"] {
        assert_eq!(
            served.request(Method::GET, path).answer().json(),
            json!({"resource": AUDIENCE, "authorization_servers": [ISSUER], "bearer_methods_supported": ["header"]})
        );
    }
    bare(Method::POST, "/mcp").bearer_auth(&token).bearer_auth(&token).answer().refused(400, "given once");
    bare(Method::POST, "/mcp").header("Authorization", format!("bearer {token}")).answer().result();
}

#[test]
fn a_token_that_is_expired_or_meant_for_others_is_refused() {
    let served = Served::start(json!({}));
    for (changes, cause) in [
        (json!({"exp": now() - 60}), "has expired"),
        (json!({"exp": null}), "`exp`"),
        (json!({"exp": "never"}), "`exp`"),
        (json!({"nbf": now() + 3000}), "not valid yet"),
        (json!({"aud": "https://other.example.com/mcp"}), "another audience"),
        (json!({"aud": []}), "another audience"),
        (json!({"aud": null}), "`aud`"),
        (json!({"iss": "https://login.example.org"}), "another issuer"),
        (json!({"iss": null}), "`iss`"),
    ] {
        let answer = served.try_token(&served.key.token(changes));
        assert!(answer.refused(401, cause).header("WWW-Authenticate").contains(r#"error="invalid_token""#));
    }
    assert!(served.site.audit("subject.list").is_empty());
    served.try_token(&served.key.token(json!({"aud": ["other", AUDIENCE]}))).result();
}

#[test]
fn a_token_that_the_issuer_did_not_sign_is_refused() {
    let key = Key::rsa("first");
    let served = Served::on(configured(&key, json!({})), key);
    let (key, stranger, valid) = (&served.key, Key::rsa("first"), || claims(json!({})));
    let good = served.token("alice");
    served.try_token(&good).result();
    let signature = good.rsplit('.').next().unwrap();
    for algorithm in ["none", "None", ""] {
        let message = unsigned(json!({"alg": algorithm, "kid": "first"}), valid());
        served.try_token(&format!("{message}.")).refused(401, "alg");
        served.try_token(&format!("{message}.{signature}")).refused(401, "alg");
    }
    for secret in [key.public_bytes(), key.jwk().to_string().as_bytes()] {
        let message = unsigned(json!({"alg": "HS256", "kid": "first"}), valid());
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), message.as_bytes());
        served.try_token(&format!("{message}.{}", encode(tag))).refused(401, "public-key algorithm");
    }
    let as_bob = format!("{}.{signature}", served.token("bob").rsplit_once('.').unwrap().0);
    for (token, cause) in [
        (as_bob, "signature is wrong"),
        (stranger.token(json!({})), "signature is wrong"),
        (stranger.sign(json!({"alg": "RS256", "jwk": stranger.jwk()}), valid()), "signature is wrong"),
        (key.sign(json!({"alg": "PS256", "kid": "first"}), valid()), "has no key"),
        (key.sign(json!({"alg": "RS256", "crit": ["binding"], "binding": "x"}), valid()), "not a JWT"),
        ("opaque".to_owned(), "not a JWT"),
        ("x".repeat(70_000), "64 KiB"),
    ] {
        served.try_token(&token).refused(401, cause);
    }
    assert_eq!(served.site.audit("subject.list").len(), 1);
}

#[test]
fn a_token_without_a_usable_user_or_tenant_is_refused() {
    let served = Served::start(json!({"identity": {"tenant": "org", "claims": "roles", "chain": "act"}}));
    let too_deep = (0..17).fold(json!(null), |inner, _| json!({"sub": "agent", "act": inner}));
    for (changes, cause) in [
        (json!({"org": null}), "no `org` claim"),
        (json!({"org": ""}), "a tenant id is blank"),
        (json!({"org": true}), "`org` claim: expected a string"),
        (json!({"org": ["acme", "globex"]}), "`org` claim: it names several"),
        (json!({"sub": null}), "no `sub` claim"),
        (json!({"sub": "alice\n"}), "control character"),
        (json!({"sub": "x".repeat(257)}), "256 bytes"),
        (json!({"roles": 7}), "`roles` claim"),
        (json!({"roles": vec!["x"; 257]}), "256 claims"),
        (json!({"act": "writer"}), "an object with a `sub`"),
        (json!({"act": {"sub": "schedule:nightly"}}), "cannot hold `:`"),
        (json!({"act": too_deep}), "16 agents"),
    ] {
        served.try_token(&served.key.token(changes)).refused(401, cause);
    }
    assert!(served.site.audit("subject.list").is_empty());
}

#[test]
fn a_token_without_a_required_scope_is_told_which_it_needs() {
    let served = Served::start(json!({"scopes": ["mcp", "tools:call"]}));
    let answer = served.try_token(&served.key.token(json!({"scope": "mcp tools:caller"})));
    let challenge = answer.refused(403, "`tools:call`").header("WWW-Authenticate");
    assert!(challenge.contains(r#"scope="mcp tools:call", error="insufficient_scope""#), "{challenge}");
    served.try_token(&served.token("alice")).refused(403, "`mcp`");
    served.try_token(&served.key.token(json!({"scope": "tools:call openid mcp"}))).result();
    served.try_token(&served.key.token(json!({"scp": ["mcp", "tools:call"]}))).result();
}

#[test]
fn text_in_a_challenge_stays_between_its_quotes() {
    let served = Served::start(json!({"identity": {"tenant": "é\", realm=\"x\\"}}));
    let answer = served.try_token(&served.token("alice"));
    let challenge = answer.refused(401, "claim").header("WWW-Authenticate");
    assert!(
        challenge.ends_with(r#"error_description="the token has no `??, realm=?x?` claim""#),
        "{challenge}"
    );
}

#[test]
fn no_token_appears_in_a_log_an_answer_or_the_store() {
    let mut served = Served::start(json!({}));
    let odd = served.key.sign(json!({"alg": "the-headers-own-text"}), claims(json!({})));
    let tokens = [served.token("alice"), served.key.token(json!({"exp": 1})), odd];
    let session = served.session(&tokens[0]);
    let mut seen = String::new();
    for token in &tokens {
        let in_session = served.in_session(Method::POST, token, &session).json(&create(1)).answer();
        let in_query = served.request(Method::GET, &format!("/mcp?access_token={token}")).answer();
        for answer in [served.try_token(token), in_session, in_query] {
            seen += &format!("{:?}{}", answer.headers, answer.text);
        }
    }
    served.terminate();
    served.exit();
    for file in walkdir::WalkDir::new(served.site.root()).into_iter().flatten() {
        seen += &String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default());
    }
    seen += &String::from_utf8_lossy(&served.site.back_up());
    assert!(seen.contains("TRACE") && seen.contains("mcp_tool_invocation"));
    for part in tokens.iter().flat_map(|token| token.split('.')).chain(["the-headers-own-text"]) {
        assert!(!seen.contains(part), "{part}");
    }
}

#[test]
fn a_token_that_is_not_a_plain_access_token_is_refused() {
    let served = Served::start(json!({}));
    let token = |kind: &str, changes| {
        served.key.sign(json!({"alg": "ES256", "kid": "first", "typ": kind}), claims(changes))
    };
    for (kind, changes, cause) in [
        ("logout+jwt", json!({}), "`typ` header"),
        ("application/ID_Token+JWT", json!({}), "`typ` header"),
        ("dpop+jwt", json!({}), "`typ` header"),
        ("at+jwt", json!({"cnf": {"jkt": "thumbprint"}}), "`cnf`"),
        ("JWT", json!({"cnf": {"x5t#S256": "thumbprint"}}), "`cnf`"),
        (
            "JWT",
            json!({"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}),
            "logout token",
        ),
        ("JWT", json!({"nonce": "n"}), "ID token"),
        ("JWT", json!({"at_hash": "h", "scope": "openid"}), "ID token"),
        ("JWT", json!({"typ": "ID"}), "ID token"),
        ("JWT", json!({"token_use": "id"}), "ID token"),
        ("JWT", json!({"typ": "Refresh"}), "refresh token"),
    ] {
        served.try_token(&token(kind, changes)).refused(401, cause);
    }
    assert!(served.site.audit("subject.list").is_empty());
    for (kind, changes) in [
        ("JWT", json!({})),
        ("application/at+JWT", json!({"nonce": "n"})),
        ("JWT", json!({"typ": "Bearer", "nonce": "n"})),
        ("JWT", json!({"token_use": "access"})),
    ] {
        served.try_token(&token(kind, changes)).result();
    }
}

#[test]
fn a_token_whose_mapped_claim_was_left_out_for_its_size_is_refused() {
    let elsewhere = |name: &str| json!({"_claim_names": {name: "src1"}, "_claim_sources": {"src1": {}}});
    let served = Served::start(json!({"identity": {"claims": "groups", "responders": "/team/leads"}}));
    for (changes, claim) in [
        (elsewhere("groups"), "`groups`"),
        (json!({"hasgroups": true}), "`groups`"),
        (elsewhere("team"), "`/team/leads`"),
    ] {
        served.try_token(&served.key.token(changes)).refused(401, &format!("left the {claim} claim out"));
    }
    served.try_token(&served.key.token(elsewhere("unmapped"))).result();
}

#[test]
fn a_token_that_was_accepted_is_refused_once_it_expires() {
    let served = Served::start(json!({}));
    // Tokens are accepted for 30 seconds past their expiry.
    let token = eventually("a token to arrive in time", || {
        Some(served.key.token(json!({"exp": now() - 29})))
            .filter(|token| served.try_token(token).status == 200)
    });
    let refusal =
        eventually("it to expire", || Some(served.try_token(&token)).filter(|answer| answer.status != 200));
    refusal.refused(401, "has expired");
}
