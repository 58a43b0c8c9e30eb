//! A bound on something that requests use up: for each account, each tenant and the whole server.
//!
//! One tenant may use all that the server has. So that it then shuts nobody out, there is a reserve
//! beyond the server's limit, and a tenant may draw on it only while it holds less than is left.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

use super::refusal::Refusal;
use crate::base::limits;
use crate::model::identity::{Account, Party};

pub struct Quota {
    what: &'static str,
    bounds: Bounds,
    used: Mutex<Used>,
}

pub struct Bounds {
    pub account: usize,
    pub tenant: Option<usize>,
    pub server: usize,
}

/// The maps have only those who hold something, so they do not grow with every caller ever seen.
#[derive(Default)]
struct Used {
    total: usize,
    by_account: HashMap<Account, usize>,
    by_party: HashMap<Party, usize>,
}

/// A part of a quota, given back when it is dropped.
pub struct Share {
    quota: Arc<Quota>,
    account: Account,
    party: Party,
    amount: usize,
}

impl Quota {
    pub(super) fn new(what: &'static str, bounds: Bounds) -> Arc<Self> {
        Arc::new(Self { what, bounds, used: Mutex::default() })
    }

    pub(super) fn used(&self) -> usize {
        self.used.lock().total
    }

    pub(super) fn limit(&self) -> usize {
        self.bounds.server
    }

    pub fn take(self: &Arc<Self>, account: &Account, amount: usize) -> Result<Share, Refusal> {
        let party = Party::of(Some(account));
        let mut share = Share { quota: Arc::clone(self), account: account.clone(), party, amount: 0 };
        share.grow(amount)?;
        Ok(share)
    }
}

impl Share {
    pub fn party(&self) -> &Party {
        &self.party
    }

    pub fn grow(&mut self, more: usize) -> Result<(), Refusal> {
        self.grow_within(more, self.quota.bounds.account)
    }

    /// For what exists already, and would be lost. Past its own bound the account then gets no more.
    pub fn grow_past_accounts_bound(&mut self, more: usize) -> Result<(), Refusal> {
        self.grow_within(more, usize::MAX)
    }

    fn grow_within(&mut self, more: usize, of_account: usize) -> Result<(), Refusal> {
        if more == 0 {
            return Ok(());
        }
        let Quota { what, bounds, used } = &*self.quota;
        let mut used = used.lock();
        let accounts = used.by_account.get(&self.account).unwrap_or(&0) + more;
        let partys = used.by_party.get(&self.party).unwrap_or(&0) + more;
        let left = (bounds.server + limits::reserve(bounds.server)).saturating_sub(used.total);
        if accounts > of_account {
            return Err(Refusal::AccountFull(bounds.account, what));
        }
        if let (Party::Tenant(_), Some(most)) = (&self.party, bounds.tenant.filter(|most| partys > *most)) {
            return Err(Refusal::TenantFull(most, what));
        }
        if used.total + more > bounds.server && partys > left {
            return Err(Refusal::ServerFull(bounds.server, what));
        }
        set(&mut used.by_account, &self.account, |_| accounts);
        set(&mut used.by_party, &self.party, |_| partys);
        used.total += more;
        self.amount += more;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut used = self.quota.used.lock();
        used.total -= self.amount;
        set(&mut used.by_account, &self.account, |held| held - self.amount);
        set(&mut used.by_party, &self.party, |held| held - self.amount);
    }
}

fn set<K: Hash + Eq + Clone>(
    amounts: &mut HashMap<K, usize>,
    holder: &K,
    change: impl FnOnce(usize) -> usize,
) {
    let held = amounts.get_mut(holder);
    match (change(held.as_deref().copied().unwrap_or(0)), held) {
        (0, _) => drop(amounts.remove(holder)),
        (amount, Some(held)) => *held = amount,
        (amount, None) => drop(amounts.insert(holder.clone(), amount)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::identity::Actor;

    fn account(user: &str, tenant: Option<&str>) -> Account {
        Actor::new(user, tenant, &[]).unwrap().account().clone()
    }

    #[test]
    fn a_quota_bounds_each_account_and_tenant_and_keeps_nothing_of_dropped_shares() {
        let [alice, bob] = ["alice", "bob"].map(|user| account(user, Some("acme")));
        let quota = Quota::new("bytes", Bounds { account: 10, tenant: Some(15), server: 100 });
        let mut first = quota.take(&alice, 6).unwrap();
        assert!(matches!(quota.take(&alice, 5), Err(Refusal::AccountFull(10, _))));
        first.grow(4).unwrap();
        assert!(matches!(quota.take(&bob, 6), Err(Refusal::TenantFull(15, _))));
        let without_tenant = ["alice", "bob"].map(|user| quota.take(&account(user, None), 10).unwrap());
        drop((first, without_tenant, quota.take(&bob, 5).unwrap(), quota.take(&bob, 0).unwrap()));
        let used = quota.used.lock();
        assert_eq!((used.total, used.by_account.len(), used.by_party.len()), (0, 0, 0));
    }

    #[test]
    fn each_tenant_that_floods_a_full_server_leaves_half_of_the_reserve_to_the_next() {
        let quota = Quota::new("calls", Bounds { account: usize::MAX, tenant: None, server: 512 });
        let flood = |tenant| {
            let caller = account("user", Some(tenant));
            std::iter::from_fn(|| quota.take(&caller, 1).ok()).collect::<Vec<_>>()
        };
        assert_eq!(["a", "b", "c", "d"].map(flood).map(|held| held.len()), [512, 64, 32, 16]);
    }
}
