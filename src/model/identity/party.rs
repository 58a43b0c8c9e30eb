//! Who gets one share of whatever tenants have in common: threads, processes, the store's writer.

use super::account::{Account, TenantId};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Party {
    /// The operator, and the gateway's own bookkeeping.
    Operator,
    Tenant(TenantId),
    /// Accounts without a tenant have nothing to do with each other, so each is a party of its own.
    Alone(Account),
}

impl Party {
    pub fn of(account: Option<&Account>) -> Self {
        match account {
            None => Self::Operator,
            Some(account) => {
                account.tenant_id.clone().map_or_else(|| Self::Alone(account.clone()), Self::Tenant)
            }
        }
    }
}
