//! What a call knows of its conversation and its counters, and what it is to add to them.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::records::conversation::{Conversation, LabelName};
use crate::model::records::usage::{Amount, CounterName, Spender, Tally, Usage};

#[derive(Default)]
pub struct CallMemory {
    /// As it was when the call arrived. The call's arguments were settled by then, so no later
    /// label can have shaped them. None if the site keeps no history.
    pub conversation: Option<Conversation>,
    /// The labels of the requests that this attempt has been allowed.
    pub labels: BTreeSet<LabelName>,
    /// Those that it has committed.
    pub stored_labels: BTreeSet<LabelName>,
    /// What those requests add to each counter, by batch item. The call itself is item 0.
    pub charges: BTreeMap<CounterName, BTreeMap<u32, Amount>>,
    /// What it has committed of that, and in which window.
    pub charged: BTreeMap<CounterName, (Spender, Tally)>,
    /// The totals of other calls, as this transaction has read them.
    pub others: BTreeMap<CounterName, (Spender, Tally)>,
}

impl CallMemory {
    /// For an attempt that came to nothing.
    pub fn forget_attempt(&mut self) {
        self.labels.clear();
        self.charges.clear();
        self.others.clear();
    }

    /// A call that is decided as several actions, or for several paths, is still one call.
    pub fn charge(&mut self, item: u32, charges: Usage) {
        for (counter, amount) in charges {
            let charge = self.charges.entry(counter).or_default().entry(item).or_default();
            *charge = amount.max(*charge);
        }
    }

    /// What the call comes to, were one of its items to cost at least this. A batch counts as its items.
    pub fn total_with(&self, counter: &CounterName, item: u32, amount: Amount) -> Amount {
        let mut charges = self.charges.get(counter).cloned().unwrap_or_default();
        let charge = charges.entry(item).or_default();
        *charge = amount.max(*charge);
        let own = charges.remove(&0).unwrap_or_default();
        own.max(charges.into_values().fold(Amount::default(), Amount::plus))
    }

    pub fn total(&self, counter: &CounterName) -> Amount {
        self.total_with(counter, 0, Amount::default())
    }

    pub fn charged(&self, counter: &CounterName) -> Amount {
        self.charged.get(counter).map(|(_, tally)| tally.total).unwrap_or_default()
    }
}
