//! The `limits` section of the gateway's settings.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::error::{Error, Result};

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteLimits {
    /// What one tenant's records may take in the store, such as `500MiB`. By default, any amount.
    pub storage_per_tenant: Option<ByteSize>,
    /// Workflows that one account may have running. More wait as `pending`.
    pub workflows_per_account: NonZeroU32,
    /// The same for one tenant.
    pub workflows_per_tenant: NonZeroU32,
    /// The same for the whole project. On PostgreSQL each takes up to four connections.
    pub workflows: NonZeroU32,
}

impl Default for SiteLimits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            storage_per_tenant: None,
            workflows_per_account: count(8),
            workflows_per_tenant: count(12),
            workflows: count(16),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenSize")]
#[schemars(with = "WrittenSize", inline)]
pub struct ByteSize(pub u64);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a size, such as 500MiB")]
#[schemars(inline)]
enum WrittenSize {
    Bytes(u64),
    WithUnit(String),
}

impl TryFrom<WrittenSize> for ByteSize {
    type Error = Error;

    fn try_from(written: WrittenSize) -> Result<Self> {
        match written {
            WrittenSize::Bytes(bytes) => Ok(Self(bytes)),
            WrittenSize::WithUnit(text) => parse_size::parse_size(&text)
                .map(Self)
                .map_err(|_| Error::invalid(format!("`{text}` is not a size, such as 500MiB or 2GB"))),
        }
    }
}
