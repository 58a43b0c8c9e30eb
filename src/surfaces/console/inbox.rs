//! The inbox, and the page on which one question or held call is answered.

use std::time::Duration;

use askama::Template;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};

use super::page::{Failure, Field, Frame, fields, moment, render, shown};
use super::visit::Visit;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::Object;
use crate::base::newtypes::clip;
use crate::model::records::Time;
use crate::model::records::conversation::Conversation;
use crate::model::records::interaction::{
    Consent, Content, HeldBy, HoldState, Interaction, InteractionId, InteractionKind, InteractionStatus,
    Prompt,
};
use crate::ops::Inbox;

/// How long a page's request for changes is kept open, in looks a second apart.
const LOOKS: u32 = 25;

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage {
    frame: Frame,
    version: String,
    all: bool,
    items: Vec<Summary>,
    next: Option<InteractionId>,
}

struct Summary {
    id: InteractionId,
    kind: &'static str,
    /// The tool, the question or the action.
    headline: String,
    asker: String,
    agents: Vec<String>,
    created_at: Time,
    /// The class of its badge, and the word on it.
    state: (&'static str, &'static str),
}

#[derive(Template)]
#[template(path = "interaction.html")]
struct Detail {
    frame: Frame,
    version: String,
    summary: Summary,
    interaction: Interaction,
    can_answer: bool,
    is_own: bool,
    is_question: bool,
    prompts: Vec<Prompt>,
    held: Held,
    arguments: Vec<Field>,
    answer: Vec<Field>,
}

/// What only a held call has.
#[derive(Default)]
struct Held {
    is_held: bool,
    description: String,
    policies: Vec<HeldBy>,
    history: Option<Conversation>,
    reasons: Vec<String>,
    scope: Option<String>,
    destinations: Vec<String>,
}

impl Summary {
    fn of(interaction: &Interaction) -> Self {
        let (kind, headline, agents) = match &interaction.content {
            Content::Question { question, .. } => ("Question", &**question, None),
            Content::Approval { action, .. } => ("Approval", &**action, None),
            Content::HeldCall { tool, chain, .. } => {
                ("Held call", &**tool, Some(chain.iter().map(shown).collect()))
            }
        };
        Self {
            id: interaction.id.clone(),
            kind,
            headline: shown(headline),
            asker: interaction.initiated_by.as_ref().map_or("The operator".to_owned(), shown),
            agents: agents.unwrap_or_else(|| interaction.agent_id.iter().map(shown).collect()),
            created_at: interaction.created_at,
            state: match (interaction.status, interaction.consent()) {
                _ if interaction.state == Some(HoldState::Used) => ("allow", "Used"),
                _ if interaction.state == Some(HoldState::Lapsed) => ("not-found", "Lapsed"),
                (InteractionStatus::Pending, _) => ("needs-approval", "Waiting"),
                (InteractionStatus::Expired, _) => ("not-found", "Expired"),
                (InteractionStatus::Answered, Some(Consent::Deny)) => ("deny", "Denied"),
                (InteractionStatus::Answered, Some(Consent::Allow)) => ("allow", "Allowed"),
                (InteractionStatus::Answered, None) => ("allow", "Answered"),
            },
        }
    }

    fn is_long(&self) -> bool {
        self.headline.len() > 160
    }

    /// Its page has the whole.
    fn start(&self) -> String {
        format!("{}{}", clip(&self.headline, 160), if self.is_long() { "…" } else { "" })
    }
}

/// It is read before the page's own call, so that no change can fall between the two.
async fn version(visit: &Visit) -> Result<String> {
    let account = visit.caller.account().cloned();
    visit.console.in_store(&visit.caller, move |store| store.read()?.inbox_version(account.as_ref())).await
}

pub async fn list(visit: Visit) -> Result<Response, Failure> {
    let (version, all) = (version(&visit).await?, visit.query.get("all").is_some());
    let arguments = json!({"all": all, "newest_first": true, "cursor": visit.query.get("cursor")});
    let Inbox { interactions, next_cursor, .. } = visit.call("animus.interactions.list", arguments).await?;
    render(&InboxPage {
        frame: visit.frame(0),
        version,
        all,
        items: interactions.iter().map(Summary::of).collect(),
        next: next_cursor,
    })
}

/// Answers 200 once the inbox differs from the page's version of it, and 204 if it has not for a while.
/// It tells nothing else, so that an open page does not fill the audit trail.
pub async fn changes(visit: Visit) -> Result<StatusCode, Failure> {
    let limited = visit.console.limits.as_ref().zip(visit.caller.account());
    let _place = limited.map(|(limits, account)| limits.streams.take(account, 1)).transpose()?;
    for _ in 0..LOOKS {
        if Some(&*version(&visit).await?) != visit.query.get("version") {
            return Ok(StatusCode::OK);
        }
        let pause = tokio::time::sleep(Duration::from_secs(1));
        if visit.console.draining.run_until_cancelled(pause).await.is_none() {
            break;
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn show(visit: Visit, Path(id): Path<String>) -> Result<Response, Failure> {
    let version = version(&visit).await?;
    let interaction: Interaction =
        visit.call("animus.interactions.show", json!({"id": id})).await.map_err(|failure| match failure {
            Failure::Shown(StatusCode::NOT_FOUND, _) => Error::new(
                ErrorCode::NotFound,
                "there is nothing at this link for you. It may be meant for another account.",
            )
            .into(),
            other => other,
        })?;
    let user = visit.caller.account().map(|account| &account.user_id);
    let mut detail = Detail {
        frame: Frame { title: Summary::of(&interaction).kind, ..visit.frame(0) },
        version,
        summary: Summary::of(&interaction),
        can_answer: user.is_none_or(|user| interaction.eligible_responder_user_ids.contains(user)),
        is_own: interaction.actor.as_ref() == visit.caller.account(),
        is_question: interaction.kind() == InteractionKind::Question,
        prompts: interaction.content.prompts(),
        held: Held::default(),
        arguments: Vec::new(),
        answer: interaction
            .answer
            .iter()
            .flat_map(|it| fields(&json!({"Answer": it.text, "Chosen": it.answers, "Message": it.message})))
            .collect(),
        interaction,
    };
    detail.answer.retain(|field| field.text != "null");
    match detail.interaction.content.clone() {
        Content::Question { .. } => {}
        Content::Approval { tool_name, input, .. } => {
            detail.arguments = [tool_name.map(|name| json!({"tool": name})), input.map(|input| json!(input))]
                .iter()
                .flatten()
                .flat_map(fields)
                .collect();
        }
        Content::HeldCall {
            tool,
            arguments,
            grant_scope,
            policies,
            history,
            reasons,
            unknown_destinations,
            ..
        } => {
            let rules = visit.console.gate.rules().map_err(|error| error.shown(false))?;
            detail.arguments = fields(&arguments);
            detail.held = Held {
                is_held: true,
                description: rules
                    .catalog
                    .find(&tool)
                    .map(|action| shown(&action.description))
                    .unwrap_or_default(),
                policies,
                history: history.map(|history| *history),
                reasons,
                scope: grant_scope.filter(|_| user.is_some()).map(shown),
                destinations: unknown_destinations.iter().map(shown).collect(),
            };
        }
    }
    render(&detail)
}

/// Its page then says what happened, even if someone else answered first.
pub async fn answer(visit: Visit, Path(id): Path<InteractionId>, body: Bytes) -> Result<Response, Failure> {
    let form = visit.form(&body)?;
    let chosen =
        (1..=form.get("prompts").and_then(|count| count.parse().ok()).unwrap_or(0_u8)).filter_map(|number| {
            let labels: Vec<_> = form.all(&format!("prompt-{number}")).collect();
            Some((number.to_string(), if labels.len() > 1 { json!(labels) } else { json!(labels.first()?) }))
        });
    let is_allowed = form.get("decision") == Some("allow");
    let arguments = json!({
        "id": id,
        "decision": form.get("decision"),
        "message": form.get("message"),
        "text": form.get("text"),
        "answers": Some(Object::from_iter(chosen)).filter(|chosen| !chosen.is_empty()),
        "remember": is_allowed && form.get("remember").is_some(),
        "trust": is_allowed && form.get("trust").is_some(),
    });
    match visit.call::<Value>("animus.interactions.answer", arguments).await {
        Ok(_) | Err(Failure::Shown(StatusCode::CONFLICT, _)) => {
            Ok(Redirect::to(&format!("/console/interactions/{id}")).into_response())
        }
        Err(failure) => Err(failure),
    }
}
