//! Interactions: what an agent, or the gateway, needs a person to answer.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::conversation::Conversation;
use super::destination::AddressPattern;
use super::grant::Folder;
use super::subject::SubjectId;
use super::workflow::Workflow;
use super::{ActionName, Body, Data, Time, Title};
use crate::base::newtypes::{closed_set, text_type};
use crate::model::identity::{
    Account, AgentName, Caller, ConversationId, GrantScope, Origin, TenantId, UserId, WorkflowId,
};

closed_set! {
    pub InteractionKind { Question = "question", Approval = "approval", HeldCall = "held_call" }
}

closed_set! {
    pub InteractionStatus { Pending = "pending", Answered = "answered", Expired = "expired" }
}

closed_set! {
    /// What has become of a held call.
    pub HoldState {
        Waiting = "waiting",
        /// The call may be made once.
        Allowed = "allowed",
        /// The call was made, with this approval or without it.
        Used = "used",
        Denied = "denied",
        /// Nobody answered in time, or the call was not made in time.
        Lapsed = "lapsed",
    }
}

/// How long an answer to a held call stands outside a workflow. In one, it stands while the phase is current.
pub const ANSWER_STANDS: Duration = Duration::from_secs(10 * 60);

closed_set! {
    pub Consent as "Ruling" { Allow = "allow", Deny = "deny" }
}

text_type!(pub InteractionId, "an interaction id");

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Interaction {
    pub id: InteractionId,
    #[serde(flatten)]
    pub content: Content,
    pub status: InteractionStatus,
    /// Only for a held call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<HoldState>,
    /// When an `allowed` hold lapses. One that suspends a workflow has none: it lapses with its phase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_until: Option<Time>,
    pub agent_id: Option<AgentName>,
    pub workflow_id: Option<WorkflowId>,
    pub task_id: Option<SubjectId>,
    /// Whether the workflow waits for the answer.
    pub suspends: bool,
    pub answer: Option<InteractionAnswer>,
    /// A name for display. It grants nothing.
    pub answered_by: Option<Title>,
    /// The account that really answered; none for the operator.
    pub responder: Option<Account>,
    pub answered_at: Option<Time>,
    pub actor: Option<Account>,
    pub workspace_id: Option<TenantId>,
    pub initiated_by: Option<UserId>,
    pub eligible_responder_user_ids: Vec<UserId>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Content {
    Question {
        question: Body,
        options: Vec<Title>,
        questions: Vec<Prompt>,
    },
    Approval {
        action: Body,
        tool_name: Option<Title>,
        input: Option<Data>,
        tool_use_id: Option<Title>,
    },
    HeldCall {
        tool: ActionName,
        arguments: Value,
        chain: Vec<AgentName>,
        origin: Origin,
        grant_scope: Option<GrantScope>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        conversation: Option<ConversationId>,
        /// The policies that held it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        policies: Vec<HeldBy>,
        /// What its conversation had read, if the site keeps history.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        history: Option<Box<Conversation>>,
        /// The labels, totals and destination that the deciding policies read, in sentences.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        reasons: Vec<String>,
        /// The addresses that `trust` would add to the owner's known destinations.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unknown_destinations: Vec<AddressPattern>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        choices: Option<Choices>,
        /// When the same call last ran, if that was in the ten minutes before.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        just_made: Option<Time>,
    },
}

/// What would let such a call run without asking.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Choices {
    /// A standing approval would.
    pub remember: bool,
    /// Knowing its destinations would.
    pub trust: bool,
    /// One for this folder would. `.` is the whole of the tool's base folder.
    pub folder: Option<Folder>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct HeldBy {
    pub id: String,
    pub reason: Option<String>,
}

/// One of several questions asked together.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prompt {
    pub question: Body,
    pub header: Option<Title>,
    pub options: Vec<Choice>,
    /// Whether several options may be chosen.
    pub multi_select: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub label: Title,
    pub description: Option<Body>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct InteractionAnswer {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<Body>,
    /// The chosen labels, by question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<BTreeMap<String, Selection>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Consent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Body>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a label or a list of labels")]
pub enum Selection {
    One(Title),
    Several(Vec<Title>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InteractionFacts {
    pub owner: Option<Account>,
    /// Users of the owner's tenant.
    pub responders: Vec<UserId>,
    pub kind: InteractionKind,
    pub status: InteractionStatus,
    pub agent: Option<AgentName>,
    /// The tool of a held call.
    pub tool: Option<ActionName>,
}

pub enum Reference {
    Subject(SubjectId),
    Workflow(WorkflowId),
}

/// The arguments in which a built-in tool can name a subject or a workflow.
const ID_ARGUMENTS: [&str; 4] = ["id", "subject_id", "task_id", "workflow_id"];

impl Reference {
    /// Normalized arguments give a subject's id in full, with its kind and a colon.
    fn named(id: &str) -> Option<Self> {
        if id.contains(':') {
            id.parse().map(Self::Subject).ok()
        } else {
            id.parse().map(Self::Workflow).ok()
        }
    }
}

impl Content {
    /// What a question asks, as a list even if it is one. Empty for the other kinds.
    pub fn prompts(&self) -> Vec<Prompt> {
        match self {
            Self::Question { questions, .. } if !questions.is_empty() => questions.clone(),
            Self::Question { question, options, .. } => {
                let options =
                    options.iter().map(|label| Choice { label: label.clone(), description: None }).collect();
                vec![Prompt { question: question.clone(), header: None, options, multi_select: None }]
            }
            _ => Vec::new(),
        }
    }
}

impl Interaction {
    /// A pending interaction. Its owner and responders come from the caller, never a payload.
    pub fn new(caller: &Caller, content: Content, now: Time) -> Self {
        let actor = caller.account().cloned();
        let responders = match &actor {
            Some(creator) if caller.responders.is_empty() => vec![creator.user_id.clone()],
            Some(_) => caller.responders.clone(),
            None => Vec::new(),
        };
        Self {
            id: InteractionId(super::ids::new_id("int")),
            state: matches!(content, Content::HeldCall { .. }).then_some(HoldState::Waiting),
            allowed_until: None,
            content,
            status: InteractionStatus::Pending,
            agent_id: caller.calling_agent().cloned(),
            workflow_id: caller.workflow_id.clone(),
            task_id: None,
            suspends: false,
            answer: None,
            answered_by: None,
            responder: None,
            answered_at: None,
            workspace_id: actor.as_ref().and_then(|actor| actor.tenant_id.clone()),
            initiated_by: actor.as_ref().map(|actor| actor.user_id.clone()),
            actor,
            eligible_responder_user_ids: responders,
            created_at: now,
            expires_at: None,
        }
    }

    pub fn kind(&self) -> InteractionKind {
        match self.content {
            Content::Question { .. } => InteractionKind::Question,
            Content::Approval { .. } => InteractionKind::Approval,
            Content::HeldCall { .. } => InteractionKind::HeldCall,
        }
    }

    /// The record as it stands at `now`: nobody needs to be running for it to expire.
    pub fn at(mut self, now: Time) -> Self {
        if self.status == InteractionStatus::Pending && self.expires_at.is_some_and(|end| end <= now) {
            self.status = InteractionStatus::Expired;
        }
        if self.kind() == InteractionKind::HeldCall {
            let until = self.answered_at.filter(|_| !self.suspends).map(|time| time.after(ANSWER_STANDS));
            let state = match (self.state, self.status, self.consent()) {
                (Some(ended @ (HoldState::Used | HoldState::Lapsed)), ..) => ended,
                (_, InteractionStatus::Pending, _) => HoldState::Waiting,
                (_, _, Some(Consent::Deny)) => HoldState::Denied,
                (_, _, Some(Consent::Allow)) if until.is_none_or(|until| now < until) => HoldState::Allowed,
                _ => HoldState::Lapsed,
            };
            (self.state, self.allowed_until) = (Some(state), until.filter(|_| state == HoldState::Allowed));
        }
        self
    }

    /// When a hold was last of any use. None for one that still is, and for the other kinds.
    pub fn ended_at(&self) -> Option<Time> {
        match self.state? {
            HoldState::Waiting | HoldState::Allowed => None,
            HoldState::Denied if self.suspends => None,
            HoldState::Lapsed => self.answered_at.or(self.expires_at).or(Some(self.created_at)),
            HoldState::Used | HoldState::Denied => self.answered_at.or(Some(self.created_at)),
        }
    }

    /// A hold once its call has been made. One that was still waiting can no longer be answered.
    pub fn used(self) -> Self {
        match self.state {
            Some(HoldState::Waiting) => {
                Self { status: InteractionStatus::Expired, ..self.ended(HoldState::Used) }
            }
            Some(HoldState::Allowed) => self.ended(HoldState::Used),
            _ => self,
        }
    }

    /// A hold that neither covers a call nor keeps a workflow waiting.
    pub fn ended(self, state: HoldState) -> Self {
        Self { state: Some(state), allowed_until: None, suspends: false, ..self }
    }

    /// Whether it is the workflow's own. Anyone's server can be started with any workflow id.
    pub fn belongs_to(&self, workflow: &Workflow) -> bool {
        self.workflow_id.as_ref() == Some(&workflow.id) && (self.suspends || self.actor == workflow.owner())
    }

    /// The subjects and workflows that it is about, those in a held call's arguments included.
    pub fn references(&self) -> Vec<Reference> {
        let mut references: Vec<_> = self.task_id.clone().map(Reference::Subject).into_iter().collect();
        references.extend(self.workflow_id.clone().map(Reference::Workflow));
        if let Content::HeldCall { tool, arguments, .. } = &self.content
            && tool.starts_with("animus.")
        {
            let batch = ["items", "runs"].into_iter().filter_map(|name| arguments[name].as_array()).flatten();
            let ids = batch
                .chain([arguments])
                .flat_map(|call| ID_ARGUMENTS.map(|name| call[name].as_str()))
                .flatten();
            references.extend(ids.filter_map(Reference::named));
        }
        references
    }

    pub fn consent(&self) -> Option<Consent> {
        self.answer.as_ref()?.decision
    }

    /// What the person wrote with their decision.
    pub fn message(&self) -> Option<&str> {
        self.answer.as_ref()?.message.as_deref().filter(|message| !message.trim().is_empty())
    }
}
