//! Explaining one call, and replaying the audited ones.

use std::path::PathBuf;
use std::sync::Arc;

use indicatif::ProgressBar;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::gate::{Authorized, Call, Operation, Presentation, ReadOnlyGate, RunningCall, ToolNames, Whole};
use crate::model::catalog::Declaration;
use crate::model::identity::{
    AgentName, Caller, ClientId, ConversationId, IdentityFlags, Origin, Surface, UserId,
};
use crate::model::records::audit::AuditKind;
use crate::model::records::{ActionName, Moment};
use crate::policy::Rulebook;
use crate::review::answer::Answer;
use crate::review::caller::{self, Arrival};
use crate::review::candidate::{self, Judges};
use crate::review::explain::{self, Explanation};
use crate::review::replay::{self, Replay};
use crate::store::AuditFilter;

pub struct Explain;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainInput {
    /// The tool of the call to explain, such as `animus.subject.get`.
    tool: Option<ActionName>,
    /// Its arguments.
    args: Option<Object>,
    /// Who calls: `TENANT/USER`, or an actor's JSON. Without it, the operator.
    #[serde(rename = "as")]
    actor: Option<String>,
    /// That actor is this agent's own account.
    agent_account: Option<AgentName>,
    /// What set the call off.
    origin: Option<Origin>,
    /// The caller's grant scope.
    grant_scope: Option<String>,
    /// An agent that the call passed through.
    #[serde(default)]
    hop: Vec<AgentName>,
    /// A user who may answer the caller's interactions.
    #[serde(default)]
    responder: Vec<UserId>,
    /// The caller's conversation, whose real labels count.
    conversation: Option<ConversationId>,
    /// Where the call arrives; `cli` unless given.
    surface: Option<Surface>,
    /// A person drives the caller's MCP client.
    #[serde(default)]
    management: bool,
    /// What `context.via.model` is. Without a hop or a surface, true means an MCP client.
    model: Option<bool>,
    /// The OAuth client of the caller's token. Without a surface, the call arrives over HTTP.
    client: Option<ClientId>,
    /// Explain the call in the audit record with this sequence number instead.
    audit: Option<i64>,
    /// A folder of policies, or a whole project, to use in place of the site's.
    policies: Option<PathBuf>,
    /// Fail unless this is the answer.
    expect: Option<Answer>,
}

impl ExplainInput {
    fn identity(&self) -> Result<IdentityFlags> {
        Ok(IdentityFlags {
            actor: self.actor.as_deref().map(super::actor).transpose()?,
            agent_account: self.agent_account.clone(),
            origin: self.origin,
            grant_scope: self.grant_scope.clone(),
            hops: self.hop.clone(),
            responders: self.responder.clone(),
            management: self.management,
            conversation: self.conversation.clone(),
            ..IdentityFlags::default()
        })
    }

    fn call(&self, tool: &str) -> Result<(Caller, Call)> {
        let arrival = Arrival { surface: self.surface, model: self.model, client: self.client.clone() };
        let caller = caller::described(&self.identity()?, arrival)?;
        let arguments = Ok(self.args.clone().unwrap_or_default().into());
        let call = match caller.surface {
            Surface::Cli => Call::new(AuditKind::Cli, tool, arguments),
            Surface::Api => {
                Call { presentation: Presentation::Api, ..Call::new(AuditKind::Api, tool, arguments) }
            }
            _ => Call {
                presentation: Presentation::Mcp(ToolNames::Dotted),
                ..Call::new(AuditKind::McpTool, tool, arguments)
            },
        };
        Ok((caller, call))
    }
}

impl Operation for Explain {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.explain",
        "Show how a call would be decided, or how an audited one was. It runs nothing.",
    )
    .operator_only()
    .positional(&["tool"]);
    type Context = RunningCall;
    type Input = ExplainInput;
    type Output = Explanation;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Explanation> {
        let input = call.into_input();
        let gate = cx.read_only_gate();
        let rules = under_review(&gate, cx.rules(), input.policies.as_ref())?;
        let describes_a_call = input.args.is_some()
            || input.surface.is_some()
            || input.model.is_some()
            || input.client.is_some()
            || input.identity()? != IdentityFlags::default();
        let mut explanation = match (&input.tool, input.audit) {
            (Some(tool), None) => {
                let (caller, call) = input.call(tool)?;
                cx.commit_then_read_outside(|gate| explain::call(gate, rules, &caller, call))?
            }
            (None, Some(seq)) if !describes_a_call => {
                explain::audited(&Judges::new(&gate, &rules)?, cx.store()?, seq)?
            }
            _ => {
                return Err(Error::invalid(
                    "give either a tool, with its arguments and caller, or `audit` alone",
                ));
            }
        };
        explanation.expected = input.expect;
        Ok(explanation)
    }

    fn text(explanation: &Explanation) -> Option<String> {
        Some(explanation.to_string())
    }

    fn reported_failure(explanation: &Explanation) -> Option<Error> {
        let missed = explanation.expected.filter(|expected| explanation.answer != Some(*expected));
        missed.map(|expected| Error::conflict(format!("the answer is not `{expected}`")))
    }
}

pub struct ReplayAudit;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayInput {
    /// Only calls from this time on: a timestamp, a date, or an age such as `7d`.
    since: Option<Moment>,
    /// Only calls before this time.
    until: Option<Moment>,
    /// A folder of policies, or a whole project, to use in place of the site's.
    policies: Option<PathBuf>,
    /// In place of `policies`: this project as a git revision has it, such as `main`.
    rev: Option<String>,
    /// Fail if a call flips or is undecidable.
    #[serde(default)]
    fail_on_flip: bool,
}

impl Operation for ReplayAudit {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.replay",
        "Decide the audited calls again, and group those that flip.",
    )
    .operator_only();
    type Context = RunningCall;
    type Input = ReplayInput;
    type Output = Replay;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Replay> {
        let input = call.into_input();
        let gate = cx.read_only_gate();
        let rules = match (&input.rev, &input.policies) {
            (None, policies) => under_review(&gate, cx.rules(), policies.as_ref())?,
            (Some(rev), None) => {
                Arc::new(Rulebook::new(candidate::sources_at(rev, &gate)?, gate.builtin_actions(), None)?)
            }
            (Some(_), Some(_)) => return Err(Error::invalid("give either `policies` or `rev`")),
        };
        let filter = AuditFilter {
            since: input.since.as_ref().map(Moment::past).transpose()?,
            until: input.until.as_ref().map(Moment::past).transpose()?,
            ..AuditFilter::default()
        };
        // The bar draws itself only on a terminal.
        let progress = if cx.presentation() == Presentation::Text {
            ProgressBar::new(cx.store()?.count_audit(filter)?)
        } else {
            ProgressBar::hidden()
        };
        let replay = replay::replay(&gate, &Judges::new(&gate, &rules)?, cx.store()?, filter, &progress);
        progress.finish_and_clear();
        let mut replay = replay?;
        replay.strict = input.fail_on_flip;
        Ok(replay)
    }

    fn text(replay: &Replay) -> Option<String> {
        Some(replay.to_string())
    }

    fn reported_failure(&Replay { strict, flipped, undecidable, .. }: &Replay) -> Option<Error> {
        (strict && flipped + undecidable > 0)
            .then(|| Error::conflict(format!("calls flipped: {flipped}; undecidable: {undecidable}")))
    }
}

/// The candidate's rules, or else those that decided this very call.
pub fn under_review(
    gate: &ReadOnlyGate,
    site: &Arc<Rulebook>,
    candidate: Option<&PathBuf>,
) -> Result<Arc<Rulebook>> {
    match candidate {
        Some(folder) => {
            Rulebook::new(candidate::sources_in(folder, gate)?, gate.builtin_actions(), None).map(Arc::new)
        }
        None => Ok(Arc::clone(site)),
    }
}
