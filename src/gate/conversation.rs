//! When a conversation lapses, and what a call adds to it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::situation::Situation;
use super::state::CallState;
use crate::base::error::Result;
use crate::model::catalog::Action;
use crate::model::records::Time;
use crate::model::records::conversation::{
    Conversation, ConversationKey, ConversationName, LabelName, LabelSource,
};
use crate::model::records::interaction::{Content, InteractionStatus};
use crate::store::ReadTx;

/// A call notes its time only if the last one noted is older than this part of `history.idle`.
const PARTS_OF_IDLE: u32 = 64;

pub enum Stored {
    /// It is new, or had a call a moment ago.
    Recent(Conversation),
    /// It goes on, and its time should be noted again.
    Idle(Conversation),
    Lapsed,
}

impl Stored {
    pub fn load(store: &ReadTx, situation: &Situation, key: &ConversationKey) -> Result<Self> {
        Ok(match store.conversation(key)? {
            None => Self::Recent(Conversation::default()),
            Some((found, last_call)) if situation.now.since(last_call) <= slack(situation) => {
                Self::Recent(found)
            }
            Some((_, last_call)) if has_lapsed(store, situation, key, last_call)? => Self::Lapsed,
            Some((found, _)) => Self::Idle(found),
        })
    }

    pub fn into_conversation(self) -> Conversation {
        match self {
            Self::Recent(conversation) | Self::Idle(conversation) => conversation,
            Self::Lapsed => Conversation::default(),
        }
    }
}

/// A person who takes long over a hold has not left the conversation, and an answer starts the
/// idle time again.
fn has_lapsed(store: &ReadTx, situation: &Situation, key: &ConversationKey, last_call: Time) -> Result<bool> {
    let (idle, now) = (situation.rules.config.history.idle.0, situation.now);
    if key.name != ConversationName::Default || now.since(last_call) <= idle + slack(situation) {
        return Ok(false);
    }
    let mut holds = store.holds_of(key.owner.as_ref())?.into_iter();
    Ok(!holds.any(|hold| {
        matches!(hold.content, Content::HeldCall { conversation: None, .. })
            && hold.workflow_id.is_none()
            && (hold.status == InteractionStatus::Pending
                || hold.answered_at.is_some_and(|time| now.since(time) <= idle))
    }))
}

fn slack(situation: &Situation) -> Duration {
    situation.rules.config.history.idle.0 / PARTS_OF_IDLE
}

/// The labels of a call of this action, whose audit record has this time.
pub fn labelled(action: &Action, labels: &BTreeSet<LabelName>, time: Time) -> Conversation {
    let source = |label: &LabelName| (label.clone(), LabelSource { tool: action.name.clone(), time });
    Conversation { labels: labels.iter().map(source).collect(), ..Conversation::default() }
}

/// What is to be stored so that the conversation has `more`, and does not lapse under a long call
/// whose answer is still to reach the model. The call has stored the `committed` labels before.
pub fn addition(
    state: &CallState,
    mut more: Conversation,
    committed: &BTreeSet<LabelName>,
) -> Option<Conversation> {
    let known = state.situation.conversation.as_ref()?;
    let is_stored = |label| known.labels.contains_key(label) || committed.contains(label);
    let is_new = !more.labels.keys().all(is_stored) || !more.tools.is_subset(&known.tools);
    let waited = state.began.elapsed();
    if waited > state.situation.rules.config.history.idle.0 {
        more.add(known.clone());
    }
    let has_labels = !(more.labels.is_empty() && known.labels.is_empty());
    (is_new || (has_labels && waited > slack(&state.situation))).then_some(more)
}
