//! An agent's question, and its request for approval.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::raise::{self, Delivery, Wait};
use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, RunningCall, Step, Stop, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::identity::{AgentName, Caller, WorkflowId};
use crate::model::records::interaction::{
    Consent, Content, Interaction, InteractionAnswer, InteractionId, InteractionStatus, Prompt,
};
use crate::model::records::subject::{Subject, SubjectId};
use crate::model::records::{Body, Data, Title};

/// An input with the arguments that say how an interaction is delivered, after its own.
macro_rules! delivered_input {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            /// Who asks, for display. A server's own `--agent-id` beats it.
            agent_id: Option<AgentName>,
            /// The workflow that this is about. A server's own `--workflow-id` beats it.
            workflow_id: Option<WorkflowId>,
            /// The subject that this is about.
            task_id: Option<SubjectId>,
            /// How long `block` waits, up to 3600 seconds.
            #[serde(default = "raise::default_timeout")]
            timeout_secs: u32,
            /// `block` waits for the answer. `suspend`, the default in a workflow's phase,
            /// returns at once and pauses the workflow until the answer.
            wait: Option<Wait>,
        }

        impl $name {
            fn delivery(&self) -> Delivery {
                let Self { agent_id, workflow_id, task_id, timeout_secs, wait, .. } = self.clone();
                Delivery { agent_id, workflow_id, task_id, timeout_secs, wait }
            }

            fn pinned(self, caller: &Caller) -> Result<Self> {
                let Delivery { agent_id, workflow_id, task_id, timeout_secs, wait } = self.delivery().pinned(caller)?;
                Ok(Self { agent_id, workflow_id, task_id, timeout_secs, wait, ..self })
            }
        }
    };
}

delivered_input!(AskInput {
    /// The question.
    question: Option<Body>,
    /// Answers to suggest for `question`.
    options: Option<Vec<Title>>,
    /// Instead of `question`: several, each with its options.
    questions: Option<Vec<Prompt>>,
});

delivered_input!(ApprovalInput {
    /// What you want to do.
    action: Option<Body>,
    /// Instead of `action`: the tool that you want to call.
    tool_name: Option<Title>,
    /// The arguments that you want to call it with.
    input: Option<Data>,
    /// The caller's own id for that tool call.
    tool_use_id: Option<Title>,
});

#[derive(Serialize, JsonSchema)]
pub struct Asked {
    status: InteractionStatus,
    interaction_id: InteractionId,
    #[serde(flatten)]
    answer: InteractionAnswer,
    #[serde(skip_serializing_if = "Option::is_none")]
    answered_by: Option<Title>,
    /// With `tool_name`: the answer in the form of a Claude permission prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    behavior: Option<Consent>,
    #[serde(rename = "updatedInput", skip_serializing_if = "Option::is_none")]
    updated_input: Option<Data>,
}

impl From<Interaction> for Asked {
    fn from(Interaction { id, status, answer, answered_by, .. }: Interaction) -> Self {
        Self {
            status,
            interaction_id: id,
            answer: answer.unwrap_or_default(),
            answered_by,
            behavior: None,
            updated_input: None,
        }
    }
}

pub struct Ask;

impl Operation for Ask {
    const DECLARATION: Declaration = Declaration::new("animus.agent.ask", "Ask a person a question.")
        .further(raise::FURTHER)
        .flags(&[("option", "options")]);
    type Context = WritingCall;
    type Input = AskInput;
    type Output = Asked;
    type Target = Interaction;

    fn normalize(input: AskInput, caller: &Caller) -> Result<AskInput> {
        let asks_something = |question: &Body| !question.trim().is_empty();
        let is_whole = match (&input.question, input.questions.as_deref()) {
            (Some(question), None | Some([])) => asks_something(question),
            (None, Some(prompts @ [_, ..])) => {
                input.options.is_none() && prompts.iter().all(|prompt| asks_something(&prompt.question))
            }
            _ => false,
        };
        if !is_whole {
            return Err(Error::invalid(
                "give either a `question`, with its `options` if any, or `questions`; none may be blank",
            ));
        }
        input.pinned(caller)
    }

    fn fetch(cx: &mut RunningCall, input: &AskInput) -> Result<Option<Subject>> {
        input.delivery().fetch(cx)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &AskInput) -> Result<Lookup<Interaction>> {
        let questions = input.questions.clone().unwrap_or_default();
        let together =
            || questions.iter().map(|prompt| &*prompt.question).collect::<Vec<_>>().join("\n").try_into();
        let question = input.question.clone().map_or_else(together, Ok)?;
        input.delivery().draft(
            cx,
            Content::Question { question, options: input.options.clone().unwrap_or_default(), questions },
        )
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Step<Asked>, Stop> {
        let (input, target) = call.into_parts();
        let raised = input.delivery().raise::<Self>(cx, &input, target)?;
        Ok(raised.and_then(move |asked| input.result(asked))?)
    }
}

impl AskInput {
    fn result(self, asked: Interaction) -> Result<Asked> {
        if asked.status == InteractionStatus::Expired {
            let message = format!(
                "nobody answered within {} s; go on with your best judgement, or ask again",
                self.timeout_secs
            );
            return Err(
                Error::unavailable(message).with_details(serde_json::json!({"interaction_id": asked.id}))
            );
        }
        Ok(asked.into())
    }
}

pub struct RequestApproval;

impl Operation for RequestApproval {
    const DECLARATION: Declaration = Declaration::new(
        "animus.agent.request_approval",
        "Ask a person to approve an action. With no answer in time, it is denied.",
    )
    .further(raise::FURTHER)
    .aliases(&[("arguments", "input")])
    .repeated_fields(&["behavior", "updatedInput", "message"])
    .commands(&["agent request-approval"]);
    type Context = WritingCall;
    type Input = ApprovalInput;
    type Output = Asked;
    type Target = Interaction;

    fn normalize(input: ApprovalInput, caller: &Caller) -> Result<ApprovalInput> {
        let action = input.action.clone().filter(|action| !action.trim().is_empty());
        let action =
            action.map(Ok).or_else(|| Some(format!("use the tool {}", input.tool_name.as_ref()?).try_into()));
        ApprovalInput { action: action.transpose()?, ..input }.pinned(caller)
    }

    fn fetch(cx: &mut RunningCall, input: &ApprovalInput) -> Result<Option<Subject>> {
        input.delivery().fetch(cx)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &ApprovalInput) -> Result<Lookup<Interaction>> {
        let ApprovalInput { action, tool_name, input: arguments, tool_use_id, .. } = input.clone();
        let action = action.ok_or_else(|| Error::invalid("give an `action` or a `tool_name`"))?;
        input.delivery().draft(cx, Content::Approval { action, tool_name, input: arguments, tool_use_id })
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Step<Asked>, Stop> {
        let (input, target) = call.into_parts();
        let raised = input.delivery().raise::<Self>(cx, &input, target)?;
        Ok(raised.and_then(move |asked| input.result(asked.into()))?)
    }
}

impl ApprovalInput {
    fn result(self, mut asked: Asked) -> Result<Asked> {
        if asked.status == InteractionStatus::Expired {
            asked.answer.decision = Some(Consent::Deny);
        }
        let allowed = asked.answer.decision == Some(Consent::Allow);
        if !allowed && (asked.answer.decision.is_some() || self.tool_name.is_some()) {
            asked.answer.message.get_or_insert(match asked.status {
                InteractionStatus::Pending => {
                    "A person has been asked. Stop now; you will be started again with the answer.".parse()?
                }
                InteractionStatus::Answered => "A person denied it.".parse()?,
                InteractionStatus::Expired => "Nobody answered in time, so it is denied.".parse()?,
            });
        }
        if self.tool_name.is_some() {
            asked.behavior = Some(if allowed { Consent::Allow } else { Consent::Deny });
            asked.updated_input = allowed.then(|| self.input.unwrap_or_default());
        }
        Ok(asked)
    }
}
