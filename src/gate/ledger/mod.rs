//! The only writer of calls' audit records, holds, counts and labels.
//!
//! A call is admitted by one commit, which stores its record with all that it spends. It is settled
//! by another, which stores its outcome and, if nothing was sent, undoes exactly what was spent.

mod changes;
mod commit;
mod record;
mod redaction;
mod sealer;
mod webhooks;
mod writer;

use std::sync::Arc;
use std::time::Instant;

pub use commit::{AuditLog, Recorded};
pub use record::Ending;
pub use webhooks::announce;

use super::call::{Call, RunKind};
use super::conversation::{self, Stored};
use super::judge::Permit;
use super::spend::{Holds, Spend};
use super::state::CallState;
use crate::base::error::{Error, Result, Severity};
use crate::model::catalog::Access;
use crate::model::identity::Caller;
use crate::model::records::Time;
use crate::model::records::audit::Decision;
use crate::model::records::conversation::{Conversation, ConversationKey};
use crate::model::records::interaction::Interaction;
use crate::store::Durability;
use changes::Change;
use commit::{IfUnwritable, Posting, Record};

/// Proof that an allowed call is on record, and has paid what it spends. Only the ledger makes one.
#[must_use]
pub struct Admission(());

/// One call's account with the store. In a dry run, every commit is rolled back instead.
pub struct Ledger {
    record: Arc<Record>,
    /// The time in its record, once it has one.
    time: Option<Time>,
    /// None until the call is admitted.
    receipt: Option<Receipt>,
}

#[derive(Default)]
struct Receipt {
    spent: Spend,
    /// What takes all of that back.
    refund: Vec<Change>,
}

impl Ledger {
    pub fn new(log: Arc<AuditLog>, call: &Call) -> Self {
        let record = Record { log, observation: call.observation.clone(), written: None.into() };
        Self { record: Arc::new(record), time: None, receipt: None }
    }

    /// What the call has committed. Once there is anything, it may have acted, and cannot start over.
    pub fn spent(&self) -> Option<&Spend> {
        self.receipt.as_ref().map(|receipt| &receipt.spent)
    }

    pub fn seq(&self) -> Option<i64> {
        self.record.written.lock().as_ref().map(|written| written.seq)
    }

    /// Lets a call be sent. It fails as stale if the approval that it was to use is gone.
    pub fn admit(&mut self, state: &mut CallState, _: Permit, spend: &Spend) -> Result<Recorded<Admission>> {
        Ok(self.spend(state, spend, &Ending::UnderWay)?.map(|()| Admission(())))
    }

    /// Commits the call's transaction with its record, and with as much of `spend` as is not spent yet.
    pub fn spend(&mut self, state: &mut CallState, spend: &Spend, ending: &Ending) -> Result<Recorded<()>> {
        let mut changes = self.charges_and_holds(state, spend)?;
        let refund: Vec<_> = changes.iter().filter_map(Change::undo).collect();
        changes.extend(self.conversation_change(state, spend, ending));
        let recorded = self.post(state, spend, ending, changes)?;
        let receipt = self.receipt.get_or_insert_default();
        receipt.spent = spend.clone();
        receipt.refund.extend(refund);
        Ok(recorded)
    }

    /// Records a call that was denied, or failed. It keeps what it had spent, since it may have
    /// acted, and spends no more. An allowed call's labels are set, since an error can carry text too.
    pub fn fail(&mut self, state: &mut CallState, error: &Error) -> Result<Recorded<()>> {
        state.roll_back();
        let ending = Ending::Failed(error.clone());
        let mut spend = self.spent().cloned().unwrap_or_default();
        if self.receipt.is_some() || state.trail.decision(ending.outcome()).0 == Decision::Allow {
            spend.labels.extend(state.situation.spend.labels.iter().cloned());
        }
        let changes = Vec::from_iter(self.conversation_change(state, &spend, &ending));
        self.post(state, &spend, &ending, changes)
    }

    /// Undoes exactly what was spent on a call that was not sent after all.
    pub fn refund(&mut self, state: &mut CallState, ending: &Ending) -> Result<Recorded<()>> {
        let refund = self.receipt.as_ref().map(|receipt| receipt.refund.clone()).unwrap_or_default();
        let recorded = self.post(state, &Spend::default(), ending, refund)?;
        self.receipt = None;
        Ok(recorded)
    }

    /// Puts the call on record before it waits for something outside, and spends nothing.
    pub fn note_under_way(&mut self, state: &mut CallState) -> Result<Recorded<()>> {
        let spent = self.spent().cloned().unwrap_or_default();
        self.post(state, &spent, &Ending::UnderWay, Vec::new())
    }

    /// Stores a new hold, with the record of the call that it holds.
    pub fn hold(
        &mut self,
        state: &mut CallState,
        hold: Interaction,
        earlier: Arc<Holds>,
        error: &Error,
    ) -> Result<Recorded<()>> {
        let raise =
            Change::RaiseHold { hold: hold.into(), earlier, rules: Arc::clone(&state.situation.rules) };
        self.post(state, &Spend::default(), &Ending::Failed(error.clone()), vec![raise])
    }

    /// Gives the request that was decided last a record of its own, in the call's transaction.
    pub fn add_record(&self, state: &CallState, denial: Option<&Error>) -> Result<()> {
        state.transaction.write()?.add_record(record::of_consequence(state, denial)?);
        Ok(())
    }

    /// Passes the call's labels on to another conversation, in the call's transaction.
    pub fn hand_labels_to(&self, state: &CallState, key: ConversationKey) -> Result<()> {
        let Some((own, action)) = state.situation.conversation.as_ref().zip(state.action()) else {
            return Ok(());
        };
        let mut handed = Conversation { labels: own.labels.clone(), ..Conversation::default() };
        handed.add(conversation::labelled(action, &state.situation.spend.labels, self.time(state)));
        if handed.labels.is_empty() {
            return Ok(());
        }
        Change::AddToConversation(key, handed).apply(state.transaction.write()?)
    }

    /// Notes that an idle conversation goes on, or ends one that has lapsed, whatever becomes of the call.
    pub fn renew_conversation(&self, state: &mut CallState, key: &ConversationKey) -> Result<Conversation> {
        if state.transaction.is_borrowed() {
            return Err(Error::would_block());
        }
        state.transaction.take_write_lock(Durability::PowerCut)?;
        let (store, _) = state.transaction.end().ok_or_else(|| Error::internal("the lock was not taken"))?;
        let stored = Stored::load(&store, &state.situation, key)?;
        match stored {
            Stored::Lapsed => store.end_conversation(key)?,
            Stored::Idle(_) => {
                store.add_to_conversation(key, Conversation::default(), state.situation.now)?
            }
            Stored::Recent(_) => {}
        }
        store.commit().map(|()| stored.into_conversation())
    }

    /// Outcomes that could not be written in time come before any new decision, which may rest on them.
    pub fn write_late_outcomes(&self, state: &CallState) -> Result<()> {
        let sealer = &self.record.log.sealer;
        if sealer.has_retries() {
            state.transaction.require_thread_that_may_wait()?;
            sealer.retry_now()?;
        }
        Ok(())
    }

    /// Records a call that failed because there are no rules to decide it by.
    pub async fn record_without_rules(
        log: &AuditLog,
        caller: &Caller,
        call: &Call,
        began: Instant,
        error: &Error,
    ) -> Result<()> {
        log.write(Arc::new(record::without_rules(caller, call, began, error)?), Durability::Crash).await?;
        log.sealer.wake();
        Ok(())
    }

    fn time(&self, state: &CallState) -> Time {
        self.time.unwrap_or(state.situation.now)
    }

    fn charges_and_holds(&self, state: &CallState, spend: &Spend) -> Result<Vec<Change>> {
        let spent = self.spent();
        let holds = spend.holds.clone().filter(|_| spent.is_none_or(|spent| spent.holds.is_none()));
        let mut changes = Vec::from_iter(holds.map(Change::EndHolds));
        for counter in spend.charges.keys() {
            let amount =
                spend.total(counter).minus(spent.map(|spent| spent.total(counter)).unwrap_or_default());
            if amount.0 > 0 {
                let total = state.situation.totals.get(counter);
                let total = total.ok_or_else(|| Error::internal("a total was not read under this lock"))?;
                let (spender, before) = (total.spender.clone(), total.stored);
                changes.push(Change::Charge { spender, counter: counter.clone(), before, amount });
            }
        }
        Ok(changes)
    }

    fn conversation_change(&self, state: &CallState, spend: &Spend, ending: &Ending) -> Option<Change> {
        state.situation.conversation.as_ref()?;
        let action = state.action().filter(|_| state.joins_conversation())?;
        let mut more = conversation::labelled(action, &spend.labels, self.time(state));
        more.tools.extend(matches!(ending, Ending::Replied(None)).then(|| action.name.clone()));
        let committed = self.spent().map(|spent| spent.labels.clone()).unwrap_or_default();
        let more = conversation::addition(state, more, &committed)?;
        Some(Change::AddToConversation(ConversationKey::of(&state.situation.caller), more))
    }

    /// Ends the call's transaction. Its changes commit with the record, or not at all.
    fn post(
        &mut self,
        state: &mut CallState,
        spend: &Spend,
        ending: &Ending,
        changes: Vec<Change>,
    ) -> Result<Recorded<()>> {
        if state.kind == RunKind::Dry {
            state.roll_back();
            return Ok(Recorded::ready(()));
        }
        let written = self.record.written.lock().clone();
        let posting = Posting {
            row: Arc::new(record::of_call(state, spend, ending, self.time(state), written.as_ref())?),
            changes,
            rules: Arc::clone(&state.situation.rules),
            caller: Arc::clone(&state.situation.caller),
            scope: state.transaction.scope,
        };
        // The call may have acted, and this commit neither spends nor holds a handler's changes.
        let only_reports = self.receipt.is_some()
            && posting.row.is_final()
            && !state.transaction.has_write_lock()
            && posting.changes.iter().all(|change| change.undo().is_none());
        let if_unwritable = if only_reports { IfUnwritable::WriteLater } else { IfUnwritable::Fail };

        let mut recorded = Recorded::ready(());
        if state.transaction.is_borrowed_for(Durability::Crash) && posting.must_reach_the_disk() {
            return Err(Error::would_block());
        }
        if state.transaction.is_borrowed()
            || (posting.changes.is_empty() && !state.transaction.has_write_lock())
        {
            // Reading holds no write lock. The record of a call that may change something waits for the disk.
            let writes = state.action().is_some_and(|action| action.access == Access::Write);
            let durability = if writes { Durability::PowerCut } else { Durability::Crash };
            recorded = Recorded::queued(Arc::clone(&self.record), posting, durability, if_unwritable);
        } else {
            match self.commit(state, &posting) {
                Ok(seq) => self.record.note_committed(seq, &posting),
                Err(error) if only_reports && error.severity() != Severity::WouldBlock => {
                    self.record.write_later(posting, &error);
                }
                Err(error) => return Err(error),
            }
        }
        self.time = Some(self.time(state));
        state.roll_back();
        Ok(recorded)
    }

    fn commit(&self, state: &mut CallState, posting: &Posting) -> Result<i64> {
        state.transaction.take_write_lock(Durability::PowerCut)?;
        let (transaction, durability) =
            state.transaction.end().ok_or_else(|| Error::internal("the lock was not taken"))?;
        let must_sync = durability == Durability::Crash && posting.must_reach_the_disk();
        if must_sync && !state.transaction.may_wait_for_disk() {
            return Err(Error::would_block());
        }
        let store = &self.record.log.shared.store;
        let seq = posting.commit(store, transaction)?;
        if must_sync && let Err(error) = store.sync() {
            tracing::warn!("a commit may not survive a power cut: {error}");
        }
        Ok(seq)
    }
}
