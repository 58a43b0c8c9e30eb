//! Signing in and out: at the site's identity provider, or by the link that the command printed.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use super::guard::{Cookie, derived, random};
use super::page::{Failure, Message, render};
use super::visit::{Fields, Visit};
use super::{Console, HOME};
use crate::base::error::{Error, Result};
use crate::base::newtypes::clip;
use crate::base::secret::Secret;
use crate::model::config::Project;
use crate::model::config::credential::TokenSource;
use crate::model::config::people::ConsoleConfig;
use crate::model::identity::{Caller, StoredCaller};
use crate::store::{Lock, Store};
use crate::surfaces::http::Hosted;
use crate::surfaces::http::token::Verifier;
use crate::system::oauth::code::CodeFlow;

pub enum SignInMethod {
    Provider(Box<Provider>),
    Link(Link),
}

pub struct Provider {
    source: TokenSource,
    /// Where the discovery document is.
    server: String,
    secret: Option<Secret>,
    lifetime: Duration,
    verifier: Arc<Verifier>,
    flow: OnceCell<CodeFlow>,
}

/// Its one session is in this process alone, so no other console can be entered with it.
pub struct Link {
    pub caller: Arc<Caller>,
    pub unused: Mutex<Option<Secret>>,
    pub session: Mutex<Option<Secret>>,
}

impl Provider {
    pub fn new(hosted: &Hosted, config: &ConsoleConfig) -> Result<Self> {
        let mut issuers = hosted.settings.http.iter().flat_map(|http| &http.issuers);
        let issuer = issuers.find(|each| config.issuer.as_ref().is_none_or(|named| each.issuer == *named));
        let issuer = issuer.ok_or_else(|| {
            Error::invalid("`console.issuer` is none of the issuers of `http`").within(Project::GATE_CONFIG)
        })?;
        let source = TokenSource {
            issuer: issuer.issuer.clone(),
            token_url: None,
            authorize_url: None,
            client_id: config.client_id.clone(),
            client_secret: None,
            audience: None,
            resource: None,
            scopes: ["openid".parse()?].into_iter().chain(config.scopes.iter().cloned()).collect(),
        };
        Ok(Self {
            source,
            server: issuer.advertised().to_owned(),
            secret: config.client_secret.as_ref().map(|secret| secret.read()).transpose()?,
            lifetime: config.session.0,
            verifier: Arc::clone(&hosted.verifier),
            flow: OnceCell::new(),
        })
    }

    async fn flow(&self) -> Result<&CodeFlow> {
        let found = self
            .flow
            .get_or_try_init(|| CodeFlow::find(&self.source, &self.server, self.secret.as_ref()))
            .await;
        found.map_err(|error| {
            tracing::warn!("nobody can sign in to the console: {error}");
            Error::unavailable("the identity provider cannot be reached")
        })
    }
}

impl Console {
    pub(super) async fn signed_in(&self, session: &Secret) -> Result<Option<Arc<Caller>>> {
        if let SignInMethod::Link(link) = &self.sign_in_method {
            return Ok((link.session.lock().as_ref() == Some(session)).then(|| Arc::clone(&link.caller)));
        }
        let session = session.clone();
        let stored =
            self.in_store(&Caller::operator(), move |store| store.read()?.signed_in(&session)).await?;
        stored.map(|stored| stored.caller().map(Arc::new)).transpose()
    }

    /// Nothing is stored for a visitor who has not signed in: the flow's one secret is in a cookie.
    pub(super) async fn ask_to_sign_in(&self, parts: &Parts) -> Result<Failure> {
        let ended = |why: &str| Ok(Failure::Shown(StatusCode::UNAUTHORIZED, Error::forbidden(why)));
        let SignInMethod::Provider(provider) = &self.sign_in_method else {
            return ended("open the link that `animus console` printed, or run it again for a new one");
        };
        let path = parts.uri.path();
        if !parts.method.is_safe() || path.ends_with("/changes") || path.ends_with("/callback") {
            return ended("your sign-in has ended, so nothing was changed");
        }
        let secret = random()?;
        let [state, verifier, nonce] = flow_values(secret.expose());
        let url = provider.flow().await?.begin(
            &self.callback_url(),
            state.expose(),
            &verifier,
            Some(nonce.expose()),
        )?;
        let back = Some(path).filter(|path| is_own_page(path)).unwrap_or(HOME);
        let cookie = self.set_cookie(Cookie::SignIn, &format!("{}:{back}", secret.expose()));
        Ok(Failure::SentOn(Box::new(([cookie], Redirect::to(url.as_str())).into_response())))
    }

    fn callback_url(&self) -> String {
        format!("{}/console/callback", self.origin)
    }
}

fn flow_values(secret: &str) -> [Secret; 3] {
    ["state", "verifier", "nonce"].map(|purpose| derived(purpose, &[secret]))
}

fn is_own_page(path: &str) -> bool {
    path.starts_with(HOME)
        && path.len() < 512
        && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_".contains(&byte))
}

/// The code that an issuer sent the person back with, if the flow is the one that they began.
pub fn code_of(query: &Fields, state: &Secret) -> Result<Secret> {
    if query.secret("state").as_ref() != Some(state) {
        return Err(not_begun_here());
    }
    let refused = || {
        Error::conflict(format!(
            "the provider answered `{}`",
            clip(query.get("error").unwrap_or("no code"), 64)
        ))
    };
    query.secret("code").ok_or_else(refused)
}

pub fn not_begun_here() -> Error {
    Error::forbidden(
        "this was begun by someone else, in another browser or too long ago, so nothing was stored",
    )
}

pub async fn callback(
    State(console): State<Arc<Console>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let cookie = console.cookie(&headers, Cookie::SignIn).ok_or_else(not_begun_here)?;
    let (SignInMethod::Provider(provider), Some((secret, back))) =
        (&console.sign_in_method, cookie.expose().split_once(':'))
    else {
        return Err(not_begun_here().into());
    };
    let [state, verifier, nonce] = flow_values(secret);
    let code = code_of(&Fields::parse(query.unwrap_or_default().as_bytes()), &state)?;
    let id_token = provider.flow().await?.finish(&console.callback_url(), &code, &verifier).await?.id;
    let id_token = id_token.ok_or_else(|| Error::unavailable("the identity provider gave no ID token"))?;
    let TokenSource { issuer, client_id, .. } = &provider.source;
    let caller =
        Arc::new(provider.verifier.signed_in(id_token.expose(), issuer, client_id, nonce.expose()).await?);
    console.call(&caller, "animus.console", json!({})).await?;

    let (session, lifetime) = (random()?, provider.lifetime);
    let cookies =
        [console.set_cookie(Cookie::Session, session.expose()), console.set_cookie(Cookie::SignIn, "")];
    let stored = StoredCaller::of(&caller);
    let keep =
        move |store: &Store| store.change(Lock::Sessions, |store| store.sign_in(&session, &stored, lifetime));
    console.in_store(&caller, keep).await?;
    Ok((AppendHeaders(cookies), Redirect::to(if is_own_page(back) { back } else { HOME })).into_response())
}

pub async fn sign_out(visit: Visit, body: Bytes) -> Result<Response, Failure> {
    visit.form(&body)?;
    let Visit { console, caller, session, .. } = visit;
    let again = match &console.sign_in_method {
        SignInMethod::Link(link) => link.session.lock().take().and(None),
        SignInMethod::Provider(_) => {
            let forget = move |store: &Store| store.change(Lock::Rows, |store| store.sign_out(&session));
            console.in_store(&caller, forget).await?;
            Some((HOME.to_owned(), "Sign in again"))
        }
    };
    let page = render(&Message::new("Signed out", "You are signed out of the console.", again))?;
    Ok(([console.set_cookie(Cookie::Session, "")], page).into_response())
}
