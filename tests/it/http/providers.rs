//! Each settings block of docs/guides/identity-providers.md, with a token made to that provider's published shape.

use reqwest::Method;
use serde_json::{Value, json};

use super::issuer::*;
use super::issuers::identity;
use super::served::*;
use crate::docs::blocks;
use crate::support::*;

const DIRECTORY: &str = "11111111-2222-3333-4444-555555555555";
const APPLICATION: &str = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee";

/// The block under this heading. A file of keys stands in for the provider's discovery document.
fn serve(heading: &str, keys_issuer: Option<&str>) -> Served {
    let page = std::fs::read_to_string(repository("docs/guides/identity-providers.md")).unwrap();
    let (_, settings) = blocks(page.split_once(&format!("### {heading}\n")).unwrap().1).next().unwrap();
    let (site, key) = (Site::new(), Key::rsa("first"));
    let mut public = key.jwk();
    public["issuer"] = json!(keys_issuer);
    site.write(".animus/gate.yaml", format!("{settings}\n  jwks: keys.json\n"));
    site.write("keys.json", json!({"keys": [public]}).to_string());
    Served::on(site, key)
}

fn token(served: &Served, mut claims: Value) -> String {
    (claims["exp"], claims["iat"]) = (json!(now() + 300), json!(now()));
    served.key.sign(json!({"alg": "RS256", "kid": "first", "typ": "JWT"}), claims)
}

/// The tenant, user, claims and chain that a token comes to.
#[track_caller]
fn caller(served: &Served, claims: Value) -> Value {
    let identity = identity(served, &token(served, claims));
    let actor = &identity["actor"];
    json!([actor["tenant_id"], actor["user_id"], actor["claims"], identity["chain"]])
}

#[test]
fn keycloak() {
    let claims = json!({
        "iss": "https://login.example.com/realms/main", "aud": [AUDIENCE, "account"], "sub": "u1", "typ": "Bearer",
        "azp": "desktop", "sid": "s", "scope": "openid organization profile", "organization": ["acme"],
        "realm_access": {"roles": ["offline_access", "support"]}, "groups": ["/Sales team"],
    });
    let expected =
        json!(["acme", "u1", ["role:offline_access", "role:support", "group:/Sales team"], ["desktop"]]);
    assert_eq!(caller(&serve("Keycloak", None), claims), expected);
}

#[test]
fn auth0() {
    let claims = json!({
        "iss": "https://example.eu.auth0.com/", "aud": [AUDIENCE, "https://example.eu.auth0.com/userinfo"],
        "sub": "auth0|u1", "azp": "desktop", "scope": "openid", "org_id": "org_1", "permissions": ["read:tasks"],
        "https://example.com/plan": "free trial",
    });
    let expected = json!(["org_1", "auth0|u1", ["permission:read:tasks", "plan:free trial"], ["desktop"]]);
    assert_eq!(caller(&serve("Auth0", None), claims), expected);
}

#[test]
fn okta() {
    let claims = json!({
        "ver": 1, "jti": "AT.1", "iss": "https://example.okta.com/oauth2/default", "aud": AUDIENCE, "cid": "0oa1",
        "uid": "00u1", "scp": ["mcp"], "sub": "alice@example.com", "groups": ["Everyone"],
    });
    assert_eq!(caller(&serve("Okta", None), claims), json!(["acme", "00u1", ["group:Everyone"], ["0oa1"]]));
}

fn entra(directory: &str) -> Value {
    json!({
        "iss": format!("https://login.microsoftonline.com/{directory}/v2.0"), "aud": APPLICATION, "tid": directory,
        "oid": "o1", "sub": "pairwise", "azp": "desktop", "scp": "mcp", "roles": ["Support"], "ver": "2.0",
    })
}

#[test]
fn entra_with_one_tenant() {
    let served = serve("Entra, one tenant", Some("https://login.microsoftonline.com/{tenantid}/v2.0"));
    assert_eq!(caller(&served, entra(DIRECTORY)), json!([DIRECTORY, "o1", ["role:Support"], ["desktop"]]));
    served.try_token(&token(&served, entra("another"))).refused(401, "another issuer");
    let challenge = served.request(Method::POST, "/mcp").answer();
    assert!(challenge.header("WWW-Authenticate").contains(&format!(r#"scope="{AUDIENCE}/mcp""#)));
}

#[test]
fn entra_with_many_tenants() {
    let served = serve("Entra, many tenants", Some("https://login.microsoftonline.com/{tenantid}/v2.0"));
    for directory in [DIRECTORY, "another"] {
        assert_eq!(caller(&served, entra(directory))[0], directory);
    }
    let mut names_another = entra("another");
    names_another["tid"] = json!(DIRECTORY);
    served.try_token(&token(&served, names_another)).refused(401, "another issuer");

    let served = serve("Entra, many tenants", Some("https://login.microsoftonline.com/another/v2.0"));
    assert_eq!(caller(&served, entra("another"))[0], "another");
    served.try_token(&token(&served, entra(DIRECTORY))).refused(401, "has no key");
}

#[test]
fn cognito() {
    let served = serve("Cognito", None);
    let claims = json!({
        "iss": "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_example", "sub": "u1", "token_use": "access",
        "client_id": "1example23456789", "scope": "gate/mcp", "cognito:groups": ["support"], "username": "alice",
    });
    assert_eq!(caller(&served, claims.clone()), json!(["acme", "u1", ["group:support"], []]));
    for (name, value, cause) in [
        ("client_id", "another", "another audience"),
        ("aud", "https://other.example.com", "another audience"),
        ("token_use", "id", "an ID token"),
    ] {
        let mut changed = claims.clone();
        changed[name] = json!(value);
        served.try_token(&token(&served, changed)).refused(401, cause);
    }
}

#[test]
fn zitadel() {
    let claims = json!({
        "iss": "https://example.zitadel.cloud", "aud": ["desktop", "200000000000000001"], "sub": "u1", "client_id": "desktop",
        "urn:zitadel:iam:user:resourceowner:id": "301",
        "urn:zitadel:iam:org:project:roles": {"support": {"301": "acme.example"}, "admin": {"302": "globex.example"}},
    });
    assert_eq!(caller(&serve("Zitadel", None), claims), json!(["301", "u1", ["role:support"], ["desktop"]]));
}
