//! Tokens that have been verified, kept until they expire or the issuer's keys change.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::key_set::KeySet;
use crate::identity::{Account, Caller};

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
    keys: Weak<KeySet>,
    by_hash: HashMap<blake3::Hash, Arc<Verified>>,
    bytes: usize,
}

impl Verified {
    /// How much longer the token will be accepted.
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.refused_from.saturating_sub(jsonwebtoken::get_current_timestamp()))
    }
}

impl Cache {
    pub fn get(&self, token: &str, keys: &Arc<KeySet>) -> Option<Arc<Verified>> {
        let hash = blake3::hash(token.as_bytes());
        let kept = self.0.lock();
        let verified = kept.by_hash.get(&hash).filter(|_| kept.is_for(keys))?;
        (!verified.lifetime().is_zero()).then(|| Arc::clone(verified))
    }

    pub fn insert(&self, token: &str, keys: &Arc<KeySet>, verified: Arc<Verified>) {
        let hash = blake3::hash(token.as_bytes());
        let mut kept = self.0.lock();
        if !kept.is_for(keys) || kept.bytes > MOST_BYTES {
            *kept = Kept { keys: Arc::downgrade(keys), ..Kept::default() };
        }
        kept.bytes += token.len();
        kept.by_hash.insert(hash, verified);
    }
}

impl Kept {
    fn is_for(&self, keys: &Arc<KeySet>) -> bool {
        self.keys.as_ptr() == Arc::as_ptr(keys)
    }
}
