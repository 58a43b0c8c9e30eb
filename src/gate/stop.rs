//! Why a call goes no further.

use crate::base::error::Error;
use crate::model::records::destination::AddressPattern;
use crate::model::records::interaction::Choices;
use crate::model::records::interaction::HeldBy;
use crate::policy::Approvers;

/// There is no way back from this to an [`Error`], so a handler cannot turn a call that could be
/// approved into one that failed.
pub enum Stop {
    Failed(Error),
    Denied(Error),
    NeedsApproval(Box<Approvable>),
}

/// A denial that a person's approval would lift, and what that person is to be shown.
pub struct Approvable {
    pub denial: Error,
    pub approvers: Approvers,
    pub policies: Vec<HeldBy>,
    /// The labels, totals and destination that those policies read, in sentences.
    pub reasons: Vec<String>,
    /// Those of the call's destinations that are not known, and could be.
    pub unknown_destinations: Vec<AddressPattern>,
    pub choices: Choices,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    /// For a call that is past the point where it could be held.
    pub(super) fn without_holding(self) -> Error {
        match self {
            Self::Failed(error) | Self::Denied(error) => error,
            Self::NeedsApproval(approvable) => approvable.denial,
        }
    }
}
