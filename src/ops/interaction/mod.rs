//! The inbox: agents ask, and people answer.

mod answer;
mod ask;
mod raise;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page;
use crate::base::error::Result;
use crate::gate::{Authorized, Lookup, Operation, Presentation, ReadOnlyCall, Registry, RunningCall, Scope};
use crate::model::catalog::Declaration;
use crate::model::identity::AgentName;
use crate::model::records::interaction::{Interaction, InteractionId, InteractionStatus};
use crate::store::InboxPage;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<ask::Ask>()?;
    registry.add::<ask::RequestApproval>()?;
    registry.add::<List>()?;
    registry.add::<Show>()?;
    registry.add::<answer::Respond>()
}

fn lookup(cx: &ReadOnlyCall, id: &InteractionId) -> Result<Lookup<Interaction>> {
    Ok(Lookup::named("interaction", id, cx.store()?.interaction(cx.reach(), id)?))
}

struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListInput {
    /// Answered and expired ones too.
    #[serde(default)]
    all: bool,
    /// Only this agent's.
    agent_id: Option<AgentName>,
    /// The most to return. Over the API the default is 50.
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<InteractionId>,
    /// Start with the newest.
    #[serde(default)]
    newest_first: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Inbox {
    pub interactions: Vec<Interaction>,
    pub count: usize,
    /// Present if later ones were left out to keep the answer small.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Present if there are more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<InteractionId>,
}

impl Operation for List {
    const DECLARATION: Declaration = Declaration::new(
        "animus.interactions.list",
        "List the pending questions, approvals and held calls that you raised or may answer, oldest first.",
    )
    .commands(&["agent interactions list"])
    .flags(&[("agent", "agent_id")])
    .columns(&[
        "id",
        "kind",
        "status",
        "state",
        "initiated_by",
        "agent_id",
        "question",
        "action",
        "tool",
        "arguments",
    ]);
    type Context = RunningCall;
    type Input = ListInput;
    type Output = Inbox;
    type Target = Scope;

    fn complete(cx: &ReadOnlyCall, input: ListInput) -> Result<ListInput> {
        Ok(ListInput {
            limit: input.limit.or((cx.presentation() == Presentation::Api).then_some(50)),
            ..input
        })
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Inbox> {
        let input = call.into_input();
        let wanted = |asked: &Interaction| {
            (input.all || asked.status == InteractionStatus::Pending)
                && (input.agent_id.is_none() || asked.agent_id == input.agent_id)
        };
        let most = input.limit.map_or(usize::MAX, |limit| limit as usize);
        let mut sees = cx.visibility_filter()?;
        let mut room = page::Room::new(cx);
        let mut inbox = Inbox { interactions: Vec::new(), count: 0, truncated: false, next_cursor: None };
        let page =
            InboxPage { all: input.all, after: input.cursor.as_ref(), newest_first: input.newest_first };
        cx.store()?.each_interaction(cx.reach(), page, |asked| {
            if !(wanted(&asked) && sees(&asked)?) {
                return Ok(true);
            }
            inbox.truncated = inbox.count < most && !room.takes(&asked)?;
            if inbox.truncated || inbox.count == most {
                inbox.next_cursor = inbox.interactions.last().map(|last| last.id.clone());
                return Ok(false);
            }
            inbox.interactions.push(asked);
            inbox.count += 1;
            Ok(true)
        })?;
        Ok(inbox)
    }
}

struct Show;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ShowInput {
    /// The interaction's id.
    id: InteractionId,
}

impl Operation for Show {
    const DECLARATION: Declaration = Declaration::new("animus.interactions.show", "Show one interaction.")
        .commands(&["agent interactions show"])
        .positional(&["id"]);
    type Context = RunningCall;
    type Input = ShowInput;
    type Output = Interaction;
    type Target = Interaction;

    fn locate(cx: &mut ReadOnlyCall, input: &ShowInput) -> Result<Lookup<Interaction>> {
        lookup(cx, &input.id)
    }

    fn run(_: &mut RunningCall, call: Authorized<Self>) -> Result<Interaction> {
        Ok(call.into_target())
    }

    /// Whole and exact, because a person may be about to approve it.
    fn text(interaction: &Interaction) -> Option<String> {
        serde_json::to_string_pretty(interaction).ok()
    }
}
