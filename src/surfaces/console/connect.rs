//! Connecting a person's own account to an upstream, by OAuth or with a key.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::REFRESH;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use serde_json::{Value, json};

use super::Console;
use super::guard::{Cookie, derived, random};
use super::page::{Failure, Frame, Message, moment, render};
use super::sign_in::{code_of, not_begun_here};
use super::visit::Visit;
use crate::base::error::Error;
use crate::base::secret::Secret;
use crate::model::config::credential::CredentialKind;
use crate::model::config::upstream::UpstreamName;
use crate::ops::{Connection, Person};
use crate::system::oauth::code::CodeFlow;
use crate::system::oauth::registration;
use crate::upstream::grant;

const PAGE: &str = "/console/connections";

#[derive(Template)]
#[template(path = "connections.html")]
struct Connections {
    frame: Frame,
    connections: Vec<Connection>,
}

pub async fn list(visit: Visit) -> Result<Response, Failure> {
    let Person { connections } = visit.call("animus.console", json!({})).await?;
    render(&Connections { frame: visit.frame(3), connections })
}

pub async fn change(visit: Visit, body: Bytes) -> Result<Response, Failure> {
    let form = visit.form(&body)?;
    let upstream: UpstreamName = form.get("upstream").unwrap_or_default().parse()?;
    let (tool, arguments) = match form.get("do") {
        Some("connect") => return begin(&visit, &upstream).await,
        Some("store") => {
            ("animus.credential.set", json!({"upstream": upstream, "secret": form.get("secret")}))
        }
        _ => ("animus.credential.remove", json!({"upstream": upstream})),
    };
    match visit.call::<Value>(tool, arguments).await {
        Ok(_) => Ok(Redirect::to(PAGE).into_response()),
        Err(failure) => list(visit.with_mistake(form, failure)?).await,
    }
}

async fn begin(visit: &Visit, upstream: &UpstreamName) -> Result<Response, Failure> {
    let Person { connections } = visit.call("animus.console", json!({})).await?;
    if !connections.iter().any(|it| it.upstream == *upstream) {
        return Err(Error::not_found("an upstream that is connected by OAuth", upstream).into());
    }
    let secret = random()?;
    let [state, verifier] = flow_values(visit, upstream, &secret);
    let url =
        flow(visit, upstream).await?.begin(&callback_url(visit, upstream), state.expose(), &verifier, None);
    // The pages' policy keeps a form from being redirected to another site.
    let headers =
        [visit.console.set_cookie(Cookie::Connection, secret.expose()), (REFRESH, format!("0; url={url}"))];
    let page = Message::new(
        "Connecting",
        format_args!("You are being sent to sign in for {upstream}."),
        Some((url.into(), "Go on")),
    );
    Ok((AppendHeaders(headers), render(&page)?).into_response())
}

pub async fn callback(
    visit: Visit,
    Path(upstream): Path<UpstreamName>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let secret = visit.console.cookie(&headers, Cookie::Connection).ok_or_else(not_begun_here)?;
    let [state, verifier] = flow_values(&visit, &upstream, &secret);
    let secret = format!("{} {}", code_of(&visit.query, &state)?.expose(), verifier.expose());
    flow(&visit, &upstream).await?.check_issuer(visit.query.get("iss"))?;
    let arguments =
        json!({"upstream": upstream, "redirect_uri": callback_url(&visit, &upstream), "secret": secret});
    visit.call::<Value>("animus.credential.connect", arguments).await?;
    Ok(([visit.console.set_cookie(Cookie::Connection, "")], Redirect::to(PAGE)).into_response())
}

/// They depend on the session, so nobody else can finish the flow.
fn flow_values(visit: &Visit, upstream: &UpstreamName, secret: &Secret) -> [Secret; 2] {
    ["state", "verifier"]
        .map(|purpose| derived(purpose, &[visit.session.expose(), upstream, secret.expose()]))
}

fn callback_url(visit: &Visit, upstream: &UpstreamName) -> String {
    registration::callback_url(&visit.console.origin, upstream)
}

/// An issuer fetches this. It is the same for any name, so it does not show which upstreams there are.
pub(super) async fn client_document(
    State(console): State<Arc<Console>>,
    Path(upstream): Path<UpstreamName>,
) -> Json<Value> {
    let mut document = registration::client_metadata(&upstream, [&*console.origin]);
    document["client_id"] = registration::metadata_url(&console.origin, &upstream).into();
    Json(document)
}

async fn flow(visit: &Visit, name: &UpstreamName) -> Result<CodeFlow, Failure> {
    let rules = visit.console.gate.rules().map_err(|error| error.shown(false))?;
    let upstream = rules.config.upstreams.get(name).ok_or_else(|| Error::not_found("upstream", name))?;
    Ok(grant::flow(visit.console.gate.vault(), name, upstream).await?)
}
