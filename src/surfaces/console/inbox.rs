//! The inbox, and the page on which one question or held call is answered.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::guard::derived;
use super::page::{Failure, Field, Frame, fields, moment, render, shown};
use super::visit::Visit;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::newtypes::clip;
use crate::model::identity::Account;
use crate::model::identity::Caller;
use crate::model::records::Time;
use crate::model::records::conversation::Conversation;
use crate::model::records::interaction::{
    Consent, Content, HeldBy, HoldState, Interaction, InteractionId, InteractionKind, InteractionStatus,
    Prompt,
};
use crate::ops::Inbox;
use crate::store::Reach;
use crate::store::Store;
use crate::surfaces::gist;

/// How long a page's request for changes is kept open, in looks a second apart.
const LOOKS: u32 = 25;
/// A call with more bytes of arguments is answered on its own page.
const LARGEST_IN_LIST: usize = 8192;

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage {
    frame: Frame,
    version: String,
    all: bool,
    items: Vec<Summary>,
    next: Option<InteractionId>,
    /// How many wait, as far as this page goes.
    waiting: usize,
    confirmation: Option<String>,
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
    /// What a held call will do.
    gist: String,
    diff: Vec<String>,
    /// All of its arguments, if it can be answered from the list.
    in_full: Option<Vec<Field>>,
    why: String,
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
    confirmation: Option<String>,
    responder: String,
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
    folder: Option<String>,
    just_made: Option<Time>,
    conversation: String,
}

impl Summary {
    fn of(interaction: &Interaction, names: &Names, visit: &Visit) -> Self {
        let (arguments, why) = match &interaction.content {
            Content::HeldCall { arguments, policies, just_made, .. } => {
                let reasons = policies.iter().map(|policy| policy.reason.as_deref().unwrap_or(&policy.id));
                let again = just_made.map(|_| "The same call has just run.");
                (arguments, shown(Vec::from_iter(reasons.chain(again)).join(" ")))
            }
            _ => (&Value::Null, String::new()),
        };
        let is_quick = interaction.state == Some(HoldState::Waiting)
            && can_answer(&visit.caller, interaction)
            && arguments.to_string().len() <= LARGEST_IN_LIST;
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
            asker: names.of(interaction.actor.as_ref()),
            gist: gist::line(arguments),
            diff: if is_quick { gist::diff(arguments) } else { Vec::new() },
            in_full: is_quick.then(|| fields(arguments)),
            why,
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
/// The page of one hold names it, since an approval is used or lapses with no change to the inbox.
async fn version(visit: &Visit, watched: Option<InteractionId>) -> Result<String> {
    let caller = Arc::clone(&visit.caller);
    let read = move |store: &Store| {
        let store = store.read()?;
        let inbox = store.inbox_version(caller.account())?;
        let Some(id) = watched else { return Ok(inbox) };
        let is_theirs = |it: &Interaction| it.actor.as_ref() == caller.account() || can_answer(&caller, it);
        let state = store.interaction(Reach::of(&caller), &id)?.filter(is_theirs).and_then(|hold| hold.state);
        Ok(format!("{inbox}-{}.{id}", state == Some(HoldState::Allowed)))
    };
    visit.console.in_store(&visit.caller, read).await
}

pub fn can_answer(caller: &Caller, interaction: &Interaction) -> bool {
    caller.account().is_none_or(|own| interaction.eligible_responder_user_ids.contains(&own.user_id))
}

/// The names that people signed in with.
struct Names(HashMap<Account, String>);

impl Names {
    async fn read(visit: &Visit, interactions: &[Interaction]) -> Result<Self> {
        let people = HashSet::<Account>::from_iter(
            interactions.iter().flat_map(|it| it.actor.iter().chain(&it.responder).cloned()),
        );
        let read = move |store: &Store| {
            let store = store.read()?;
            people
                .into_iter()
                .filter_map(|person| store.name_of(&person).map(|name| Some((person, name?))).transpose())
                .collect()
        };
        visit.console.in_store(&visit.caller, read).await.map(Self)
    }

    /// People choose their own names, so the id stays beside one.
    fn of(&self, person: Option<&Account>) -> String {
        let Some(person) = person else { return "The operator".to_owned() };
        let name = self.0.get(person).filter(|name| *name != person.user_id());
        shown(
            name.map_or_else(|| person.user_id().to_owned(), |name| format!("{name} ({})", person.user_id())),
        )
    }
}

pub async fn list(visit: Visit) -> Result<Response, Failure> {
    let (version, all) = (version(&visit, None).await?, visit.query.get("all").is_some());
    let arguments = json!({"all": all, "newest_first": true, "cursor": visit.query.get("cursor")});
    let Inbox { interactions, next_cursor, .. } = visit.call("animus.interactions.list", arguments).await?;
    let names = Names::read(&visit, &interactions).await?;
    render(&InboxPage {
        frame: visit.frame(0),
        version,
        all,
        waiting: interactions.iter().filter(|it| it.status == InteractionStatus::Pending).count(),
        items: interactions.iter().map(|it| Summary::of(it, &names, &visit)).collect(),
        next: next_cursor,
        confirmation: confirmation(&visit),
    })
}

/// Answers 200 once the inbox differs from the page's version of it, and 204 if it has not for a while.
/// It tells nothing else, so that an open page does not fill the audit trail.
pub async fn changes(visit: Visit) -> Result<StatusCode, Failure> {
    let limited = visit.console.limits.as_ref().zip(visit.caller.account());
    let _place = limited.map(|(limits, account)| limits.streams.take(account, 1)).transpose()?;
    let shown = visit.query.get("version").unwrap_or_default();
    let watched = shown.split_once('.').and_then(|(_, id)| id.parse().ok());
    for _ in 0..LOOKS {
        if version(&visit, watched.clone()).await? != shown {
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
    let version = version(&visit, id.parse().ok()).await?;
    let interaction: Interaction =
        visit.call("animus.interactions.show", json!({"id": id})).await.map_err(|failure| match failure {
            Failure::Shown(StatusCode::NOT_FOUND, _) => Error::new(
                ErrorCode::NotFound,
                "there is nothing at this link for you. It may be meant for another account.",
            )
            .into(),
            other => other,
        })?;
    let names = Names::read(&visit, std::slice::from_ref(&interaction)).await?;
    let summary = Summary::of(&interaction, &names, &visit);
    let mut detail = Detail {
        frame: Frame { title: summary.kind, ..visit.frame(0) },
        version,
        summary,
        confirmation: confirmation(&visit),
        responder: names.of(interaction.responder.as_ref()),
        can_answer: can_answer(&visit.caller, &interaction),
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
            choices,
            just_made,
            conversation,
            ..
        } => {
            let choices = choices.unwrap_or_default();
            detail.summary.diff = gist::diff(&arguments);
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
                scope: grant_scope.filter(|_| choices.remember).map(shown),
                destinations: unknown_destinations
                    .iter()
                    .filter(|_| choices.trust)
                    .map(ToString::to_string)
                    .collect(),
                folder: choices.folder.map(|folder| folder.to_string()),
                just_made,
                conversation: conversation
                    .map(|id| form_urlencoded::byte_serialize(id.as_bytes()).collect())
                    .unwrap_or_default(),
            };
        }
    }
    render(&detail)
}

/// What the last answer gave. A link from elsewhere cannot put words here.
fn confirmation(visit: &Visit) -> Option<String> {
    visit.query.get("done").filter(|done| visit.query.get("proof") == Some(&proof(visit, done))).map(shown)
}

pub fn proof(visit: &Visit, text: &str) -> String {
    derived("confirmation", &[visit.session.expose(), text]).expose()[..24].to_owned()
}
