//! The keys that sign assertions. Three are published: the one in use, the one before it and the one
//! after it. So an upstream knows a key before it is used, and a rotation fails no call.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use schemars::JsonSchema;
use serde::Serialize;

use super::Vault;
use crate::base::error::{Error, Result};
use crate::base::secret::Secret;
use crate::model::records::credential::{CredentialOwner, CredentialPlace};
use crate::store::{Lock, WriteTx};

const PREVIOUS: &str = "previous";
const CURRENT: &str = "current";
const NEXT: &str = "next";

pub struct SigningKey {
    private: EncodingKey,
    public: Jwk,
}

/// A JSON Web Key Set.
#[derive(Serialize, JsonSchema)]
pub struct PublicKeys {
    #[schemars(with = "Vec<crate::base::json::Object>")]
    keys: Vec<Jwk>,
}

impl Vault {
    /// Makes the keys if there are none.
    pub fn signing_key(&self) -> Result<Secret> {
        match self.get(&SigningKey::place())? {
            Some(key) => Ok(key),
            None => self.store.change(Lock::Project, |store| self.make_signing_keys(store)),
        }
    }

    pub fn public_keys(&self) -> Result<PublicKeys> {
        self.signing_key()?;
        let stored =
            [CURRENT, NEXT, PREVIOUS].into_iter().filter_map(|name| self.get(&place(name)).transpose());
        Ok(PublicKeys {
            keys: stored.map(|key| Ok(SigningKey::parse(&key?)?.public)).collect::<Result<_>>()?,
        })
    }

    /// The oldest is no longer published.
    pub fn rotate_signing_keys(&self) -> Result<()> {
        self.store.change(Lock::Project, |store| {
            self.put(store, &place(PREVIOUS), &self.make_signing_keys(store)?)?;
            self.put(store, &place(CURRENT), &self.stored_or_new(store, NEXT)?)?;
            self.put(store, &place(NEXT), &generate()?)
        })
    }

    /// Gives the one in use.
    fn make_signing_keys(&self, store: &WriteTx) -> Result<Secret> {
        self.stored_or_new(store, NEXT).and_then(|_| self.stored_or_new(store, CURRENT))
    }

    fn stored_or_new(&self, store: &WriteTx, name: &str) -> Result<Secret> {
        match self.get_in(store, &place(name))? {
            Some(key) => Ok(key),
            None => generate().and_then(|key| self.put(store, &place(name), &key).map(|()| key)),
        }
    }
}

impl SigningKey {
    /// Where the one in use is.
    pub fn place() -> CredentialPlace {
        place(CURRENT)
    }

    pub fn parse(stored: &Secret) -> Result<Self> {
        let private =
            EncodingKey::from_ec_der(&BASE64_STANDARD.decode(stored.expose()).map_err(Error::internal)?);
        let mut public = Jwk::from_encoding_key(&private, Algorithm::ES256).map_err(Error::internal)?;
        public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256).map_err(Error::internal)?);
        public.common.public_key_use = Some(PublicKeyUse::Signature);
        Ok(Self { private, public })
    }

    pub fn sign(&self, claims: &impl Serialize) -> Result<Secret> {
        let mut header = Header::new(Algorithm::ES256);
        header.kid.clone_from(&self.public.common.key_id);
        jsonwebtoken::encode(&header, claims, &self.private).map(Secret::from).map_err(Error::internal)
    }
}

fn place(name: &str) -> CredentialPlace {
    CredentialPlace { owner: CredentialOwner::Gateway, name: name.to_owned() }
}

fn generate() -> Result<Secret> {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).map_err(Error::internal)?;
    Ok(BASE64_STANDARD.encode(pair.to_pkcs8v1().map_err(Error::internal)?).into())
}
