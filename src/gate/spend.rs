//! What an allowed call uses up, as a value.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::records::Time;
use crate::model::records::access::Approval;
use crate::model::records::conversation::LabelName;
use crate::model::records::interaction::{Consent, HoldState, Interaction};
use crate::model::records::usage::{Amount, CounterName};

/// How long a person's denial keeps the same call from running.
const REFUSAL_STANDS: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Default)]
#[must_use]
pub struct Spend {
    /// The approval without which the call would have been denied.
    pub approval: Option<UsedApproval>,
    /// They all end when the call runs, whether or not it needed one of them.
    pub holds: Option<Arc<Holds>>,
    pub charges: BTreeMap<CounterName, Charge>,
    pub labels: BTreeSet<LabelName>,
}

#[derive(Clone)]
pub struct UsedApproval {
    pub approval: Approval,
    /// The id of the hold or the standing approval that it comes from.
    pub id: String,
}

/// What one call adds to one counter, by batch item. The call itself is item 0.
#[derive(Clone, Default)]
pub struct Charge(BTreeMap<u32, Amount>);

/// The holds of one call since it was last made.
pub struct Holds {
    /// Identifies "the same call".
    pub fingerprint: String,
    /// Oldest first.
    pub all: Vec<Interaction>,
}

impl Spend {
    pub fn total(&self, counter: &CounterName) -> Amount {
        self.charges.get(counter).map(Charge::total).unwrap_or_default()
    }

    pub fn has_item(&self, item: u32) -> bool {
        self.charges.values().any(|charge| charge.0.contains_key(&item))
    }

    pub fn drop_item(&mut self, item: u32) {
        self.charges.values_mut().for_each(|charge| _ = charge.0.remove(&item));
    }
}

impl Charge {
    /// A call that is decided as several actions, or for several paths, is still one call.
    pub fn raise_to(&mut self, item: u32, amount: Amount) {
        let charged = self.0.entry(item).or_default();
        *charged = amount.max(*charged);
    }

    /// A batch counts as its items.
    fn total(&self) -> Amount {
        let items = self.0.range(1..).fold(Amount::default(), |sum, (_, amount)| sum.plus(*amount));
        items.max(self.0.get(&0).copied().unwrap_or_default())
    }
}

impl Holds {
    pub fn waiting(&self) -> Option<&Interaction> {
        self.all.iter().rfind(|hold| hold.state == Some(HoldState::Waiting))
    }

    /// Only the latest answer counts.
    pub fn allowed(&self) -> Option<&Interaction> {
        self.last_answered().filter(|hold| hold.state == Some(HoldState::Allowed))
    }

    pub fn last_answered(&self) -> Option<&Interaction> {
        self.all.iter().filter(|hold| hold.answer.is_some()).max_by_key(|hold| hold.answered_at)
    }

    /// The denial that still stands. In a workflow, one stands for as long as its phase is current too.
    pub fn refusal(&self, now: Time) -> Option<&Interaction> {
        self.last_answered().filter(|hold| {
            hold.consent() == Some(Consent::Deny)
                && (hold.suspends || hold.answered_at.is_some_and(|time| now < time.after(REFUSAL_STANDS)))
        })
    }
}
