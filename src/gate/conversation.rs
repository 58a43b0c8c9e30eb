//! Reading a call's conversation, and adding the call to it.

use std::time::Duration;

use super::audit::Standing;
use super::state::{ReadCx, RunKind, WriteCx};
use crate::base::error::Result;
use crate::model::catalog::Action;
use crate::model::records::Time;
use crate::model::records::conversation::{
    Conversation, ConversationKey, ConversationName, History, LabelSource,
};
use crate::model::records::interaction::{Content, InteractionStatus};
use crate::model::records::workflow::Workflow;
use crate::policy::Rulebook;
use crate::store::{Lock, ReadTx};

/// A call notes its time only if the last one noted is older than this part of `history.idle`.
const PARTS_OF_IDLE: u32 = 64;

impl ReadCx {
    /// A conversation as a call would find it now.
    pub fn current_conversation(&self, store: &ReadTx, key: &ConversationKey) -> Result<Conversation> {
        Ok(match store.conversation(key)? {
            Some((conversation, last_call)) if !self.has_lapsed(store, key, last_call)? => conversation,
            _ => Conversation::default(),
        })
    }

    pub(super) fn history(&self) -> Option<History> {
        self.memory.conversation.as_ref().map(|conversation| as_seen(conversation, &self.rules))
    }

    /// Loads the conversation, unless that would mean writing. Says whether the call now has all it needs.
    pub(super) fn try_recall(&mut self) -> Result<bool> {
        if self.memory.conversation.is_some() || !self.rules.keeps_history() {
            return Ok(true);
        }
        let (store, key) = (self.gate.store().read()?, ConversationKey::of(&self.caller));
        self.memory.conversation = match store.conversation(&key)? {
            None => Some(Conversation::default()),
            Some((conversation, last_call)) if self.now.since(last_call) <= self.slack() => {
                Some(conversation)
            }
            Some(_)
                if self.run == RunKind::Dry
                    || !self.called_action().is_some_and(Action::joins_conversation) =>
            {
                Some(self.current_conversation(&store, &key)?)
            }
            Some(_) => None,
        };
        Ok(self.memory.conversation.is_some())
    }

    /// Loads the conversation and keeps it alive, whatever becomes of the call. No transaction may be open.
    pub(super) fn recall(&mut self) -> Result<()> {
        if self.try_recall()? {
            return Ok(());
        }
        let key = ConversationKey::of(&self.caller);
        let conversation = self.gate.store().change(Lock::of(key.owner.as_ref()), |store| {
            match store.conversation(&key)? {
                Some((conversation, last_call)) if !self.has_lapsed(store, &key, last_call)? => {
                    store.add_to_conversation(&key, Conversation::default(), self.now).map(|()| conversation)
                }
                _ => store.end_conversation(&key).map(|()| Conversation::default()),
            }
        })?;
        self.memory.conversation = Some(conversation);
        Ok(())
    }

    /// For rules that began to keep history while the call waited.
    pub(super) fn recall_late(&mut self) -> Result<()> {
        if self.memory.conversation.is_none() && self.rules.keeps_history() {
            let conversation =
                self.current_conversation(self.store()?, &ConversationKey::of(&self.caller))?;
            self.memory.conversation = Some(conversation);
        }
        Ok(())
    }

    /// Whether the call could come to write to its conversation.
    pub(super) fn may_add_to_conversation(&self) -> bool {
        let Some((conversation, action)) = self.memory.conversation.as_ref().zip(self.called_action()) else {
            return false;
        };
        let is_new = !conversation.tools.contains(&action.name)
            || action.memory.labels.iter().any(|label| !conversation.labels.contains_key(label));
        action.joins_conversation() && (is_new || self.began.elapsed() > self.slack())
    }

    /// What this commit is to add to the conversation. A label is added whether or not the call then
    /// succeeds, since an error can carry text too.
    pub(super) fn addition(&self, standing: Standing<'_>, is_allowed: bool) -> Option<Conversation> {
        let (known, action) = self.memory.conversation.as_ref().zip(self.called_action())?;
        let mut more =
            if is_allowed || self.has_acted { self.own_labels(action) } else { Conversation::default() };
        let has_succeeded = matches!(standing, Standing::Replied(reply) if reply.reported_failure.is_none());
        more.tools.extend(has_succeeded.then(|| action.name.clone()));
        let is_stored = |label| known.labels.contains_key(label) || self.memory.stored_labels.contains(label);
        let is_new = !more.labels.keys().all(is_stored) || !more.tools.is_subset(&known.tools);
        // The conversation may have lapsed under a long call, whose answer is still to reach the model.
        let waited = self.began.elapsed();
        if waited > self.rules.config.history.idle.0 {
            more.add(known.clone());
        }
        let is_due =
            is_new || (waited > self.slack() && !(more.labels.is_empty() && known.labels.is_empty()));
        (is_due && action.joins_conversation()).then_some(more)
    }

    pub(super) fn called_action(&self) -> Option<&Action> {
        self.rules.catalog.find(&self.call.tool)
    }

    fn own_labels(&self, action: &Action) -> Conversation {
        let time = self.record.as_ref().map_or(self.now, |record| record.time);
        let source = LabelSource { tool: action.name.clone(), time };
        let labels = self.memory.labels.iter().map(|label| (label.clone(), source.clone()));
        Conversation { labels: labels.collect(), ..Conversation::default() }
    }

    /// A person who takes long over a hold has not left the conversation, and an answer starts the
    /// idle time again.
    fn has_lapsed(&self, store: &ReadTx, key: &ConversationKey, last_call: Time) -> Result<bool> {
        let idle = self.rules.config.history.idle.0;
        if key.name != ConversationName::Default || self.now.since(last_call) <= idle + self.slack() {
            return Ok(false);
        }
        let mut holds = store.holds_of(key.owner.as_ref())?.into_iter();
        Ok(!holds.any(|hold| {
            matches!(hold.content, Content::HeldCall { conversation: None, .. })
                && hold.workflow_id.is_none()
                && (hold.status == InteractionStatus::Pending
                    || hold.answered_at.is_some_and(|time| self.now.since(time) <= idle))
        }))
    }

    fn slack(&self) -> Duration {
        self.rules.config.history.idle.0 / PARTS_OF_IDLE
    }
}

impl WriteCx {
    /// For a call whose text goes into a workflow's prompts.
    pub fn hand_labels_to(&self, workflow: &Workflow) -> Result<()> {
        let Some((own, action)) = self.memory.conversation.as_ref().zip(self.called_action()) else {
            return Ok(());
        };
        let mut handed = Conversation { labels: own.labels.clone(), ..Conversation::default() };
        handed.add(self.own_labels(action));
        let key = ConversationKey {
            owner: workflow.owner(),
            name: ConversationName::Workflow(workflow.id.clone()),
        };
        if handed.labels.is_empty() {
            Ok(())
        } else {
            self.store()?.add_to_conversation(&key, handed, self.now)
        }
    }
}

/// A label that the settings no longer have is kept, and not shown.
pub(super) fn as_seen(conversation: &Conversation, rules: &Rulebook) -> History {
    let labels = conversation.labels.keys().filter(|label| rules.catalog.labels().contains_key(label));
    History { labels: labels.cloned().collect(), tools: conversation.tools.clone() }
}
