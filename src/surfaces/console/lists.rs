//! The pages for standing approvals, known destinations, activity and a conversation.

use askama::Template;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::page::{Failure, Frame, moment, render, shown};
use super::visit::Fields;
use super::visit::Visit;
use crate::model::records::audit::Decision;
use crate::model::records::conversation::Conversation;
use crate::ops::CallResult;
use crate::ops::{Activity, Event, Grants, KnownDestinations};

#[derive(Template)]
#[template(path = "approvals.html")]
struct Approvals {
    frame: Frame,
    listed: Grants,
}

pub async fn approvals(visit: Visit) -> Result<Response, Failure> {
    let listed = visit.call("animus.grant.list", json!({"cursor": visit.query.get("cursor")})).await?;
    render(&Approvals { frame: visit.frame(1), listed })
}

pub async fn change_approvals(visit: Visit, body: Bytes) -> Result<Response, Failure> {
    let form = visit.form(&body)?;
    let field = |name| form.get(name).map(str::trim);
    let (tool, arguments) = match form.get("revoke") {
        Some(id) => ("animus.grant.revoke", json!({"id": id})),
        None => (
            "animus.grant.create",
            json!({"tool": field("tool"), "scope": field("scope"), "expires": field("expires")}),
        ),
    };
    match visit.call::<Value>(tool, arguments).await {
        Ok(_) => Ok(Redirect::to("/console/approvals").into_response()),
        Err(failure) => approvals(visit.with_mistake(form, failure)?).await,
    }
}

#[derive(Template)]
#[template(path = "destinations.html")]
struct Destinations {
    frame: Frame,
    known: KnownDestinations,
}

pub async fn destinations(visit: Visit) -> Result<Response, Failure> {
    render(&Destinations {
        known: visit.call("animus.destination.list", json!({})).await?,
        frame: visit.frame(2),
    })
}

pub async fn change_destinations(visit: Visit, body: Bytes) -> Result<Response, Failure> {
    let form = visit.form(&body)?;
    let tool =
        if form.get("remove").is_some() { "animus.destination.remove" } else { "animus.destination.add" };
    match visit
        .call::<Value>(tool, json!({"address": form.get("remove").or(form.get("address")).map(str::trim)}))
        .await
    {
        Ok(_) | Err(Failure::Shown(StatusCode::NOT_FOUND, _)) => {
            Ok(Redirect::to("/console/destinations").into_response())
        }
        Err(failure) => destinations(visit.with_mistake(form, failure)?).await,
    }
}

#[derive(Template)]
#[template(path = "activity.html")]
struct ActivityPage {
    frame: Frame,
    activity: Activity,
    query: Fields,
    /// The filters, as a URL has them.
    filters: String,
}

impl ActivityPage {
    /// The class of its badge, and the word on it.
    fn state(event: &Event) -> (&'static str, &'static str) {
        match event.result {
            CallResult::Held => ("needs-approval", "Held"),
            CallResult::Denied => ("deny", "Denied"),
            CallResult::Done => ("allow", "Done"),
            CallResult::Unknown => ("not-found", "No outcome yet"),
            CallResult::Failed => ("not-found", "Failed"),
        }
    }

    fn filter(&self, name: &str) -> &str {
        self.query.get(name).unwrap_or_default()
    }
}

pub async fn activity(visit: Visit) -> Result<Response, Failure> {
    let given =
        ["day", "zone", "agent", "tool", "result"].map(|name| (name, visit.query.get(name).map(str::trim)));
    let [(_, day), (_, zone), (_, agent), (_, tool), (_, result)] = given;
    let day = day.map(|day| format!("{day}T00:00:00{}", zone.unwrap_or("Z")));
    let arguments = json!({"limit": 100, "cursor": visit.query.get("cursor"), "day": day, "agent": agent, "tool": tool, "result": result});
    let filters = Serializer::new(String::new())
        .extend_pairs(given.iter().filter_map(|(name, value)| Some((name, (*value)?))))
        .finish();
    let activity = visit.call("animus.audit.mine", arguments).await?;
    render(&ActivityPage { frame: visit.frame(4), activity, query: visit.query, filters })
}

#[derive(Template)]
#[template(path = "conversation.html")]
struct ConversationPage {
    frame: Frame,
    id: String,
    conversation: Conversation,
}

pub async fn conversation(visit: Visit) -> Result<Response, Failure> {
    let id = visit.query.get("id");
    let conversation = visit.call("animus.history.show", json!({"conversation_id": id})).await?;
    render(&ConversationPage { frame: visit.frame(5), id: id.unwrap_or_default().to_owned(), conversation })
}

pub async fn reset_conversation(visit: Visit, body: Bytes) -> Result<Response, Failure> {
    visit.form(&body)?;
    visit.call::<Value>("animus.history.reset", json!({"conversation_id": visit.query.get("id")})).await?;
    conversation(visit).await
}
