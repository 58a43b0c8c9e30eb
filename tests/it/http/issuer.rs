//! A token issuer with a new key. It signs without the library that the gateway verifies with.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use base64::Engine;
use serde_json::{Value, json};

pub const ISSUER: &str = "https://login.example.com";
pub const AUDIENCE: &str = "https://gate.example.com/mcp";

pub struct Key {
    pub id: &'static str,
    pair: Pair,
}

enum Pair {
    Ec(EcdsaKeyPair),
    Ed(Ed25519KeyPair),
    Rsa(RsaKeyPair),
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Valid claims for alice of acme, with `changes` laid over them. A null removes a claim.
pub fn claims(changes: Value) -> Value {
    let mut claims =
        json!({"iss": ISSUER, "aud": AUDIENCE, "exp": now() + 3600, "sub": "alice", "org": "acme"});
    let members = claims.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    claims
}

/// The part of a token that is signed.
pub fn unsigned(header: Value, claims: Value) -> String {
    format!("{}.{}", encode(header.to_string()), encode(claims.to_string()))
}

pub fn jwks(keys: &[&Key]) -> String {
    format!("{:#}", json!({"keys": keys.iter().map(|key| key.jwk()).collect::<Vec<_>>()}))
}

impl Key {
    pub fn new(id: &'static str) -> Self {
        Self {
            id,
            pair: Pair::Ec(EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap()),
        }
    }

    pub fn ed25519(id: &'static str) -> Self {
        Self { id, pair: Pair::Ed(Ed25519KeyPair::generate().unwrap()) }
    }

    pub fn rsa(id: &'static str) -> Self {
        Self { id, pair: Pair::Rsa(RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap()) }
    }

    pub fn public_bytes(&self) -> &[u8] {
        match &self.pair {
            Pair::Ec(pair) => pair.public_key().as_ref(),
            Pair::Ed(pair) => pair.public_key().as_ref(),
            Pair::Rsa(pair) => pair.public_key().as_ref(),
        }
    }

    pub fn jwk(&self) -> Value {
        let (id, public) = (self.id, self.public_bytes());
        match &self.pair {
            Pair::Ec(_) => {
                json!({"kid": id, "kty": "EC", "crv": "P-256", "x": encode(&public[1..33]), "y": encode(&public[33..])})
            }
            Pair::Ed(_) => json!({"kid": id, "kty": "OKP", "crv": "Ed25519", "x": encode(public)}),
            Pair::Rsa(pair) => {
                let modulus = encode(pair.public_key().modulus().big_endian_without_leading_zero());
                json!({"kid": id, "kty": "RSA", "use": "sig", "alg": "RS256", "n": modulus, "e": "AQAB"})
            }
        }
    }

    pub fn token(&self, changes: Value) -> String {
        let algorithm = match self.pair {
            Pair::Ec(_) => "ES256",
            Pair::Ed(_) => "EdDSA",
            Pair::Rsa(_) => "RS256",
        };
        self.sign(json!({"alg": algorithm, "kid": self.id, "typ": "at+jwt"}), claims(changes))
    }

    pub fn sign(&self, header: Value, claims: Value) -> String {
        let padding =
            if header["alg"] == "PS256" { &signature::RSA_PSS_SHA256 } else { &signature::RSA_PKCS1_SHA256 };
        let (message, random) = (unsigned(header, claims), SystemRandom::new());
        let signature = match &self.pair {
            Pair::Ec(pair) => encode(pair.sign(&random, message.as_bytes()).unwrap()),
            Pair::Ed(pair) => encode(pair.sign(message.as_bytes())),
            Pair::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(padding, &random, message.as_bytes(), &mut signature).unwrap();
                encode(signature)
            }
        };
        format!("{message}.{signature}")
    }
}
