//! What a handler works with, and its only ways to step outside the store's transaction.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::audit::Standing;
use super::call::{Presentation, RecordSink};
use super::operation::Operation;
use super::state::{Gate, ReadCx, ReadOnlyGate, RunKind, Transaction, WriteCx};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::model::catalog::{Access, Action};
use crate::model::config::Project;
use crate::model::identity::{Caller, Party};
use crate::model::records::Time;
use crate::model::records::audit::RequestIds;
use crate::model::records::credential::CredentialPlace;
use crate::policy::Rulebook;
use crate::store::{Durability, Lock, Reach, ReadTx, Remembered, Volume, WriteTx};
use crate::system::turns::block_on;

impl ReadCx {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The rules that decide this call.
    pub fn rules(&self) -> &Arc<Rulebook> {
        &self.rules
    }

    /// The time that policies see.
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn project(&self) -> &Project {
        self.gate.project()
    }

    /// The action that was called, whichever action is being run as part of it.
    pub fn tool(&self) -> &str {
        &self.call.tool
    }

    pub fn request_ids(&self) -> &RequestIds {
        &self.call.ids
    }

    pub fn presentation(&self) -> Presentation {
        self.call.presentation
    }

    /// Records may be sent to it only once the call is on record.
    pub fn record_sink(&self) -> Option<Arc<dyn RecordSink>> {
        self.call.record_sink.clone()
    }

    /// For a continuation whose wait was cut short.
    pub fn fail_if_cancelled(&self) -> Result<()> {
        if self.call.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// The batch item being run, counted from 1, or 0.
    pub fn batch_item(&self) -> u32 {
        self.item
    }

    pub fn reach(&self) -> Reach<'_> {
        Reach::of(&self.caller)
    }

    pub fn read_only_gate(&self) -> ReadOnlyGate {
        self.gate.read_only()
    }

    /// The call's transaction, for reading.
    pub fn store(&self) -> Result<&ReadTx> {
        Ok(match self.transaction()? {
            Transaction::Read(transaction) => transaction,
            Transaction::Write(transaction) => transaction,
        })
    }

    /// Does slow work that changes nothing, and so may be done twice: it reads files, or asks a
    /// program. What the call has done so far is committed first, and no transaction is open meanwhile.
    pub fn commit_then_read_outside<T>(
        &mut self,
        work: impl FnOnce(&ReadOnlyGate) -> Result<T>,
    ) -> Result<T> {
        if self.run == RunKind::Dry {
            self.roll_back();
        } else {
            // Earlier items of a batch are committed here, so the call can no longer be run again.
            self.has_acted |= self.item > 1;
            let recording = self.commit(Standing::UnderWay)?;
            block_on(self.finish_recording(recording))?;
        }
        // Others should not wait for a thread while this one waits for a program.
        self.thread = None;
        work(&self.gate.read_only())
    }

    /// Fails if this replica does not see what others have kept in the folder.
    pub fn check_volume(&self, volume: Volume) -> Result<()> {
        self.gate.store().check_volume(volume)
    }

    /// The result of the first call with this call's idempotency key, if there was one.
    pub fn first_result<O: Operation, T: DeserializeOwned>(&self, input: &O::Input) -> Result<Option<T>> {
        self.idempotency_key::<O>(input)?.map_or(Ok(None), |key| self.store()?.recall(&key))
    }

    fn idempotency_key<O: Operation>(&self, input: &O::Input) -> Result<Option<Remembered<'_>>> {
        let Some(key) = &self.call.ids.idempotency_key else {
            return Ok(None);
        };
        let fingerprint = json::fingerprint(json::value(&(O::DECLARATION.name, input))?);
        Ok(Some(Remembered { owner: self.caller.account(), key, item: self.item, fingerprint }))
    }

    pub(super) fn transaction(&self) -> Result<&Transaction> {
        if let Some(open) = self.transaction.get() {
            return Ok(open);
        }
        let opened = match self.access {
            Access::Read => Transaction::Read(self.gate.store().read()?),
            Access::Write => {
                Transaction::Write(self.gate.store().write_with(self.lock(), self.durability())?)
            }
        };
        Ok(self.transaction.get_or_init(|| opened))
    }

    /// Whether the decision needs no waiting for the blocks, the conversation or the counters. If the call is
    /// counted, it then has the write lock, and must go on at once.
    pub(super) fn try_prepare_memory(&mut self) -> bool {
        if !self.rules.keeps_history() && !self.is_counted() {
            return self.knows_of_blocks();
        }
        if self.gate.store().is_postgres()
            || !self.try_recall().unwrap_or(false)
            || self.may_add_to_conversation()
        {
            return false;
        }
        if !self.is_counted() {
            return true;
        }
        // A wait for the disk holds up no other call if there is none.
        let durability =
            Some(self.durability()).filter(|wait| *wait == Durability::Crash || self.gate.has_one_call());
        let opened = durability.and_then(|durability| self.gate.store().try_write(durability));
        opened.is_some_and(|opened| self.transaction.set(Transaction::Write(opened)).is_ok())
    }

    /// A read's count is kept as well as its audit record is.
    fn durability(&self) -> Durability {
        let only_counts = |action: &Action| {
            action.access == Access::Read
                && !self.rules.may_hold(&self.caller, action)
                && !self.may_add_to_conversation()
        };
        if self.is_counted() && self.called_action().is_some_and(only_counts) {
            Durability::Crash
        } else {
            Durability::PowerCut
        }
    }

    fn lock(&self) -> Lock<'_> {
        let declaration =
            self.gate.0.registry.find(&self.call.tool).and_then(|(action, _)| action.declaration);
        match self.caller.account() {
            Some(account)
                if declaration.is_some_and(|declaration| declaration.changes_colleagues_records) =>
            {
                Lock::TenantOf(account)
            }
            Some(account)
                if account.tenant_id().is_some()
                    && !self.rules.config.counters.is_empty()
                    && self.called_action().is_some_and(|action| action.memory.counts_for_tenant) =>
            {
                Lock::TenantOf(account)
            }
            owner => Lock::of(owner),
        }
    }

    /// After a wait of any kind: what is decided from here on is decided by the rules of this moment.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if self.run != RunKind::Dry {
            (self.rules, self.rule_scope) = self.gate.rules_for_call(&self.caller, &self.call.tool)?;
        }
        self.now = Time::now();
        self.note_block()?;
        self.recall_late()
    }
}

impl WriteCx {
    /// The call's transaction. The gate commits it, with the call's audit record.
    pub fn store(&self) -> Result<&WriteTx> {
        match self.transaction()? {
            Transaction::Write(transaction) => Ok(transaction),
            Transaction::Read(_) => Err(Error::internal("a call that only reads has tried to write")),
        }
    }

    /// Acts outside the store: on a file, a process, another server. What the call has done so far
    /// is committed first, with its audit record, and no transaction is open meanwhile.
    pub fn commit_then_act<T>(&mut self, effect: impl FnOnce(&Gate) -> Result<T>) -> Result<T> {
        self.end_dry_run()?;
        self.commit_then_read_outside(|gate| effect(&gate.0))
    }

    /// Commits what the call has done so far, so that it stays even if the call then fails. Gives
    /// the sequence number of the call's audit record.
    pub fn commit_now(&mut self) -> Result<i64> {
        self.commit_then_act(|_| Ok(()))?;
        self.record
            .as_ref()
            .map(|record| record.seq)
            .ok_or_else(|| Error::internal("the call has no audit record"))
    }

    /// As [`ReadCx::check_volume`], for a call that is to keep something there.
    pub fn use_volume(&self, volume: Volume) -> Result<()> {
        if self.run == RunKind::Dry {
            self.check_volume(volume)
        } else {
            self.gate.store().use_volume(volume)
        }
    }

    /// Encrypts it, and stores it in the call's transaction.
    pub fn store_credential(&self, place: &CredentialPlace, secret: &Secret) -> Result<()> {
        self.gate.vault().put(self.store()?, place, secret)
    }

    /// A batch item that failed counts for nothing.
    pub fn refund_batch_item(&mut self) {
        let item = self.item;
        self.memory.charges.values_mut().for_each(|charges| _ = charges.remove(&item));
    }

    pub fn next_batch_item(&mut self) {
        self.item += 1;
    }

    /// Does the work, unless this call's idempotency key already has a result for this input.
    pub fn idempotent<O: Operation, T: Serialize + DeserializeOwned, E: From<Error>>(
        &mut self,
        input: &O::Input,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        if let Some(first) = self.first_result::<O, T>(input)? {
            return Ok(first);
        }
        let result = work(self)?;
        if let Some(key) = self.idempotency_key::<O>(input)? {
            self.store()?.remember(&key, &result)?;
        }
        Ok(result)
    }

    /// The call is about to do what no rollback undoes. A dry run goes no further.
    pub(super) fn end_dry_run(&mut self) -> Result<()> {
        self.has_acted = true;
        if self.run == RunKind::Dry { Err(Error::internal("the dry run ends here").fatal()) } else { Ok(()) }
    }

    /// Takes a step that may block. A task hands it to a handler thread, unless it is `quick`.
    pub(super) async fn blocking<T: Send + 'static>(
        mut self,
        quick: bool,
        step: impl FnOnce(&mut Self) -> T + Send + 'static,
    ) -> Result<(Self, T)> {
        if quick || self.run != RunKind::Task {
            let result = step(&mut self);
            return Ok((self, result));
        }
        let gate = self.gate.share();
        let party = Party::of(self.caller.account());
        let work = move |turn| {
            self.thread = Some(turn);
            let result = step(&mut self);
            self.thread = None;
            (self, result)
        };
        gate.0.executor.on_handler_thread(&party, work).await
    }
}
