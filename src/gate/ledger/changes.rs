//! The changes to holds, counters and conversations that commit with an audit record, and how each
//! is undone.

use std::sync::Arc;

use super::webhooks;
use crate::base::error::{Error, Result};
use crate::gate::spend::Holds;
use crate::model::config::people::WebhookEvent;
use crate::model::records::Time;
use crate::model::records::conversation::{Conversation, ConversationKey};
use crate::model::records::interaction::Interaction;
use crate::model::records::usage::{Amount, CounterName, Spender, Tally};
use crate::policy::Rulebook;
use crate::store::WriteTx;

#[derive(Clone)]
pub enum Change {
    /// `earlier` are the call's holds as the decision saw them.
    RaiseHold {
        hold: Box<Interaction>,
        earlier: Arc<Holds>,
        rules: Arc<Rulebook>,
    },
    /// The call runs.
    EndHolds(Arc<Holds>),
    RestoreHolds(Arc<Holds>),
    /// `before` was read under the lock that this is applied under.
    Charge {
        spender: Spender,
        counter: CounterName,
        before: Tally,
        amount: Amount,
    },
    /// Nothing is left to give back once the charge's window has ended.
    Refund {
        spender: Spender,
        counter: CounterName,
        window_end: Option<Time>,
        amount: Amount,
    },
    AddToConversation(ConversationKey, Conversation),
}

impl Change {
    /// What takes this back. A label stays: another call may have found it there, and so not set it.
    pub fn undo(&self) -> Option<Self> {
        match self {
            Self::EndHolds(holds) => Some(Self::RestoreHolds(Arc::clone(holds))),
            Self::Charge { spender, counter, before, amount } => Some(Self::Refund {
                spender: spender.clone(),
                counter: counter.clone(),
                window_end: before.until,
                amount: *amount,
            }),
            _ => None,
        }
    }

    pub fn apply(&self, store: &WriteTx) -> Result<()> {
        match self {
            Self::RaiseHold { hold, earlier, rules } => {
                require_unchanged(store, earlier)?;
                store.save_interaction(hold)?;
                store.tie_to_call(hold, &earlier.fingerprint)?;
                webhooks::announce(store, &rules.config, WebhookEvent::Held, hold, hold.created_at)
            }
            Self::EndHolds(holds) => {
                require_unchanged(store, holds)?;
                holds.all.iter().try_for_each(|hold| {
                    store.untie_from_call(&hold.id)?;
                    store.save_interaction(&hold.clone().used())
                })
            }
            Self::RestoreHolds(holds) => holds.all.iter().try_for_each(|hold| {
                // One that was erased meanwhile stays erased.
                if store.tie_to_call(hold, &holds.fingerprint)? {
                    store.save_interaction(hold)
                } else {
                    Ok(())
                }
            }),
            Self::Charge { spender, counter, before, amount } => {
                store.save_tally(spender, counter, Tally { total: before.total.plus(*amount), ..*before })
            }
            Self::Refund { spender, counter, window_end, amount } => {
                let stored = store.tally(spender, counter, Time::now())?;
                stored.filter(|tally| tally.until == *window_end).map_or(Ok(()), |tally| {
                    let total = tally.total.minus(*amount).max(Amount::default());
                    store.save_tally(spender, counter, Tally { total, ..tally })
                })
            }
            Self::AddToConversation(key, more) => store.add_to_conversation(key, more.clone(), Time::now()),
        }
    }
}

/// The holds may have been read without the lock, and used, answered or added to since.
fn require_unchanged(store: &WriteTx, seen: &Holds) -> Result<()> {
    let outline = |hold: &Interaction| (hold.id.clone(), hold.state);
    if store.interactions_tied_to(&seen.fingerprint)?.iter().map(outline).eq(seen.all.iter().map(outline)) {
        return Ok(());
    }
    Err(Error::stale("the call's approval was used or answered meanwhile"))
}
