//! A request to an upstream that ended without a result.

use std::convert::Infallible;

use crate::base::error::Error;
use crate::gate::Delivery;

pub type Failed = Delivery<Infallible>;

/// Only code that is certain of it may say that a request was not acted on, so `?` never does.
impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self::Sent(Err(error))
    }
}

impl Failed {
    pub fn error(&self) -> &Error {
        match self {
            Self::Sent(Ok(never)) => match *never {},
            Self::Sent(Err(error)) | Self::NotSent(error) | Self::SessionLost(error) => error,
        }
    }

    /// The same ending, with another error.
    pub fn with_error<T>(&self, error: Error) -> Delivery<T> {
        match self {
            Self::Sent(_) => Delivery::Sent(Err(error)),
            Self::NotSent(_) => Delivery::NotSent(error),
            Self::SessionLost(_) => Delivery::SessionLost(error),
        }
    }

    /// For a later request of a call whose first request has gone out.
    pub fn after_sending(self) -> Self {
        self.error().clone().into()
    }
}
