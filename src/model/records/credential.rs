//! A stored credential: whose it is, and its encrypted form.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::Time;
use crate::base::error::{Error, Result};
use crate::model::identity::{Account, TenantId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CredentialOwner {
    Account(Account),
    Tenant(TenantId),
    Operator,
    /// The keys that sign assertions.
    Gateway,
}

/// Where one credential is kept. Its encryption is bound to this.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CredentialPlace {
    pub owner: CredentialOwner,
    /// The upstream, or which signing key it is.
    pub name: String,
}

#[derive(Debug, Clone)]
pub struct SealedCredential {
    pub key_id: String,
    /// The nonce, the ciphertext and the tag.
    pub bytes: Vec<u8>,
    pub stored_at: Time,
}

/// After an upstream's name, so that a grant is never sent as a stored secret would be.
const GRANT: &str = ":oauth";

impl CredentialPlace {
    /// Where the owner's OAuth grant for the same upstream is.
    pub fn of_grant(self) -> Self {
        Self { name: self.name + GRANT, ..self }
    }

    pub fn upstream(&self) -> &str {
        self.name.trim_end_matches(GRANT)
    }

    /// No owner's text holds a line break, so no two places share one.
    pub fn id(&self) -> String {
        blake3::hash(format!("{}\n{}", self.owner, self.name).as_bytes()).to_string()
    }
}

impl CredentialOwner {
    pub fn account(&self) -> Option<&Account> {
        if let Self::Account(account) = self { Some(account) } else { None }
    }
}

impl fmt::Display for CredentialOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(account) => write!(f, "account:{}", account.key()),
            Self::Tenant(tenant) => write!(f, "tenant:{tenant}"),
            Self::Operator => f.write_str("operator"),
            Self::Gateway => f.write_str("gateway"),
        }
    }
}

impl FromStr for CredentialOwner {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let account = text.strip_prefix("account:").and_then(|key| key.split_once('/'));
        Ok(match (text, account, text.strip_prefix("tenant:")) {
            ("operator", ..) => Self::Operator,
            ("gateway", ..) => Self::Gateway,
            (_, Some((tenant, user)), _) => {
                let [tenant, user] = [tenant, user].map(|part| percent_decode_str(part).decode_utf8_lossy());
                let tenant_id = (!tenant.is_empty()).then(|| tenant.parse()).transpose()?;
                Self::Account(Account { user_id: user.parse()?, tenant_id })
            }
            (.., Some(tenant)) => Self::Tenant(tenant.parse()?),
            _ => return Err(Error::invalid("a credential has no such owner")),
        })
    }
}

impl CredentialPlace {
    /// What the import has stored for a `${NAME}`.
    pub fn of_variable(name: &str) -> Self {
        Self { owner: CredentialOwner::Gateway, name: format!("variable:{name}") }
    }

    /// The issuer that an upstream named when it was pinned, and the gateway's client there.
    pub fn of_sign_in(upstream: &str) -> Self {
        Self { owner: CredentialOwner::Gateway, name: format!("sign-in:{upstream}") }
    }
}
