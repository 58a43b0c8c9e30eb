//! What a decision comes to.

use crate::base::error::{Error, Result};
use crate::policy::Approvers;

#[must_use]
pub enum Ruling<T> {
    Allow(T),
    /// With the error that the caller is to get.
    Deny(Error),
    NeedsApproval(Approvable),
}

/// A denial that a person's approval would lift.
pub struct Approvable {
    pub denial: Error,
    pub approvers: Approvers,
}

/// Proof that Cedar allowed one request. Only `ReadCx::decide` makes one.
#[must_use]
pub struct Permit(pub(super) ());

/// Why a handler that decides further actions stopped early. There is no way back from this to
/// an [`Error`], so a handler cannot turn a call that could be approved into one that failed.
pub enum Stop {
    Failed(Error),
    Denied(Error),
    NeedsApproval(Approvable),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl<T> Ruling<T> {
    /// For `?` in code that goes on only if it is allowed to.
    pub fn or_stop(self) -> Result<T, Stop> {
        match self {
            Self::Allow(allowed) => Ok(allowed),
            Self::Deny(denial) => Err(Stop::Denied(denial)),
            Self::NeedsApproval(approvable) => Err(Stop::NeedsApproval(approvable)),
        }
    }

    /// The inverse of [`Self::or_stop`].
    pub fn of(result: Result<T, Stop>) -> Result<Self> {
        match result {
            Ok(allowed) => Ok(Self::Allow(allowed)),
            Err(Stop::Denied(denial)) => Ok(Self::Deny(denial)),
            Err(Stop::NeedsApproval(approvable)) => Ok(Self::NeedsApproval(approvable)),
            Err(Stop::Failed(error)) => Err(error),
        }
    }
}
