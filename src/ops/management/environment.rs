//! Environment nodes: the workflows' work folders. A node's id is its workflow's.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Nothing, Operation, ReadOnlyCall, Registry, RunningCall, Whole, WritingCall};
use crate::model::catalog::{Declaration, Gap};
use crate::model::identity::{Account, WorkflowId};
use crate::model::records::workflow::{Workflow, WorkflowStatus};
use crate::ops::runner::folders;
use crate::store::Volume;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<List>()?;
    registry.add::<Get>()?;
    registry.add::<Teardown>()?;
    registry.add::<Reap>()
}

#[derive(Serialize, JsonSchema)]
pub struct Node {
    id: WorkflowId,
    /// Its workflow's status.
    status: WorkflowStatus,
    /// Whether its workflow is over.
    dead: bool,
    owner: Option<Account>,
    path: PathBuf,
}

#[derive(Serialize, JsonSchema)]
pub struct Nodes {
    nodes: Vec<Node>,
}

pub struct List;

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.environment.list", "List the work folders.").gap(Gap::Environment);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Nodes;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Nodes> {
        Ok(Nodes { nodes: nodes(cx, cx.store()?.workflows(cx.reach())?)? })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeInput {
    /// The id of the node's workflow.
    id: WorkflowId,
}

pub struct Get;

impl Operation for Get {
    const DECLARATION: Declaration = Declaration::new("animus.environment.get", "Show one work folder.")
        .gap(Gap::Environment)
        .positional(&["id"]);
    type Context = RunningCall;
    type Input = NodeInput;
    type Output = Node;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Node> {
        let input = call.into_input();
        find(cx, &input.id)
    }
}

pub struct Teardown;

impl Operation for Teardown {
    const DECLARATION: Declaration = Declaration::new(
        "animus.environment.teardown",
        "Remove one work folder, unless its workflow is at work.",
    )
    .gap(Gap::Environment)
    .destructive()
    .idempotent()
    .positional(&["id"]);
    type Context = WritingCall;
    type Input = NodeInput;
    type Output = Node;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Node> {
        let input = call.into_input();
        let node = find(cx, &input.id)?;
        if node.status.is_active() {
            return Err(Error::conflict(format!(
                "workflow {} is {}; cancel it, which removes its folder",
                node.id, node.status
            )));
        }
        remove(cx, std::slice::from_ref(&node)).map(|()| node)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReapInput {
    /// Also the folders of paused workflows.
    #[serde(default)]
    all: bool,
    /// Only say which would be removed.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Reaped {
    nodes: Vec<Node>,
    dry_run: bool,
}

pub struct Reap;

impl Operation for Reap {
    const DECLARATION: Declaration =
        Declaration::new("animus.environment.reap", "Remove the work folders of workflows that are over.")
            .gap(Gap::Environment)
            .destructive()
            .idempotent();
    type Context = WritingCall;
    type Input = ReapInput;
    type Output = Reaped;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Reaped> {
        let input = call.into_input();
        let mut nodes = nodes(cx, cx.store()?.workflows(cx.reach())?)?;
        nodes.retain(|node| node.dead || (input.all && !node.status.is_active()));
        if !input.dry_run {
            remove(cx, &nodes)?;
        }
        Ok(Reaped { nodes, dry_run: input.dry_run })
    }
}

fn nodes(cx: &ReadOnlyCall, workflows: impl IntoIterator<Item = Workflow>) -> Result<Vec<Node>> {
    cx.check_volume(Volume::State)?;
    let node = |workflow: Workflow| {
        let path = folders::existing(cx.project(), &workflow.id)?;
        Some(Node {
            status: workflow.status,
            dead: workflow.status.is_over(),
            owner: workflow.owner(),
            path,
            id: workflow.id,
        })
    };
    Ok(cx.visible(workflows)?.into_iter().filter_map(node).collect())
}

fn find(cx: &ReadOnlyCall, id: &WorkflowId) -> Result<Node> {
    nodes(cx, cx.store()?.workflow(cx.reach(), id)?)?
        .pop()
        .ok_or_else(|| Error::not_found("environment node", id))
}

fn remove(cx: &mut WritingCall, nodes: &[Node]) -> Result<()> {
    cx.commit_then_act(|gate| nodes.iter().try_for_each(|node| folders::tear_down(gate.project(), &node.id)))
}
