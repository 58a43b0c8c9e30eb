//! The inbox: agents ask, and people answer.

mod answer;
mod ask;
mod raise;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page;
use crate::catalog::Declaration;
use crate::error::Result;
use crate::gate::{Authorized, Lookup, Operation, ReadCx, Registry, Scope};
use crate::identity::AgentName;
use crate::records::interaction::{Interaction, InteractionId, InteractionStatus};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<ask::Ask>()?;
    registry.add::<ask::RequestApproval>()?;
    registry.add::<List>()?;
    registry.add::<Show>()?;
    registry.add::<answer::Respond>()
}

fn lookup(cx: &ReadCx, id: &InteractionId) -> Result<Lookup<Interaction>> {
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
    /// The most to return.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct Inbox {
    interactions: Vec<Interaction>,
    count: usize,
    /// Present if later ones were left out to keep the answer small.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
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
        "initiated_by",
        "agent_id",
        "question",
        "action",
        "tool",
        "arguments",
    ]);
    type Context = ReadCx;
    type Input = ListInput;
    type Output = Inbox;
    type Target = Scope;

    fn run(cx: &mut ReadCx, call: Authorized<Self>) -> Result<Inbox> {
        let input = call.into_input();
        let wanted = |asked: &Interaction| {
            (input.all || asked.status == InteractionStatus::Pending)
                && (input.agent_id.is_none() || asked.agent_id == input.agent_id)
        };
        let most = input.limit.map_or(usize::MAX, |limit| limit as usize);
        let mut sees = cx.visibility_filter()?;
        let mut room = page::Room::new(cx);
        let mut inbox = Inbox { interactions: Vec::new(), count: 0, truncated: false };
        cx.store()?.each_interaction(cx.reach(), input.all, |asked| {
            if inbox.count < most && wanted(&asked) && sees(&asked)? {
                inbox.truncated = !room.takes(&asked)?;
                inbox.interactions.extend((!inbox.truncated).then_some(asked));
                inbox.count = inbox.interactions.len();
            }
            Ok(inbox.count < most && !inbox.truncated)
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
    type Context = ReadCx;
    type Input = ShowInput;
    type Output = Interaction;
    type Target = Interaction;

    fn locate(cx: &mut ReadCx, input: &ShowInput) -> Result<Lookup<Interaction>> {
        lookup(cx, &input.id)
    }

    fn run(_: &mut ReadCx, call: Authorized<Self>) -> Result<Interaction> {
        Ok(call.into_target())
    }

    /// Whole and exact, because a person may be about to approve it.
    fn text(interaction: &Interaction) -> Option<String> {
        serde_json::to_string_pretty(interaction).ok()
    }
}
