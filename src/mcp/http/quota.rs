//! A bound on something that requests use up, for each account and for the whole server.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::refusal::Refusal;
use crate::identity::Account;

pub struct Quota {
    what: &'static str,
    per_account: usize,
    total: usize,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    total: usize,
    /// Only accounts that hold something, so that it does not grow with every account ever seen.
    by_account: HashMap<Account, usize>,
}

/// A part of a quota, given back when it is dropped.
pub struct Share {
    quota: Arc<Quota>,
    account: Account,
    amount: usize,
}

impl Quota {
    pub fn new(what: &'static str, per_account: usize, total: usize) -> Arc<Self> {
        Arc::new(Self { what, per_account, total, used: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, account: &Account, amount: usize) -> Result<Share, Refusal> {
        let mut share = Share { quota: Arc::clone(self), account: account.clone(), amount: 0 };
        share.grow(amount)?;
        Ok(share)
    }
}

impl Share {
    pub fn grow(&mut self, more: usize) -> Result<(), Refusal> {
        let quota = &self.quota;
        let mut used = quota.used.lock();
        let own = used.by_account.get(&self.account).unwrap_or(&0) + more;
        if own > quota.per_account {
            return Err(Refusal::ActorFull(quota.per_account, quota.what));
        }
        if used.total + more > quota.total {
            return Err(Refusal::ServerFull(quota.total, quota.what));
        }
        used.by_account.insert(self.account.clone(), own);
        used.total += more;
        self.amount += more;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut used = self.quota.used.lock();
        used.total -= self.amount;
        if let Some(own) = used.by_account.get_mut(&self.account) {
            *own -= self.amount;
            if *own == 0 {
                used.by_account.remove(&self.account);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::Actor;

    #[test]
    fn a_quota_bounds_each_account_and_all_and_keeps_nothing_of_dropped_shares() {
        let [alice, bob] =
            ["alice", "bob"].map(|user| Actor::new(user, None, &[]).unwrap().account().clone());
        let quota = Quota::new("bytes", 10, 15);
        let mut first = quota.take(&alice, 6).unwrap();
        assert!(matches!(quota.take(&alice, 5), Err(Refusal::ActorFull(10, _))));
        first.grow(4).unwrap();
        assert!(matches!(quota.take(&bob, 6), Err(Refusal::ServerFull(15, _))));
        drop((first, quota.take(&bob, 5).unwrap(), quota.take(&bob, 0).unwrap()));
        let used = quota.used.lock();
        assert_eq!((used.total, used.by_account.len()), (0, 0));
    }
}
