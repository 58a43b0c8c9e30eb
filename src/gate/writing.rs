//! A call as the handler of a `write` action has it.

use std::ops::{Deref, DerefMut};

use serde::Serialize;
use serde_json::{Value, json};

use super::call::RunKind;
use super::ledger;
use super::outside::Outside;
use super::running::RunningCall;
use super::shared::Gate;
use super::stop::Stop;
use super::storage;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::model::catalog::further::WORKFLOW_PAUSE;
use crate::model::config::people::WebhookEvent;
use crate::model::records::access::Resource;
use crate::model::records::conversation::{ConversationKey, ConversationName};
use crate::model::records::credential::CredentialPlace;
use crate::model::records::interaction::Interaction;
use crate::model::records::workflow::Workflow;
use crate::store::{Volume, WriteTx};

/// Beside what a [`RunningCall`] can do, it can change the store and act outside it.
pub struct WritingCall(pub(super) RunningCall);

/// The decision on something that a call causes.
#[must_use]
pub enum Consequence {
    Allowed,
    Denied(Error),
}

impl WritingCall {
    /// The call's transaction. The ledger commits it, with the call's audit record.
    pub fn store(&self) -> Result<&WriteTx> {
        self.state.transaction.write()
    }

    /// Acts outside the store: on a file, a process, another server. What the call has done and
    /// spent so far is committed first, with its audit record, and no transaction is open meanwhile.
    pub fn commit_then_act<T>(&mut self, effect: impl FnOnce(&Gate) -> Result<T>) -> Result<T> {
        self.end_dry_run()?;
        self.commit_then_read_outside(|outside| effect(&outside.0.0))
    }

    /// Sends something to a program that must be started first. The call is decided again once it
    /// has been, and spends only then.
    pub fn connect_then_send<C, T>(
        &mut self,
        connect: impl FnOnce(&Outside) -> Result<C>,
        send: impl FnOnce(&Outside, C) -> Result<T>,
    ) -> Result<T> {
        self.end_dry_run()?;
        let connection = self.wait_outside(connect)?;
        self.commit_then_read_outside(|outside| send(outside, connection))
    }

    /// Commits what the call has done so far, so that it stays even if the call then fails. Gives
    /// the sequence number of the call's audit record.
    pub fn commit_now(&mut self) -> Result<i64> {
        self.commit_then_act(|_| Ok(()))?;
        self.ledger.seq().ok_or_else(|| Error::internal("the call has no audit record"))
    }

    pub fn run_batch_item<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Stop>) -> Result<T, Stop> {
        self.begin_batch_item();
        let outcome = work(self);
        self.end_batch_item(&outcome);
        outcome
    }

    /// Decides something that this call causes and that is then done under another identity, as a
    /// cancel moves its workflow's subject. It has an audit record of its own, and a denial does
    /// not stop the call.
    pub fn authorize_consequence(
        &mut self,
        action: &str,
        resource: Resource,
        input: Value,
    ) -> Result<Consequence> {
        let request = self.state.situation.request(action, resource, input)?;
        let denial = match self.require(&[request]) {
            Ok(_) => None,
            Err(Stop::Failed(error)) => return Err(error),
            Err(denied) => Some(denied.without_holding()),
        };
        self.ledger.add_record(&self.state, denial.as_ref())?;
        Ok(denial.map_or(Consequence::Allowed, Consequence::Denied))
    }

    /// Suspending a workflow pauses it, so it is decided as a pause.
    pub fn authorize_pause(&mut self, workflow: &Workflow) -> Result<(), Stop> {
        let request =
            self.state.situation.request(WORKFLOW_PAUSE, workflow.resource(), pause_input(workflow))?;
        self.require(&[request]).map(drop)
    }

    /// As `check_volume`, for a call that is to keep something there.
    pub fn use_volume(&self, volume: Volume) -> Result<()> {
        if self.state.kind == RunKind::Dry {
            self.check_volume(volume)
        } else {
            self.gate.store().use_volume(volume)
        }
    }

    /// For a handler that is about to store this.
    pub fn require_room_for(&self, record: &impl Serialize) -> Result<()> {
        match self.rules().config.limits.storage_per_tenant {
            Some(_) => storage::require_room(&self.state, json::text(record)?.len()),
            None => Ok(()),
        }
    }

    /// Encrypts it, and stores it in the call's transaction.
    pub fn store_credential(&self, place: &CredentialPlace, secret: &Secret) -> Result<()> {
        self.gate.vault().put(self.store()?, place, secret)
    }

    /// For a call whose text goes into a workflow's prompts.
    pub fn hand_labels_to(&self, workflow: &Workflow) -> Result<()> {
        let name = ConversationName::Workflow(workflow.id.clone());
        self.ledger.hand_labels_to(&self.state, ConversationKey { owner: workflow.owner(), name })
    }

    /// Stores a question or a request for approval, with its webhook messages.
    pub fn add_interaction(&self, raised: &Interaction) -> Result<()> {
        storage::require_room_for(&self.state, raised)?;
        self.store()?.save_interaction(raised)?;
        ledger::announce(self.store()?, &self.rules().config, WebhookEvent::Asked, raised, self.now())
    }

    pub fn add_answer(&self, answered: &Interaction) -> Result<()> {
        self.store()?.save_answer(answered)?;
        ledger::announce(self.store()?, &self.rules().config, WebhookEvent::Answered, answered, self.now())
    }

    /// The call is about to do what no rollback undoes. A dry run goes no further.
    pub(super) fn end_dry_run(&mut self) -> Result<()> {
        if self.state.kind != RunKind::Dry {
            return Ok(());
        }
        let spend = self.state.situation.spend.clone();
        self.commit(&spend)?;
        Err(Error::internal("the dry run ends here").fatal())
    }
}

pub(super) fn pause_input(workflow: &Workflow) -> Value {
    json!({"id": workflow.id, "confirm": workflow.id, "dry_run": false})
}

impl Deref for WritingCall {
    type Target = RunningCall;

    fn deref(&self) -> &RunningCall {
        &self.0
    }
}

impl DerefMut for WritingCall {
    fn deref_mut(&mut self) -> &mut RunningCall {
        &mut self.0
    }
}
