//! Answering an interaction. The first answer wins.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, Stop, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::records::destination::AddressPattern;
use crate::model::records::grant::Folder;
use crate::model::records::interaction::{
    Consent, Content, Interaction, InteractionAnswer, InteractionId, InteractionStatus, Prompt, Selection,
};
use crate::model::records::workflow::{Pause, Workflow};
use crate::model::records::{Body, Title};
use crate::ops::runner::owner;
use crate::ops::{destination, grant};
use crate::store::Reach;

pub struct Respond;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerInput {
    /// The interaction's id.
    id: InteractionId,
    /// For a question: the answer in your own words.
    text: Option<Body>,
    /// For a question: the chosen labels, by each question's text, header or number from 1.
    answers: Option<BTreeMap<String, Selection>>,
    /// For an approval or a held call.
    decision: Option<Consent>,
    /// A note to go with `decision`.
    message: Option<Body>,
    /// A name to show as the one who answered. It grants nothing.
    answered_by: Option<Title>,
    /// When allowing your own held call: also allow this tool to the same agent for 30 days.
    #[serde(default)]
    remember: bool,
    /// When allowing your own held call: also add its `unknown_destinations` to your known ones.
    #[serde(default)]
    trust: bool,
    /// With `remember`: allow only changes under this folder, by any of the upstream's tools, in this conversation.
    under: Option<Folder>,
    /// With `trust`: only these of them.
    only: Option<Vec<AddressPattern>>,
}

impl Operation for Respond {
    const DECLARATION: Declaration =
        Declaration::new("animus.interactions.answer", "Answer a question, an approval or a held call.")
            .further(&[grant::REMEMBERED, destination::TRUSTED])
            .changes_colleagues_records()
            .open_world()
            .commands(&["agent interactions answer"])
            .flags(&[("by", "answered_by")])
            .positional(&["id"]);
    type Context = WritingCall;
    type Input = AnswerInput;
    type Output = Option<Interaction>;
    type Target = Interaction;

    fn locate(cx: &mut ReadOnlyCall, input: &AnswerInput) -> Result<Lookup<Interaction>> {
        super::lookup(cx, &input.id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Option<Interaction>, Stop> {
        let (input, target) = call.into_parts();
        if target.status != InteractionStatus::Pending {
            return Err(Error::conflict(format!("the interaction is already {}", target.status)).into());
        }
        let AnswerInput {
            text, answers, decision, message, answered_by, remember, trust, under, only, ..
        } = input;
        if (under.is_some() && !remember) || (only.is_some() && !trust) {
            return Err(Error::invalid("`under` goes with `remember`, and `only` with `trust`").into());
        }
        let answer = checked_answer(&target.content, InteractionAnswer { text, answers, decision, message })?;
        if remember {
            grant::remember(cx, &target, answer.decision, under)?;
        }
        if trust {
            destination::trust(cx, &target, answer.decision, only)?;
        }
        let name = cx.caller().account().map_or("operator", |account| account.user_id());
        let answered = Interaction {
            status: InteractionStatus::Answered,
            answer: Some(answer),
            answered_by: Some(answered_by.map_or_else(|| name.parse(), Ok)?),
            responder: cx.caller().account().cloned(),
            answered_at: Some(cx.now()),
            ..target
        }
        .at(cx.now());
        cx.add_answer(&answered)?;
        if let Some(workflow) = suspended_by(cx, &answered)? {
            cx.commit_then_act(|gate| owner::resume(gate, &workflow))?;
        }
        Ok(cx.visible([answered])?.pop())
    }
}

/// The workflow that waited for this answer and for nothing else. The responder need not be able
/// to see it: it is resumed as its owner.
fn suspended_by(cx: &ReadOnlyCall, answered: &Interaction) -> Result<Option<Workflow>> {
    let Some(id) = answered.workflow_id.as_ref().filter(|_| answered.suspends) else { return Ok(None) };
    let awaits_more = cx
        .store()?
        .interactions_of(id)?
        .iter()
        .any(|other| other.suspends && other.status == InteractionStatus::Pending);
    let workflow = cx.store()?.workflow(Reach::Everything, id)?;
    Ok(workflow.filter(|workflow| {
        workflow.pause == Some(Pause::Interaction) && !workflow.pause_requested && !awaits_more
    }))
}

/// The answer, if it is of the kind that was asked for, with its choices keyed by question.
fn checked_answer(content: &Content, answer: InteractionAnswer) -> Result<InteractionAnswer> {
    let has_words = answer.text.as_ref().is_some_and(|text| !text.trim().is_empty())
        || answer.answers.as_ref().is_some_and(|chosen| !chosen.is_empty());
    let prompts = content.prompts();
    if prompts.is_empty() {
        if answer.decision.is_none() || has_words {
            return Err(Error::invalid(
                "this needs a `decision` (--allow or --deny), with a `message` if you like",
            ));
        }
        return Ok(answer);
    }
    if !has_words || answer.decision.is_some() {
        return Err(Error::invalid(
            "a question needs `text` or `answers` (--text or --select), not a decision",
        ));
    }
    let answers = answer
        .answers
        .clone()
        .map(|chosen| chosen.into_iter().map(|(key, selection)| choose(&prompts, &key, selection)).collect());
    Ok(InteractionAnswer { answers: answers.transpose()?, ..answer })
}

fn choose(prompts: &[Prompt], key: &str, selection: Selection) -> Result<(String, Selection)> {
    let by_name =
        prompts.iter().find(|prompt| *prompt.question == *key || prompt.header.as_deref() == Some(key));
    let by_number = || prompts.get(key.parse::<usize>().ok()?.checked_sub(1)?);
    let prompt = by_name
        .or_else(by_number)
        .ok_or_else(|| Error::invalid(format!("`{key}` is not the text, header or number of a question")))?;
    let labels = match &selection {
        Selection::One(label) => std::slice::from_ref(label),
        Selection::Several(labels) => labels,
    };
    if labels.is_empty() || (labels.len() > 1 && prompt.multi_select != Some(true)) {
        return Err(Error::invalid(format!("`{key}` takes one choice")));
    }
    let offered: Vec<_> = prompt.options.iter().map(|option| &*option.label).collect();
    match labels.iter().find(|label| !offered.is_empty() && !offered.contains(&&***label)) {
        Some(label) => Err(Error::invalid(format!(
            "`{label}` is not one of: {}; use `text` for another answer",
            offered.join(", ")
        ))),
        None => Ok((key_of(prompts, prompt), selection)),
    }
}

/// Its text, or where another question has the same, its header or its number.
fn key_of(prompts: &[Prompt], prompt: &Prompt) -> String {
    let is_unique = |same: &dyn Fn(&Prompt) -> bool| prompts.iter().filter(|other| same(other)).count() == 1;
    match &prompt.header {
        _ if is_unique(&|other| other.question == prompt.question) => prompt.question.to_string(),
        Some(header) if is_unique(&|other| other.header == prompt.header) => header.to_string(),
        _ => (prompts.iter().take_while(|other| !std::ptr::eq(*other, prompt)).count() + 1).to_string(),
    }
}
