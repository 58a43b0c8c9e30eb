//! Sending an answer, and going on to what waits next.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::page::Failure;
use super::visit::{Fields, Visit};
use super::{HOME, inbox};
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::newtypes::clip;
use crate::model::records::interaction::{Content, Interaction, InteractionId};
use crate::ops::Inbox;
use crate::surfaces::gist;

pub async fn submit(visit: Visit, Path(id): Path<InteractionId>, body: Bytes) -> Result<Response, Failure> {
    let (form, own_page) = (visit.form(&body)?, format!("/console/interactions/{id}"));
    let answered = async {
        visit.call::<Option<Interaction>>("animus.interactions.answer", arguments(&visit, &id, &form)?).await
    };
    let answered = match answered.await {
        Ok(answered) => answered,
        // Its page says who answered first.
        Err(Failure::Shown(StatusCode::CONFLICT, _)) => return Ok(Redirect::to(&own_page).into_response()),
        Err(failure) => return inbox::show(visit.with_mistake(form, failure)?, Path(id.to_string())).await,
    };
    let Inbox { interactions, .. } = visit.call("animus.interactions.list", json!({})).await?;
    let page = match interactions.iter().find(|next| inbox::can_answer(&visit.caller, next)) {
        _ if form.get("from").is_some() => HOME.to_owned(),
        Some(next) => format!("/console/interactions/{}", next.id),
        None => own_page,
    };
    let done = what_was_given(answered.as_ref(), &form);
    let query = Serializer::new(String::new())
        .extend_pairs([("done", &*done), ("proof", &inbox::proof(&visit, &done))])
        .finish();
    Ok(Redirect::to(&format!("{page}?{query}")).into_response())
}

fn arguments(visit: &Visit, id: &InteractionId, form: &Fields) -> Result<Value> {
    let prompts = form.get("prompts").and_then(|count| count.parse().ok()).unwrap_or(0_u8);
    let chosen = Object::from_iter((1..=prompts).filter_map(|number| {
        let labels: Vec<_> = form.all(&format!("prompt-{number}")).collect();
        Some((number.to_string(), if labels.len() > 1 { json!(labels) } else { json!(labels.first()?) }))
    }));
    if prompts > 0 && chosen.is_empty() && form.get("text").is_none() {
        return Err(Error::invalid("choose an answer, or write one."));
    }
    if (1..usize::from(prompts)).contains(&chosen.len()) && form.get("partly").is_none() {
        return Err(Error::invalid(
            "some questions have no answer. Answer them, or press Answer again to send it as it is.",
        ));
    }
    let given = |name| form.all(name).filter(|_| form.get("decision") == Some("allow")).collect::<Vec<_>>();
    let (under, trusted) = (given("under").pop(), given("trust"));
    Ok(json!({
        "id": id,
        "decision": form.get("decision"),
        "message": form.get("message"),
        "text": form.get("text"),
        "answers": Some(chosen).filter(|chosen| !chosen.is_empty()),
        "answered_by": visit.name,
        "remember": under.is_some() || !given("remember").is_empty(),
        "under": under,
        "trust": !trusted.is_empty(),
        "only": Some(&trusted).filter(|trusted| !trusted.is_empty()),
    }))
}

fn what_was_given(answered: Option<&Interaction>, form: &Fields) -> String {
    let what = match answered.map(|it| &it.content) {
        Some(Content::HeldCall { tool, arguments, .. }) => {
            format!("{tool} ({})", clip(&gist::line(arguments), 80))
        }
        _ => "it".to_owned(),
    };
    let mut text = match (form.get("decision"), form.get("under"), form.get("remember")) {
        (Some("allow"), Some(folder), _) => {
            format!("You allowed {what}, and changes under {} for this conversation.", clip(folder, 200))
        }
        (Some("allow"), _, Some(_)) => format!("You allowed {what}, and this tool for 30 days."),
        (Some("allow"), ..) => format!("You allowed {what} once."),
        (Some(_), ..) => return format!("You denied {what}."),
        (None, ..) => return "Your answer was sent.".to_owned(),
    };
    let trusted = Vec::from_iter(form.all("trust")).join(", ");
    text.extend((!trusted.is_empty()).then(|| format!(" Now known: {}.", clip(&trusted, 400))));
    text
}
