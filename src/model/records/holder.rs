//! An account or a whole tenant, as the operator blocks, exports or erases it.

use std::path::{Path, PathBuf};

use crate::model::identity::{Account, TenantId};

#[derive(Debug, Clone)]
pub enum Holder {
    Account(Account),
    Tenant(TenantId),
}

impl Holder {
    /// The account, and its tenant if it has one.
    pub fn of(account: &Account) -> impl Iterator<Item = Self> + use<> {
        [Self::Account(account.clone())].into_iter().chain(account.tenant_id.clone().map(Self::Tenant))
    }

    /// A block outlasts an erasure, so it holds no id.
    pub fn block_key(&self) -> String {
        let key = match self {
            Self::Account(account) => account.key(),
            Self::Tenant(tenant) => Account::escape(tenant),
        };
        blake3::hash(key.as_bytes()).to_string()
    }

    /// From the state folder. It has an empty file with the folder name of each member who has had
    /// an upstream's folder, since that name alone does not tell the tenant.
    pub fn members_folder(tenant: &TenantId) -> PathBuf {
        Path::new("members").join(Account::folder_name_of_tenant(tenant))
    }
}
