//! The keys that encrypt stored credentials: AES-256-GCM, with a random nonce for each.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::base::error::{Error, Result};
use crate::base::secret::Secret;
use crate::model::records::Time;
use crate::model::records::credential::{CredentialPlace, SealedCredential};

/// The first key encrypts, and any of them decrypts.
pub struct KeyRing(Vec<Key>);

struct Key {
    /// It names the key, and tells nothing of it.
    id: String,
    cipher: RandomizedNonceKey,
}

impl KeyRing {
    /// Keys are separated by commas or white space. No error quotes one.
    pub fn parse(text: &Secret) -> Result<Self> {
        let written = text.expose().split(|letter: char| letter == ',' || letter.is_whitespace());
        let keys = written.filter(|key| !key.is_empty()).map(Key::parse).collect::<Option<Vec<_>>>();
        keys.filter(|keys| !keys.is_empty()).map(Self).ok_or_else(|| {
            Error::unavailable(
                "expected keys of 32 bytes in base64 or hex, as `openssl rand -base64 32` makes one",
            )
        })
    }

    /// A new key, as it is written.
    pub fn generate() -> Result<Secret> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(Error::internal)?;
        Ok(BASE64_STANDARD.encode(bytes).into())
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|key| &*key.id)
    }

    pub fn has(&self, id: &str) -> bool {
        self.ids().any(|own| own == id)
    }

    pub fn seal(
        &self,
        place: &CredentialPlace,
        secret: &Secret,
        stored_at: Time,
    ) -> Result<SealedCredential> {
        let key = self.0.first().ok_or_else(|| Error::internal("there is no key"))?;
        let mut text = secret.expose().as_bytes().to_vec();
        let nonce =
            key.cipher.seal_in_place_append_tag(Aad::from(place.id()), &mut text).map_err(Error::internal)?;
        Ok(SealedCredential {
            key_id: key.id.clone(),
            bytes: [&nonce.as_ref()[..], &text].concat(),
            stored_at,
        })
    }

    /// None if it was changed, was sealed for another place, or its key is not here.
    pub fn open(&self, place: &CredentialPlace, sealed: &SealedCredential) -> Option<Secret> {
        let key = self.0.iter().find(|key| key.id == sealed.key_id)?;
        let (nonce, text) = sealed.bytes.split_first_chunk::<NONCE_LEN>()?;
        let mut text = text.to_vec();
        let length =
            key.cipher.open_in_place(Nonce::from(nonce), Aad::from(place.id()), &mut text).ok()?.len();
        text.truncate(length);
        String::from_utf8(text).ok().map(Secret::from)
    }
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        // The hash type reads 32 bytes of hex.
        let in_hex = blake3::Hash::from_hex(text).ok().map(|bytes| bytes.as_bytes().to_vec());
        let bytes = in_hex.or_else(|| BASE64_STANDARD.decode(text).ok())?;
        let id =
            blake3::Hasher::new_derive_key("animus-gate: the id of a secret key").update(&bytes).finalize();
        Some(Self {
            id: id.to_hex()[..12].to_owned(),
            cipher: RandomizedNonceKey::new(&AES_256_GCM, &bytes).ok()?,
        })
    }
}
