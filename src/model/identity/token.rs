//! The token that a caller showed. It is kept in memory, only to be exchanged at its own issuer.

use crate::base::secret::Secret;

#[derive(Debug, PartialEq, Eq)]
pub struct BearerToken {
    pub text: Secret,
    /// The issuer as the settings name it.
    pub issuer: String,
    /// In seconds since 1970.
    pub expires: u64,
}
