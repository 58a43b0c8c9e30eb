//! Counters. A total is read, decided on and added to under one lock, and commits with the call's
//! audit record, before anything is sent.

use super::audit::Standing;
use super::state::{ReadCx, Transaction};
use crate::base::error::{Error, Result};
use crate::model::catalog::{Access, Counter};
use crate::model::records::access::AccessRequest;
use crate::model::records::conversation::ConversationKey;
use crate::model::records::usage::{Amount, CounterName, Spender, Tally, Usage};
use crate::store::WriteTx;

/// What a call is to have added to one counter, in all.
pub(super) struct Settlement {
    pub counter: CounterName,
    pub spender: Spender,
    pub own: Tally,
}

impl ReadCx {
    pub(super) fn is_counted(&self) -> bool {
        !self.rules.config.counters.is_empty()
            && self.called_action().is_some_and(|action| action.is_counted_for(&self.caller))
    }

    /// The total that a call in this conversation would add to. None for the operator.
    pub fn current_tally(
        &self,
        Counter { name, rule, .. }: &Counter,
        key: &ConversationKey,
    ) -> Result<Option<(Spender, Tally)>> {
        let Some(spender) = rule.spender(key) else { return Ok(None) };
        let fresh = Tally { total: Amount::default(), until: rule.window_end(self.now) };
        // A total from before the counter had a window would never end.
        let stored = self
            .store()?
            .tally(&spender, name, self.now)?
            .filter(|tally| tally.until.is_some() || fresh.until.is_none());
        Ok(Some((spender, stored.unwrap_or(fresh))))
    }

    /// Gives the request the totals that it would bring about. Also gives its charges, or why there
    /// is no telling what they are.
    pub(super) fn meter(&mut self, request: &mut AccessRequest) -> Result<Result<Usage>> {
        if self.rules.config.counters.is_empty() {
            return Ok(Ok(Usage::new()));
        }
        let rules = std::sync::Arc::clone(&self.rules);
        let action = rules.action(&request.action)?;
        if !action.is_counted_for(&self.caller) {
            return Ok(Ok(Usage::new()));
        }
        let charges = action.charges(&self.caller, &request.input);
        for counter in action.counters() {
            let name = &counter.name;
            let amount =
                charges.as_ref().ok().and_then(|charges| charges.get(name)).copied().unwrap_or_default();
            let total = self.others_total(counter)?.plus(self.memory.total_with(name, self.item, amount));
            request.usage.insert(name.clone(), total);
        }
        Ok(charges)
    }

    fn others_total(&mut self, counter: &Counter) -> Result<Amount> {
        let name = &counter.name;
        if let Some((_, others)) = self.memory.others.get(name) {
            return Ok(others.total);
        }
        self.take_write_lock()?;
        let found = self.current_tally(counter, &ConversationKey::of(&self.caller))?;
        let (spender, tally) = found.ok_or_else(|| Error::internal("the operator is not counted"))?;
        // What the call put into a window that has ended is gone with it.
        self.memory.charged.retain(|counted, (_, own)| counted != name || own.until == tally.until);
        let total = tally.total.minus(self.memory.charged(name)).max(Amount::default());
        self.memory.others.insert(name.clone(), (spender, Tally { total, ..tally }));
        Ok(total)
    }

    /// Makes the call's transaction a write, if it is not one.
    pub(super) fn take_write_lock(&mut self) -> Result<()> {
        if matches!(self.transaction.get(), Some(Transaction::Read(_))) {
            self.roll_back();
        }
        let access = std::mem::replace(&mut self.access, Access::Write);
        let opened = self.transaction().map(drop);
        self.access = access;
        opened
    }

    /// The counters that this commit must change. A call that failed adds nothing more, and one that
    /// was refused or never sent gets back what it had added.
    pub(super) fn settlements(&self, standing: Standing<'_>, is_allowed: bool) -> Vec<Settlement> {
        let memory = &self.memory;
        let only_charged = memory.charged.iter().filter(|(counter, _)| !memory.others.contains_key(*counter));
        let settle = |(counter, (spender, tally)): (&CounterName, &(Spender, Tally))| {
            let total = match standing {
                Standing::Failed(_) if !is_allowed && !self.has_acted => Amount::default(),
                Standing::Failed(_) => memory.total(counter).min(memory.charged(counter)),
                Standing::UnderWay | Standing::Replied(_) => memory.total(counter),
            };
            let own = Tally { total, until: tally.until };
            (total != memory.charged(counter)).then(|| Settlement {
                counter: counter.clone(),
                spender: spender.clone(),
                own,
            })
        };
        memory.others.iter().chain(only_charged).filter_map(settle).collect()
    }

    pub(super) fn store_settlement(
        &self,
        store: &WriteTx,
        Settlement { counter, spender, own }: &Settlement,
    ) -> Result<()> {
        let others = match self.memory.others.get(counter) {
            Some((_, others)) => Some(others.total),
            None => {
                let stored =
                    store.tally(spender, counter, self.now)?.filter(|tally| tally.until == own.until);
                stored.map(|tally| tally.total.minus(self.memory.charged(counter)).max(Amount::default()))
            }
        };
        others.map_or(Ok(()), |others| {
            store.save_tally(spender, counter, Tally { total: others.plus(own.total), ..*own })
        })
    }
}
