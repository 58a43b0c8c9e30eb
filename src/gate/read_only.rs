//! A call as `locate` sees it, before it is decided. It has no ledger, so it cannot commit.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::call::{Call, RunKind};
use super::call::{Presentation, RecordSink};
use super::conversation::Stored;
use super::load;
use super::shared::{Arrival, Gate, ReadOnlyGate};
use super::situation::Situation;
use super::state::CallState;
use super::trail::Trail;
use super::transaction::Transaction;
use crate::base::error::{Error, Result};
use crate::base::secret::Secret;
use crate::model::catalog::{Access, Counter};
use crate::model::config::Project;
use crate::model::identity::{Caller, WorkflowId};
use crate::model::records::Time;
use crate::model::records::audit::RequestIds;
use crate::model::records::conversation::{Conversation, ConversationKey};
use crate::model::records::credential::CredentialPlace;
use crate::model::records::destination::AddressPattern;
use crate::model::records::rule_set::RuleScope;
use crate::model::records::subject::Subject;
use crate::model::records::usage::Tally;
use crate::model::records::workflow::Workflow;
use crate::policy::Rulebook;
use crate::store::{Reach, ReadTx, Volume};

pub struct ReadOnlyCall {
    pub(super) gate: Gate,
    pub(super) state: CallState,
    /// What [`Operation::fetch`](super::Operation::fetch) gave for the operation being located.
    pub(super) fetched: Option<Subject>,
}

impl ReadOnlyCall {
    /// Its situation is still to be loaded.
    pub(super) fn new(Arrival { gate, caller, call, kind }: Arrival, rules: Arc<Rulebook>) -> Self {
        Self::of(gate, caller, Arc::new(call), kind, rules)
    }

    /// The same call, with nothing decided or recorded yet.
    pub(super) fn anew(&self) -> Self {
        let CallState { call, kind, situation, .. } = &self.state;
        let mut anew = Self::of(
            self.gate.share(),
            Arc::clone(&situation.caller),
            Arc::clone(call),
            *kind,
            Arc::clone(&situation.rules),
        );
        anew.state.waited_on = self.state.trail.held.clone();
        anew
    }

    fn of(gate: Gate, caller: Arc<Caller>, call: Arc<Call>, kind: RunKind, rules: Arc<Rulebook>) -> Self {
        let access = gate.builtin_action(&call.tool).map_or(Access::Read, |action| action.access);
        let state = CallState {
            call,
            kind,
            began: Instant::now(),
            arguments: None,
            transaction: Transaction::new(Arc::clone(&gate.0.audit.shared), Arc::clone(&caller), access),
            situation: Situation::new(rules, caller, Time::now()),
            rule_scope: RuleScope::Site,
            tool_has_holds: false,
            waited_on: None,
            trail: Trail::default(),
        };
        Self { gate, state, fetched: None }
    }

    pub fn caller(&self) -> &Caller {
        &self.state.situation.caller
    }

    /// The rules that decide this call.
    pub fn rules(&self) -> &Arc<Rulebook> {
        &self.state.situation.rules
    }

    /// The time that policies see.
    pub fn now(&self) -> Time {
        self.state.situation.now
    }

    pub fn project(&self) -> &Project {
        self.gate.project()
    }

    /// The action that was called, whichever action is being run as part of it.
    pub fn tool(&self) -> &str {
        &self.state.call.tool
    }

    pub fn request_ids(&self) -> &RequestIds {
        &self.state.call.ids
    }

    pub fn presentation(&self) -> Presentation {
        self.state.call.presentation
    }

    /// Records may be sent to it only once the call is on record.
    pub fn record_sink(&self) -> Option<Arc<dyn RecordSink>> {
        self.state.call.record_sink.clone()
    }

    /// For a continuation whose wait was cut short.
    pub fn fail_if_cancelled(&self) -> Result<()> {
        if self.state.call.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// The batch item being run, counted from 1, or 0.
    pub fn batch_item(&self) -> u32 {
        self.state.situation.batch_item
    }

    pub fn reach(&self) -> Reach<'_> {
        Reach::of(self.caller())
    }

    pub fn read_only_gate(&self) -> ReadOnlyGate {
        self.gate.read_only()
    }

    /// The call's transaction, for reading.
    pub fn store(&self) -> Result<&ReadTx> {
        self.state.transaction.read()
    }

    /// The caller's own list.
    pub fn known_destinations(&self) -> Result<Vec<AddressPattern>> {
        Ok(self.store()?.known_destinations(self.caller().account())?.into_iter().map(|(it, _)| it).collect())
    }

    pub fn fetched_subject(&self) -> Option<&Subject> {
        self.fetched.as_ref()
    }

    /// Fails if this replica does not see what others have kept in the folder.
    pub fn check_volume(&self, volume: Volume) -> Result<()> {
        self.gate.store().check_volume(volume)
    }

    /// A conversation as a call would find it now.
    pub fn current_conversation(&self, key: &ConversationKey) -> Result<Conversation> {
        Stored::load(self.store()?, &self.state.situation, key).map(Stored::into_conversation)
    }

    /// The total that a call in this conversation would add to. None for the operator.
    pub fn current_tally(&self, counter: &Counter, key: &ConversationKey) -> Result<Option<Tally>> {
        Ok(load::tally(self.store()?, counter, key, self.now())?.map(|(_, tally)| tally))
    }

    /// Identifies "the same call" with this input.
    pub fn fingerprint(&self, input: &Value, workflow: Option<&Workflow>) -> Result<String> {
        load::fingerprint(&self.state, input, workflow)
    }

    /// The workflow, if the call could make it wait.
    pub fn suspendable(&self, id: Option<&WorkflowId>) -> Result<Option<Workflow>> {
        load::suspendable(&self.state, id)
    }

    /// False if there is none, or it cannot be read.
    pub fn credential_is(&self, place: &CredentialPlace, test: impl Fn(&Secret) -> bool) -> Result<bool> {
        Ok(self
            .gate
            .vault()
            .get_in(self.store()?, place)
            .is_ok_and(|stored| stored.as_ref().is_some_and(test)))
    }
}
