//! Looking at a conversation, and ending it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Operation, ReadOnlyCall, Registry, RunningCall, Scope, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::identity::{ConversationId, WorkflowId};
use crate::model::records::conversation::{Conversation, ConversationKey, ConversationName};
use crate::model::records::usage::{Amount, CounterName};
use crate::model::records::{Moment, Time};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Show>()?;
    registry.add::<Reset>()?;
    registry.add::<Prune>()
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    /// One of your conversations. By default, the one that this call is in.
    conversation_id: Option<ConversationId>,
    /// The conversation of this workflow of yours instead.
    workflow_id: Option<WorkflowId>,
}

impl Which {
    fn key(self, cx: &ReadOnlyCall) -> Result<ConversationKey> {
        let own = ConversationKey::of(cx.caller());
        Ok(match (self.workflow_id, self.conversation_id) {
            (None, None) => own,
            (Some(_), Some(_)) => {
                return Err(Error::invalid("give either `conversation_id` or `workflow_id`"));
            }
            (workflow, given) => ConversationKey { name: ConversationName::new(workflow, given), ..own },
        })
    }
}

struct Show;

#[derive(Serialize, JsonSchema)]
struct Shown {
    #[serde(flatten)]
    conversation: Conversation,
    /// What the conversation's next call would be added to.
    usage: BTreeMap<CounterName, Used>,
}

#[derive(Serialize, JsonSchema)]
struct Used {
    used: Amount,
    /// When its window ends.
    frees_at: Option<Time>,
}

impl Operation for Show {
    const DECLARATION: Declaration = Declaration::new(
        "animus.history.show",
        "Show a conversation's labels, the call that set each, and your counters.",
    )
    .person_only();
    type Context = RunningCall;
    type Input = Which;
    type Output = Shown;
    type Target = Scope;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Shown> {
        let key = call.into_input().key(cx)?;
        let mut usage = BTreeMap::new();
        for counter in &cx.rules().action(Self::DECLARATION.name)?.memory.counters {
            if let Some(tally) = cx.current_tally(counter, &key)? {
                usage.insert(counter.name.clone(), Used { used: tally.total, frees_at: tally.until });
            }
        }
        Ok(Shown { conversation: cx.current_conversation(&key)?, usage })
    }
}

struct Reset;

impl Operation for Reset {
    const DECLARATION: Declaration = Declaration::new(
        "animus.history.reset",
        "End a conversation, with its labels and its own counters. Do this only once the model has forgotten it.",
    )
    .person_only()
    .destructive()
    .idempotent();
    type Context = WritingCall;
    type Input = Which;
    /// What it held.
    type Output = Conversation;
    type Target = Scope;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Conversation> {
        let key = call.into_input().key(cx)?;
        let ended = cx.current_conversation(&key)?;
        cx.store()?.end_conversation(&key).map(|()| ended)
    }
}

struct Prune;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PruneInput {
    /// End the conversations with no call since this time: a timestamp, a date, or an age such as `30d`.
    before: Moment,
}

#[derive(Serialize, JsonSchema)]
struct Pruned {
    conversations: usize,
    /// Totals whose windows had ended.
    totals: usize,
}

impl Operation for Prune {
    const DECLARATION: Declaration =
        Declaration::new("animus.history.prune", "End everyone's conversations that have long been idle.")
            .operator_only()
            .not_a_tool()
            .destructive();
    type Context = WritingCall;
    type Input = PruneInput;
    type Output = Pruned;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Pruned> {
        Ok(Pruned {
            conversations: cx.store()?.end_conversations_before(call.into_input().before.past()?)?,
            totals: cx.store()?.remove_ended_tallies(cx.now())?,
        })
    }
}
