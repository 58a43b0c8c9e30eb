//! The pages for standing approvals, known destinations and activity.

use askama::Template;
use axum::body::Bytes;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};

use super::page::{Failure, Frame, moment, render, shown};
use super::visit::Visit;
use crate::model::catalog::Access;
use crate::model::records::audit::{Decision, Outcome};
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
    visit.call::<Value>(tool, arguments).await?;
    Ok(Redirect::to("/console/approvals").into_response())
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
    visit
        .call::<Value>(tool, json!({"address": form.get("remove").or(form.get("address")).map(str::trim)}))
        .await?;
    Ok(Redirect::to("/console/destinations").into_response())
}

#[derive(Template)]
#[template(path = "activity.html")]
struct ActivityPage {
    frame: Frame,
    activity: Activity,
}

impl ActivityPage {
    /// The class of its badge, and the word on it.
    fn state(event: &Event) -> (&'static str, &'static str) {
        match (event.decision, event.outcome) {
            (Decision::Held, _) => ("needs-approval", "Held"),
            (Decision::Deny, _) => ("deny", "Denied"),
            (_, Outcome::Ok) => ("allow", "Done"),
            (_, Outcome::Unknown) => ("not-found", "No outcome yet"),
            _ => ("not-found", "Failed"),
        }
    }
}

/// What the person only looked at is left out, as each of these pages would be.
pub async fn activity(visit: Visit) -> Result<Response, Failure> {
    let mut activity: Activity =
        visit.call("animus.audit.mine", json!({"limit": 200, "cursor": visit.query.get("cursor")})).await?;
    let reads = |name: &str| {
        visit.console.gate.builtin_actions().iter().any(|it| *it.name == *name && it.access == Access::Read)
    };
    activity
        .records
        .retain(|event| event.surface.speaks_mcp() || !event.agents.is_empty() || !reads(&event.action));
    render(&ActivityPage { frame: visit.frame(4), activity })
}
