//! `animus console`: the pages on loopback, for the caller that the command's flags describe.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use futures::FutureExt;
use serde_json::Value;
use tokio::runtime::Builder;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::guard::{Cookie, random};
use super::page::Failure;
use super::sign_in::{Link, SignInMethod};
use super::visit::Fields;
use super::{Console, HOME, routes};
use crate::base::error::{Error, Result};
use crate::gate::{Call, Gate};
use crate::model::config::people::ConsoleUrl;
use crate::model::identity::Caller;
use crate::model::records::audit::AuditKind;
use crate::ops::webhook_sender;
use crate::surfaces::http::Listener;
use crate::system::process::signals::Signals;

const CONNECTIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(63);

/// Serves until SIGTERM or SIGINT, if the policies let this caller open it. `announce` is given the link.
pub fn serve_locally(
    gate: Gate,
    caller: Caller,
    arguments: Result<Value>,
    announce: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let console = LocalConsole::open(&gate, caller, arguments)?;
    gate.server_runtime(Builder::new_current_thread())?.block_on(async {
        let (mut signals, draining) = (Signals::new()?, CancellationToken::new());
        let (link, served) = console.serve(draining.clone())?;
        announce(&link)?;
        signals.next().await;
        draining.cancel();
        served.await.map_err(Error::internal)?;
        gate.close().await;
        Ok(())
    })
}

/// A console that the policies have let this caller open.
pub struct LocalConsole {
    gate: Gate,
    caller: Caller,
    port: Option<u16>,
}

impl LocalConsole {
    pub fn open(gate: &Gate, caller: Caller, arguments: Result<Value>) -> Result<Self> {
        let port =
            arguments.as_ref().ok().and_then(|arguments| u16::try_from(arguments["port"].as_u64()?).ok());
        gate.invoke(&caller, Call::new(AuditKind::Cli, "animus.console", arguments))?;
        Ok(Self { gate: gate.share(), caller, port })
    }

    /// Gives the link that enters it, and the task that serves it on the current runtime.
    pub fn serve(self, draining: CancellationToken) -> Result<(String, JoinHandle<()>)> {
        let Self { gate, caller, port } = self;
        let person = caller.account().cloned();
        let bind = |port| Listener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), CONNECTIONS);
        let listener = port.map_or_else(|| bind(gate.project().usual_port()).or_else(|_| bind(0)), bind)?;
        let (origin, key) = (format!("http://{}", listener.address), random()?);
        let link = format!("{origin}/console/enter?key={}", key.expose());
        let sign_in_method = SignInMethod::Link(Link {
            caller: Arc::new(caller),
            unused: Some(key).into(),
            session: None.into(),
        });
        tokio::spawn(webhook_sender::keep_delivering(gate.share()));
        let announced = ConsoleUrl(origin.clone()).announce(gate.project(), person.as_ref())?;
        let console = Console { gate, origin, sign_in_method, limits: None, draining: draining.clone() };
        let served = listener.serve(routes(console).merge(super::root()), draining);
        Ok((link, tokio::spawn(served.map(|()| drop(announced)))))
    }
}

pub(super) async fn enter(
    State(console): State<Arc<Console>>,
    RawQuery(query): RawQuery,
) -> Result<Response, Failure> {
    let given = Fields::parse(query.unwrap_or_default().as_bytes()).secret("key");
    let SignInMethod::Link(link) = &console.sign_in_method else {
        return Ok(Redirect::to(HOME).into_response());
    };
    if link.unused.lock().take_if(|key| given.as_ref() == Some(key)).is_none() {
        return Err(Error::forbidden("this link works once; run `animus console` again for a new one").into());
    }
    let session = random()?;
    let cookie = console.set_cookie(Cookie::Session, session.expose());
    *link.session.lock() = Some(session);
    Ok(([cookie], Redirect::to(HOME)).into_response())
}
