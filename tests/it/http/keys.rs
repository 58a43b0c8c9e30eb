//! The issuer's keys: their kinds, their rotation, and how often they are fetched.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use axum::http::StatusCode;
use parking_lot::Mutex;
use reqwest::Method;
use serde_json::json;

use super::issuer::*;
use super::served::*;
use crate::support::*;

/// A JWKS URL on loopback that counts its requests.
struct KeyServer {
    answer: Mutex<(StatusCode, String)>,
    fetches: AtomicUsize,
}

impl KeyServer {
    fn start(key: &Key) -> (Arc<Self>, String) {
        let keys = Arc::new(Self { answer: Mutex::new((StatusCode::OK, jwks(&[key]))), fetches: 0.into() });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/keys", listener.local_addr().unwrap());
        let shared = Arc::clone(&keys);
        let answer = move || {
            let answer = shared.answer.lock().clone();
            shared.fetches.fetch_add(1, Ordering::SeqCst);
            std::future::ready(answer)
        };
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        (keys, url)
    }

    fn fetches(&self) -> usize {
        self.fetches.load(Ordering::SeqCst)
    }
}

fn until_status(served: &Served, token: &str, status: u16) {
    eventually("the keys to be read again", || (served.try_token(token).status == status).then_some(()));
}

#[test]
fn each_kind_of_signing_key_works_and_other_keys_are_passed_over() {
    let (ec, ed, rsa, for_encryption) =
        (Key::new("ec"), Key::ed25519("ed"), Key::rsa("rsa"), Key::new("enc"));
    let mut unusable = for_encryption.jwk();
    unusable["use"] = json!("enc");
    let set = json!({"keys": [{"kty": "new"}, 7, unusable, Key::new("other").jwk(), ec.jwk(), ed.jwk(), rsa.jwk()]});
    let site = configured(&ec, json!({}));
    site.write("keys.json", format!("\u{feff}{set:#}\n").replace('\n', "\r\n"));
    let served = Served::on(site, ec);
    for key in [&served.key, &ed, &rsa] {
        served.try_token(&key.token(json!({}))).result();
    }
    served.try_token(&served.key.sign(json!({"alg": "ES256"}), claims(json!({})))).result();
    served.try_token(&for_encryption.token(json!({}))).refused(401, "has no key");
}

#[test]
fn a_key_file_is_rotated_without_a_restart_and_a_broken_one_lets_nobody_in() {
    let (served, next) = (Served::start(json!({})), Key::new("next"));
    let health = || served.request(Method::GET, "/health").answer().status;
    let (old, new) = (served.token("alice"), next.token(json!({})));
    served.site.write("keys.json", jwks(&[&next]));
    until_status(&served, &old, 401);
    served.try_token(&new).result();
    assert_eq!(health(), 200);

    served.site.write("keys.json", "{");
    until_status(&served, &new, 503);
    assert_eq!(health(), 503);
    served.site.write("keys.json", jwks(&[&next]));
    until_status(&served, &new, 200);
}

#[test]
fn a_new_key_is_fetched_at_once_but_unknown_key_ids_cannot_hammer_the_issuer() {
    let (key, next) = (Key::new("first"), Key::new("next"));
    let (keys, url) = KeyServer::start(&key);
    let served = Served::on(configured(&key, json!({"jwks": url, "jwks_refresh_secs": 86400})), key);
    for _ in 0..3 {
        served.try_token(&served.token("alice")).result();
    }
    assert_eq!(keys.fetches(), 1);

    let start = Instant::now();
    keys.answer.lock().1 = jwks(&[&served.key, &next]);
    served.try_token(&next.token(json!({}))).result();
    for id in 0..100 {
        let token = next.sign(json!({"alg": "ES256", "kid": format!("key-{id}")}), claims(json!({})));
        served.try_token(&token).refused(401, "has no key");
    }
    assert!(keys.fetches() <= 2 + start.elapsed().as_secs() as usize / 30, "{}", keys.fetches());
}

#[test]
fn fetched_keys_outlast_an_outage_but_not_their_withdrawal() {
    let key = Key::new("first");
    let (keys, url) = KeyServer::start(&key);
    let served = Served::on(configured(&key, json!({"jwks": url, "jwks_refresh_secs": 1})), key);
    keys.answer.lock().0 = StatusCode::BAD_GATEWAY;
    eventually("a failed fetch", || served.site.read("server.log").contains("answered 502").then_some(()));
    served.try_token(&served.token("alice")).result();

    *keys.answer.lock() = (StatusCode::OK, jwks(&[]));
    until_status(&served, &served.token("alice"), 401);
}

#[test]
fn tokens_may_be_signed_as_ed25519_or_es512() {
    use super::issuer::{claims, encode, unsigned};
    use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
    let (ed, ec) = (Key::ed25519("ed"), EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap());
    let (x, y) = ec.public_key().as_ref()[1..].split_at(66);
    let site = configured(&ed, json!({"jwks": "both.json"}));
    site.write("both.json", json!({"keys": [ed.jwk(), {"kty": "EC", "crv": "P-521", "alg": "ES512", "x": encode(x), "y": encode(y)}]}).to_string());
    let message = unsigned(json!({"alg": "ES512"}), claims(json!({})));
    let signature = encode(ec.sign(&aws_lc_rs::rand::SystemRandom::new(), message.as_bytes()).unwrap());
    let by_ed = ed.sign(json!({"alg": "Ed25519", "kid": "ed"}), claims(json!({})));
    let served = Served::on(site, ed);
    assert_eq!(
        [&by_ed, &format!("{message}.{signature}")].map(|token| served.try_token(token).status),
        [200; 2]
    );
    let other = unsigned(json!({"alg": "ES512"}), claims(json!({"sub": "bob"})));
    served.try_token(&format!("{other}.{signature}")).refused(401, "signature is wrong");
}
