//! The console: pages on which a person answers, connects and looks back. Each page and each button
//! is a call through the gate.

mod answer;
mod connect;
mod guard;
mod inbox;
mod lists;
mod local;
mod page;
mod rules;
mod sign_in;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::Redirect;
use axum::routing::{get, post};
use tokio_util::sync::CancellationToken;

pub use local::{LocalConsole, serve_locally};

use crate::base::error::Result;
use crate::base::error::{Error, ErrorCode};
use crate::gate::Gate;
use crate::surfaces::http::{Hosted, Limits};
use sign_in::{Provider, SignInMethod};

const HOME: &str = "/console";
const STYLE: &str =
    concat!(include_str!("../../review/report/templates/base.css"), include_str!("templates/console.css"));
const SCRIPT: &str = include_str!("templates/console.js");
const LARGEST_FORM: usize = 256 * 1024;

struct Console {
    gate: Gate,
    /// As a browser writes it.
    origin: String,
    sign_in_method: SignInMethod,
    /// A console on loopback has one user, and needs none.
    limits: Option<Limits>,
    draining: CancellationToken,
}

/// None unless `console` is configured.
pub fn hosted(hosted: &Hosted) -> Result<Router> {
    let Some(config) = &hosted.settings.console else { return Ok(Router::new()) };
    let root = if hosted.resource.is_endpoint("/") { Router::new() } else { root() };
    Ok(root.merge(routes(Console {
        gate: hosted.gate.share(),
        origin: config.url.0.clone(),
        sign_in_method: SignInMethod::Provider(Box::new(Provider::new(hosted, config)?)),
        limits: Some(hosted.limits.clone()),
        draining: hosted.draining.clone(),
    })))
}

fn root() -> Router {
    Router::new().route("/", get(async || Redirect::to(HOME)))
}

fn routes(console: Console) -> Router {
    let console = Arc::new(console);
    Router::new()
        .route(HOME, get(inbox::list))
        .route("/console/", get(async || Redirect::to(HOME)))
        .route("/console/changes", get(inbox::changes))
        .route("/console/interactions/{id}", get(inbox::show).post(answer::submit))
        .route("/console/approvals", get(lists::approvals).post(lists::change_approvals))
        .route("/console/destinations", get(lists::destinations).post(lists::change_destinations))
        .route("/console/rules", get(rules::list).post(rules::change))
        .route("/console/activity", get(lists::activity))
        .route("/console/conversation", get(lists::conversation).post(lists::reset_conversation))
        .route(
            "/console/{*unknown}",
            get(async |_: visit::Visit| {
                page::Failure::from(Error::new(ErrorCode::NotFound, "there is no such page."))
            }),
        )
        .route("/console/connections", get(connect::list).post(connect::change))
        .route("/console/connections/{upstream}/callback", get(connect::callback))
        .route("/console/connections/{upstream}/client.json", get(connect::client_document))
        .route("/console/enter", get(local::enter))
        .route("/console/callback", get(sign_in::callback))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/style.css", get(async || ([(CONTENT_TYPE, "text/css; charset=utf-8")], STYLE)))
        .route(
            "/console/script.js",
            get(async || ([(CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT)),
        )
        .layer(DefaultBodyLimit::max(LARGEST_FORM))
        .layer(from_fn_with_state(Arc::clone(&console), guard::check))
        .with_state(console)
}
