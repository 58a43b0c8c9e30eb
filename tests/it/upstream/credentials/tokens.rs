//! Tokens from an issuer: exchanged for the caller's, or the gateway's own.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::*;
use crate::hosting::identity_provider;
use crate::http::issuer::{AUDIENCE, ISSUER, now};
use crate::http::served::{RUNTIME, Sending};

const UPSTREAM: &str = "https://upstream.example.com/mcp";
const CLIENT_SECRET: &str = "open sesame: 100%";

/// A server whose callers sign in at the issuer, and whose `notes` takes a token of this kind.
fn serve(issuer: &str, service: &Service, kind: &str) -> Served {
    let site = Site::new();
    let credential = json!({"kind": kind, "issuer": issuer, "client_id": "gateway", "client_secret": "${SECRET}", "resource": UPSTREAM});
    let settings = json!({
        "http": {"issuer": issuer, "audience": AUDIENCE, "identity": {"tenant": "org"}},
        "upstreams": {"notes": service.entry(credential, json!({"shared": kind == "client"}))},
    });
    site.write(".animus/gate.yaml", settings.to_string()).policy(PERMIT_UPSTREAMS);
    let mut pin = site.command(OPERATOR, &["upstream", "pin"]);
    pin.env("SECRET", CLIENT_SECRET);
    with_stdin(pin, "").ok();
    let environment = ["env", &format!("SECRET={CLIENT_SECRET}")];
    Served::launch(
        &environment,
        site.into(),
        Key::new("unused").into(),
        &["--http", "localhost:0", "--log", "trace"],
    )
}

fn sign_in(issuer: &str, user: &str) -> String {
    let fields = [
        ("grant_type", "urn:example:sign-in"),
        ("client_id", "tests"),
        ("client_secret", CLIENT_SECRET),
        ("user", user),
        ("resource", AUDIENCE),
    ];
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let answer = client.post(format!("{issuer}/token")).form(&fields).answer();
    answer.json()["access_token"].as_str().unwrap_or_else(|| panic!("{}", answer.text)).to_owned()
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn exchanged_and_client_tokens_have_the_upstreams_audience_and_are_renewed_without_a_failed_call() {
    let (provider, issuer) = identity_provider();
    let (token, bobs) = (sign_in(&issuer, "alice"), sign_in(&issuer, "bob"));
    let started = [("exchange", "alice"), ("client", "gateway")].map(|(kind, subject)| {
        let service = Service::start();
        (serve(&issuer, &service, kind), service, subject)
    });
    for (served, service, subject) in &started {
        let tokens = || BTreeSet::from_iter(service.calls().into_iter().map(|call| call.bearer));
        // The first has expired by the time that the fourth is fetched.
        while tokens().len() < 4 {
            let asked = now();
            race(4, |_| {
                assert_eq!(seen(served.outcome(&token, "notes.look", json!({})))["bearer"], "${credential}")
            });
            let claims = claims_of(&service.last_call().bearer);
            assert_eq!([&claims["aud"], &claims["sub"]], [UPSTREAM, *subject]);
            assert!(claims["exp"].as_u64().unwrap() > asked);
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        assert_eq!(BTreeSet::from_iter(service.calls().into_iter().map(|call| call.session)).len(), 1);
        assert!(service.state.lock().seen.iter().all(|seen| !seen.whole.contains(&token)));
    }

    let (served, service, _) = &started[0];
    let requests = || service.state.lock().seen.len();
    let before = requests();
    served
        .outcome(&sign_in(&issuer, "suspended"), "notes.look", json!({}))
        .fails("unavailable", "refused to give a token: invalid_grant");
    drop(provider);
    served
        .outcome(&bobs, "notes.look", json!({}))
        .fails("unavailable", "nothing was sent to `notes`: its issuer cannot be asked");
    assert_eq!(requests(), before);
    assert!(!served.site.read("server.log").contains(CLIENT_SECRET));
}

/// A token endpoint that keeps each form, and answers with what `answer` makes of the latest.
fn token_endpoint(answer: fn(usize, &str) -> (StatusCode, Value)) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, forms) =
        (format!("http://{}/token", listener.local_addr().unwrap()), Arc::<Mutex<Vec<String>>>::default());
    let kept = Arc::clone(&forms);
    let respond = move |form: String| {
        let fields = url::form_urlencoded::parse(form.as_bytes()).into_owned();
        let subject: String =
            fields.filter(|(name, _)| name == "subject_token").map(|(_, token)| token).collect();
        let mut kept = kept.lock();
        kept.push(form);
        let (status, body) = answer(kept.len(), &subject);
        std::future::ready((status, axum::Json(body)))
    };
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(respond)).into_future());
    (url, forms)
}

fn exchanging(issuer: &str, token_url: &str) -> (Served, Service) {
    let service = Service::start();
    let credential = json!({"kind": "exchange", "issuer": issuer, "token_url": token_url, "client_id": "gateway", "audience": "notes"});
    let (site, key) = site_with(service.entry(credential, json!({})));
    (Served::on(site, key), service)
}

fn numbered(number: usize, _: &str) -> (StatusCode, Value) {
    (StatusCode::OK, json!({"access_token": format!("token-number-{number}"), "expires_in": "3600"}))
}

#[test]
fn a_token_is_fetched_once_however_many_calls_wait_and_again_once_it_is_refused() {
    let (url, forms) = token_endpoint(numbered);
    let (served, service) = exchanging(ISSUER, &url);
    let token = served.token("alice");
    race(16, |_| served.outcome(&token, "notes.look", json!({})).ok());
    assert_eq!(forms.lock().len(), 2, "one to pin, and one for alice");

    service.state.lock().refused.insert("token-number-2".to_owned());
    served.outcome(&token, "notes.look", json!({})).fails("unavailable", "nothing was done");
    served.outcome(&token, "notes.look", json!({})).ok();
    assert_eq!(service.last_call().bearer, "token-number-3");
    assert_eq!(
        look(&served.site, ALICE).err("forbidden")["details"]["credential_needed"]["kind"],
        "exchange"
    );
}

#[test]
fn a_callers_token_goes_only_to_its_own_issuer_and_never_comes_out_again() {
    let (url, forms) = token_endpoint(numbered);
    let (served, _) = exchanging("https://another.example.com", &url);
    served
        .outcome(&served.token("alice"), "notes.look", json!({}))
        .fails("forbidden", "a token from https://another.example.com");
    assert_eq!(forms.lock().len(), 1);

    let (url, _) = token_endpoint(|number, callers| match number {
        1 => numbered(number, callers),
        2 => (StatusCode::OK, json!({"access_token": callers})),
        _ => (
            StatusCode::BAD_REQUEST,
            json!({"error": "invalid_request", "error_description": format!("not {callers}")}),
        ),
    });
    let (served, service) = exchanging(ISSUER, &url);
    let token = served.token("alice");
    served.outcome(&token, "notes.look", json!({})).fails("unavailable", "the caller's own token");
    served.outcome(&token, "notes.look", json!({})).fails("unavailable", "invalid_request");
    let causes = each(&served.site.audit("notes.look").into(), "cause");
    assert!(service.calls().is_empty() && causes[1].ends_with("not (the caller's token)"), "{causes:?}");
}
