//! A JWKS document as the public keys in it that can check a signature.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

use super::signed::{self, Header};
use crate::base::error::{Error, Result};
use crate::base::json;

pub struct KeySet {
    keys: Vec<Key>,
    /// Of the document, so that reading the same one again changes nothing.
    pub hash: blake3::Hash,
}

pub struct Key {
    id: Option<String>,
    algorithms: Vec<String>,
    key: PublicKey,
    /// Entra publishes the keys of all its directories together, and says whose each is.
    pub issuer: Option<String>,
}

enum PublicKey {
    Common(DecodingKey),
    P521(UnparsedPublicKey<Vec<u8>>),
}

#[derive(Deserialize)]
struct Document {
    keys: Vec<Value>,
}

impl KeySet {
    /// Keys of other kinds and for other uses are passed over, as RFC 7517 asks.
    pub fn parse(text: &str) -> Result<Self> {
        let Document { keys } = json::typed(json::parse(text)?)
            .map_err(|_| Error::invalid("expected a JSON Web Key Set: an object with a list of `keys`"))?;
        let keys = keys.into_iter().filter_map(Key::usable).collect();
        Ok(Self { keys, hash: blake3::hash(text.as_bytes()) })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The keys that could have signed a token. Either side may leave the id out.
    pub fn matching(&self, header: &Header) -> impl Iterator<Item = &Key> {
        let named = |key: &&Key| key.id.is_none() || header.kid.is_none() || key.id == header.kid;
        self.keys.iter().filter(named).filter(|key| key.algorithms.contains(&header.alg))
    }
}

impl Key {
    pub fn has_signed(&self, header: &Header, message: &str, signature: &str) -> bool {
        match (&self.key, header.alg.replace("Ed25519", "EdDSA").parse::<Algorithm>()) {
            (PublicKey::P521(key), _) => {
                signed::bytes(signature).is_some_and(|bytes| key.verify(message.as_bytes(), &bytes).is_ok())
            }
            (PublicKey::Common(key), Ok(algorithm)) => {
                jsonwebtoken::crypto::verify(signature, message.as_bytes(), key, algorithm).unwrap_or(false)
            }
            (PublicKey::Common(_), Err(_)) => false,
        }
    }

    /// The key, never the token, says which algorithms it is for.
    fn usable(mut written: Value) -> Option<Self> {
        let issuer = written["issuer"].as_str().map(str::to_owned);
        let stated = written.as_object_mut()?.remove("alg");
        let jwk: Jwk = json::typed(written).ok()?;
        let common = || DecodingKey::from_jwk(&jwk).ok().map(PublicKey::Common);
        let (key, names): (_, &[&str]) = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => {
                (common()?, &["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"])
            }
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => {
                (common()?, &["ES256"])
            }
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => {
                (common()?, &["ES384"])
            }
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P521 => {
                let point = [vec![4], signed::bytes(&key.x)?, signed::bytes(&key.y)?].concat();
                (PublicKey::P521(UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point)), &["ES512"])
            }
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
                (common()?, &["EdDSA", "Ed25519"])
            }
            _ => return None,
        };
        // The last two are two names for one algorithm.
        let is_stated = |name: &str| {
            stated.as_ref().is_none_or(|it| {
                it == name || (name.starts_with("Ed") && names.iter().any(|name| it == name))
            })
        };
        let algorithms = Vec::from_iter(names.iter().filter(|name| is_stated(name)).map(ToString::to_string));
        let signs = jwk.common.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature)
            && jwk.common.key_operations.is_none_or(|operations| operations.contains(&KeyOperations::Verify));
        (signs && !algorithms.is_empty()).then_some(Self { id: jwk.common.key_id, algorithms, key, issuer })
    }
}
