//! Tokens that have been verified, kept until they expire or their issuer's keys change.

use std::sync::{Arc, Weak};
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::key_set::KeySet;
use super::keys::Keys;
use crate::model::identity::{Account, Caller, Surface};

/// Once the tokens add up to this, those that are used least give way.
const MOST_BYTES: u64 = 8 << 20;
const USUAL_COUNT: usize = 8192;

pub struct Verified {
    pub caller: Arc<Caller>,
    pub account: Account,
    /// The first second, counted from 1970, in which the token is refused.
    pub(super) refused_from: u64,
}

/// A token is only ever found on the surface that it was verified for.
pub struct TokenCache(Cache<(Surface, blake3::Hash), Entry, ByLength>);

#[derive(Clone)]
struct ByLength;

#[derive(Clone)]
struct Entry {
    length: usize,
    verified: Arc<Verified>,
    source: Arc<Keys>,
    /// The keys as they were when the token was verified.
    keys: Weak<KeySet>,
}

impl Verified {
    /// How much longer the token will be accepted.
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.refused_from.saturating_sub(jsonwebtoken::get_current_timestamp()))
    }
}

impl TokenCache {
    pub fn new() -> Self {
        Self(Cache::with_weighter(USUAL_COUNT, MOST_BYTES, ByLength))
    }

    pub fn get(&self, token: &str, surface: Surface) -> Option<Arc<Verified>> {
        let Entry { verified, source, keys, .. } = self.0.get(&(surface, blake3::hash(token.as_bytes())))?;
        let is_current = Arc::as_ptr(&source.current()?) == keys.as_ptr() && !verified.lifetime().is_zero();
        is_current.then_some(verified)
    }

    pub fn insert(&self, token: &str, source: &Arc<Keys>, keys: &Arc<KeySet>, verified: Arc<Verified>) {
        let key = (verified.caller.surface, blake3::hash(token.as_bytes()));
        let (source, keys) = (Arc::clone(source), Arc::downgrade(keys));
        self.0.insert(key, Entry { length: token.len(), verified, source, keys });
    }
}

impl<Key> Weighter<Key, Entry> for ByLength {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        entry.length as u64
    }
}
