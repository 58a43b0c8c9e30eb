//! Tokens that have been verified, kept until they expire or their issuer's keys change.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::key_set::KeySet;
use super::keys::Keys;
use crate::model::identity::{Account, Caller};

/// The cache is emptied when the tokens that it stands for add up to this.
const MOST_BYTES: usize = 8 << 20;

pub struct Verified {
    pub caller: Arc<Caller>,
    pub account: Account,
    /// The first second, counted from 1970, in which the token is refused.
    pub(super) refused_from: u64,
}

#[derive(Default)]
pub struct Cache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    by_hash: HashMap<blake3::Hash, Entry>,
    bytes: usize,
}

struct Entry {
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

impl Cache {
    pub fn get(&self, token: &str) -> Option<Arc<Verified>> {
        let hash = blake3::hash(token.as_bytes());
        let kept = self.0.lock();
        let Entry { verified, source, keys } = kept.by_hash.get(&hash)?;
        let stands = Arc::as_ptr(&source.current()?) == keys.as_ptr() && !verified.lifetime().is_zero();
        stands.then(|| Arc::clone(verified))
    }

    pub fn insert(&self, token: &str, source: &Arc<Keys>, keys: &Arc<KeySet>, verified: Arc<Verified>) {
        let hash = blake3::hash(token.as_bytes());
        let mut kept = self.0.lock();
        if kept.bytes > MOST_BYTES {
            *kept = Kept::default();
        }
        kept.bytes += token.len();
        kept.by_hash.insert(hash, Entry { verified, source: Arc::clone(source), keys: Arc::downgrade(keys) });
    }
}
