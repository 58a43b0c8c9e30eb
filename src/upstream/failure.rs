//! The ways in which a request to an upstream can go unanswered.

/// Why a message could not be taken to an upstream, or its response brought back.
pub enum TransportError {
    /// It is certain that the upstream did not act on the message.
    NotSent(String),
    /// It refused the message unread, for a session that it no longer knows.
    SessionLost,
    /// It refused the message unread, for its credential.
    Unauthorized,
    Broken(String),
    /// The response is over the limit of a message.
    TooLong,
}

impl TransportError {
    /// For a failure of a later request, when the message itself had gone out.
    pub fn after_sending(self) -> Self {
        match self {
            Self::NotSent(cause) => Self::Broken(cause),
            Self::SessionLost | Self::Unauthorized => {
                Self::Broken("it refused to go on with its answer".to_owned())
            }
            other => other,
        }
    }
}

/// Why a request got no response. Unless it was not sent, the server may still be at work on it.
pub enum Unanswered {
    NotSent(String),
    SessionLost,
    Unauthorized,
    Cancelled,
    Silent,
    TookTooLong,
    Broken(String),
}

impl Unanswered {
    /// For a later round of a call, when an earlier one had gone out.
    pub fn after_sending(self) -> Self {
        match self {
            Self::NotSent(cause) => Self::Broken(cause),
            Self::SessionLost | Self::Unauthorized => {
                Self::Broken("it refused to go on with the call".to_owned())
            }
            other => other,
        }
    }
}

/// Why a request of the gateway's own got no result.
pub enum Failure {
    Refused(String),
    Unanswered(Unanswered),
}

impl Failure {
    pub fn cause(&self) -> String {
        match self {
            Self::Refused(cause)
            | Self::Unanswered(Unanswered::NotSent(cause) | Unanswered::Broken(cause)) => cause.clone(),
            Self::Unanswered(Unanswered::SessionLost) => "it has forgotten our session".to_owned(),
            Self::Unanswered(_) => "it did not answer".to_owned(),
        }
    }
}

impl From<TransportError> for Unanswered {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::NotSent(cause) => Self::NotSent(cause),
            TransportError::SessionLost => Self::SessionLost,
            TransportError::Unauthorized => Self::Unauthorized,
            TransportError::Broken(cause) => Self::Broken(cause),
            TransportError::TooLong => Self::Broken("its answer is too long".to_owned()),
        }
    }
}
