//! A JWKS document as the public keys in it that can check a signature.

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::json;

pub struct KeySet {
    keys: Vec<Key>,
    /// Of the document, so that reading the same one again changes nothing.
    pub hash: blake3::Hash,
}

pub struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    pub key: DecodingKey,
    /// Entra publishes the keys of all its directories together, and says whose each is.
    pub issuer: Option<String>,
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
    /// The key, never the token, says which algorithms it is for.
    fn usable(written: Value) -> Option<Self> {
        let issuer = written["issuer"].as_str().map(str::to_owned);
        let jwk: Jwk = json::typed(written).ok()?;
        let mut algorithms = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms().to_vec(),
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => {
                vec![Algorithm::ES256]
            }
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => {
                vec![Algorithm::ES384]
            }
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
                vec![Algorithm::EdDSA]
            }
            _ => return None,
        };
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        if let Some(stated) = jwk.common.key_algorithm {
            let stated: Algorithm = stated.to_string().parse().ok()?;
            algorithms.retain(|algorithm| *algorithm == stated);
        }
        let signs = jwk.common.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature)
            && jwk.common.key_operations.is_none_or(|operations| operations.contains(&KeyOperations::Verify));
        (signs && !algorithms.is_empty()).then_some(Self { id: jwk.common.key_id, algorithms, key, issuer })
    }
}
