//! What `${credential}` stands for in one call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::base::secret::Secret;
use crate::model::records::credential::CredentialPlace;

/// A credential is renewed with a fifth of its life left, or this long if that is less.
const LONGEST_MARGIN: Duration = Duration::from_secs(60);

pub struct Credential {
    pub secret: Secret,
    /// Tells apart the credentials that one owner can have at once: for each token, or each agent.
    pub holder: Option<blake3::Hash>,
    /// Where it is stored, if it is.
    pub place: Option<CredentialPlace>,
    renew_at: Option<Instant>,
    is_refused: AtomicBool,
}

impl Credential {
    pub fn given(secret: Secret) -> Arc<Self> {
        Arc::new(Self { secret, holder: None, place: None, renew_at: None, is_refused: false.into() })
    }

    pub fn stored(secret: Secret, place: CredentialPlace, renew_at: Option<Instant>) -> Arc<Self> {
        Arc::new(Self { secret, holder: None, place: Some(place), renew_at, is_refused: false.into() })
    }

    pub fn expiring(secret: Secret, holder: blake3::Hash, from: Instant, life: Duration) -> Arc<Self> {
        let renew_at = Some(from + until_renewal(life));
        Arc::new(Self { secret, holder: Some(holder), place: None, renew_at, is_refused: false.into() })
    }

    pub fn is_stored(&self) -> bool {
        self.place.is_some()
    }

    /// A grant's token changes with each refresh, and stays the same person's.
    pub fn is_grant(&self) -> bool {
        self.place.as_ref().is_some_and(|place| place.name != place.upstream())
    }

    /// Whether a new one should be fetched.
    pub fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= Instant::now() || self.is_refused())
    }

    pub fn is_refused(&self) -> bool {
        self.is_refused.load(Ordering::Relaxed)
    }

    pub fn note_refusal(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }
}

/// An expiry is in whole seconds, so the life may be up to one shorter than it is said to be.
pub fn until_renewal(life: Duration) -> Duration {
    let life = life.saturating_sub(Duration::from_secs(1));
    life - (life / 5).min(LONGEST_MARGIN)
}

impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.secret == other.secret && self.renew_at == other.renew_at)
    }
}
