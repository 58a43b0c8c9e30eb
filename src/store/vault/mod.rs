//! Stored credentials, encrypted under keys that are not in the store.

mod keys;
mod signing;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

pub use signing::{PublicKeys, SigningKey};

use crate::base::error::{Error, Result};
use crate::base::secret::Secret;
use crate::model::config::Project;
use crate::model::records::Time;
use crate::model::records::credential::{CredentialPlace, SealedCredential};
use crate::store::{ReadTx, Store, WriteTx};
use keys::KeyRing;

pub const KEY_VARIABLE: &str = "ANIMUS_SECRET_KEY";
const KEY_FILE: &str = "secret.key";

pub struct Vault {
    project: Project,
    store: Store,
    /// If the host gives keys, the key file is not used.
    given: Option<Secret>,
    known: Mutex<Option<Arc<KeyRing>>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Rotation {
    /// The key that everything is now encrypted under.
    pub key_id: String,
    pub encrypted: usize,
    pub discarded: usize,
}

/// One that is set but unreadable is an error where it is used, and never means "use the file".
pub fn keys_from_environment() -> Result<Option<Secret>> {
    Secret::from_environment(KEY_VARIABLE)
}

/// From the project root.
pub fn key_file() -> PathBuf {
    Path::new(Project::STATE).join(KEY_FILE)
}

impl Vault {
    pub fn new(project: Project, store: Store, given: Option<Secret>) -> Self {
        Self { project, store, given, known: Mutex::default() }
    }

    /// For another process of the same project.
    pub fn given_keys(&self) -> Option<&Secret> {
        self.given.as_ref()
    }

    pub fn get(&self, place: &CredentialPlace) -> Result<Option<Secret>> {
        self.store.credential(place)?.map(|sealed| self.open(place, &sealed)).transpose()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// As [`Self::get`], within a transaction.
    pub fn get_in(&self, store: &ReadTx, place: &CredentialPlace) -> Result<Option<Secret>> {
        store.credential(place)?.map(|sealed| self.open(place, &sealed)).transpose()
    }

    /// As [`Self::get`], if that needs no waiting for the network.
    pub fn try_get(&self, place: &CredentialPlace) -> Option<Result<Option<Secret>>> {
        let sealed = self.store.try_credential(place)?;
        Some(sealed.and_then(|sealed| sealed.map(|sealed| self.open(place, &sealed)).transpose()))
    }

    pub fn put(&self, store: &WriteTx, place: &CredentialPlace, secret: &Secret) -> Result<()> {
        store.save_credential(place, &self.keys_for(store)?.seal(place, secret, Time::now())?)
    }

    /// Fails if a stored credential could not be read, or if one is to be stored and there is no key for it.
    pub fn check_keys(&self, stores_credentials: bool) -> Result<()> {
        let used = self.store.read()?.credential_key_ids()?;
        if used.is_empty() && (self.uses_key_file() || !stores_credentials) {
            return Ok(());
        }
        let keys = self.required_keys()?;
        used.iter().find(|id| !keys.has(id)).map_or(Ok(()), |id| Err(self.wrong_key(id)))
    }

    /// Encrypts everything again under the first key. The key file gets a new first key for it, and
    /// keeps the others, which older backups need.
    pub fn rotate(&self, store: &WriteTx, discard_unreadable: bool) -> Result<Rotation> {
        let (mut opened, mut discarded) = (Vec::new(), 0);
        for (place, sealed) in store.credentials(None)? {
            match self.open(&place, &sealed) {
                Ok(secret) => opened.push((place, secret, sealed.stored_at)),
                Err(_) if discard_unreadable => discarded += usize::from(store.remove_credential(&place)?),
                Err(error) => return Err(error.within(format_args!("{} of {}", place.name, place.owner))),
            }
        }
        if self.uses_key_file() {
            self.add_key_to_file()?;
        }
        let keys = self.required_keys()?;
        for (place, secret, stored_at) in &opened {
            store.save_credential(place, &keys.seal(place, secret, *stored_at)?)?;
        }
        Ok(Rotation { key_id: keys.ids().take(1).collect(), encrypted: opened.len(), discarded })
    }

    fn open(&self, place: &CredentialPlace, sealed: &SealedCredential) -> Result<Secret> {
        let known = self.known.lock().clone().filter(|keys| keys.has(&sealed.key_id));
        let keys = known.map_or_else(|| self.required_keys(), Ok)?;
        if !keys.has(&sealed.key_id) {
            return Err(self.wrong_key(&sealed.key_id));
        }
        keys.open(place, sealed).ok_or_else(|| {
            Error::unavailable(
                "the stored credential does not decrypt: it was changed, or is another's; store it again",
            )
        })
    }

    /// A process with a wrong key must store nothing, or no one key would open the whole store.
    fn keys_for(&self, store: &ReadTx) -> Result<Arc<KeyRing>> {
        let used = store.credential_key_ids()?;
        if used.is_empty() && self.uses_key_file() && self.read_keys()?.is_none() {
            self.add_key_to_file()?;
        }
        let keys = self.required_keys()?;
        used.iter().find(|id| !keys.has(id)).map_or(Ok(()), |id| Err(self.wrong_key(id)))?;
        Ok(keys)
    }

    fn uses_key_file(&self) -> bool {
        self.given.is_none() && !self.store.is_postgres()
    }

    fn read_keys(&self) -> Result<Option<Arc<KeyRing>>> {
        let in_file = if self.uses_key_file() { self.project.read(key_file())? } else { None };
        let Some(text) = self.given.clone().or(in_file.map(Secret::from)) else { return Ok(None) };
        let keys = KeyRing::parse(&text).map_err(|error| error.within(self.source()))?;
        Ok(Some(Arc::clone(self.known.lock().insert(keys.into()))))
    }

    /// It is on the disk before anything is encrypted under it.
    fn add_key_to_file(&self) -> Result<()> {
        let text = format!(
            "{}\n{}",
            KeyRing::generate()?.expose(),
            self.project.read(key_file())?.unwrap_or_default()
        );
        let folder = self.project.state_folder("")?;
        let write = || -> std::io::Result<()> {
            let mut private = tempfile::NamedTempFile::new_in(&folder)?;
            private.write_all(text.as_bytes())?;
            private.as_file().sync_all()?;
            private.persist(self.project.path(key_file()))?;
            std::fs::File::open(&folder)?.sync_all()
        };
        write().map_err(Error::io("write", &key_file()))
    }

    fn source(&self) -> String {
        if self.uses_key_file() { key_file().display().to_string() } else { KEY_VARIABLE.to_owned() }
    }

    fn required_keys(&self) -> Result<Arc<KeyRing>> {
        self.read_keys()?.ok_or_else(|| {
            Error::unavailable(match self.uses_key_file() {
                true => format!(
                    "the key of the stored credentials is missing: set {KEY_VARIABLE}, or put {} back",
                    self.source()
                ),
                false => format!(
                    "on PostgreSQL, credentials need a key in {KEY_VARIABLE}, the same on every replica"
                ),
            })
        })
    }

    fn wrong_key(&self, id: &str) -> Error {
        Error::unavailable(format!(
            "credentials are stored under the key {id}, which {} does not hold; add that key. Nothing was changed",
            self.source()
        ))
    }
}
