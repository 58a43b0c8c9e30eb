//! Signing in and out: at the site's identity provider, or by the link that the command printed.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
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
use crate::model::config::claims::IdentityClaims;
use crate::model::config::credential::TokenSource;
use crate::model::config::people::ConsoleConfig;
use crate::model::identity::{Caller, StoredCaller};
use crate::model::records::Title;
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
    identity: Option<IdentityClaims>,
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
            identity: config.identity.clone(),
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
    pub(super) async fn signed_in(&self, session: &Secret) -> Result<Option<(Arc<Caller>, Option<Title>)>> {
        if let SignInMethod::Link(link) = &self.sign_in_method {
            return Ok(
                (link.session.lock().as_ref() == Some(session)).then(|| (Arc::clone(&link.caller), None))
            );
        }
        let session = session.clone();
        let stored =
            self.in_store(&Caller::operator(), move |store| store.read()?.signed_in(&session)).await?;
        stored.map(|(stored, name)| Ok((Arc::new(stored.caller()?), name))).transpose()
    }

    /// Nothing is stored for a visitor who has not signed in: the flow's one secret is in a cookie.
    pub(super) async fn ask_to_sign_in(&self, parts: &Parts) -> Result<Failure> {
        let ended = |why: &str| Ok(Failure::Shown(StatusCode::UNAUTHORIZED, Error::forbidden(why)));
        let SignInMethod::Provider(provider) = &self.sign_in_method else {
            return ended("open the link that `animus console` printed, or run it again for a new one");
        };
        let path = parts.uri.path();
        if path.ends_with("/changes") || path.ends_with("/callback") {
            return ended("your sign-in has ended, so nothing was changed");
        }
        let asked = parts.uri.path_and_query().map(|it| it.as_str());
        let back = asked.filter(|page| is_own_page(page) && !path.ends_with("/sign-out")).unwrap_or(HOME);
        if !parts.method.is_safe() {
            let link = Some((back.to_owned(), "Sign in and go back"));
            let page = Message::new("Signed out", "Your sign-in has ended, so nothing was changed.", link);
            return Ok(Failure::SentOn(Box::new((StatusCode::UNAUTHORIZED, render(&page)).into_response())));
        }
        // Each tab has a flow of its own, and they share the one cookie.
        let secret = self.cookie(&parts.headers, Cookie::SignIn).map_or_else(random, Ok)?;
        let flow = format!("{}.{}", &random()?.expose()[..16], BASE64_URL_SAFE_NO_PAD.encode(back));
        let [state, verifier, nonce] = flow_values(&secret, &flow);
        let url = provider.flow().await?.begin(
            &self.callback_url(),
            state.expose(),
            &verifier,
            Some(nonce.expose()),
        );
        let cookie = self.set_cookie(Cookie::SignIn, secret.expose());
        Ok(Failure::SentOn(Box::new(([cookie], Redirect::to(url.as_str())).into_response())))
    }

    fn callback_url(&self) -> String {
        format!("{}/console/callback", self.origin)
    }
}

/// The state starts with `flow`, so that the issuer brings it back.
fn flow_values(secret: &Secret, flow: &str) -> [Secret; 3] {
    let [proof, verifier, nonce] =
        ["state", "verifier", "nonce"].map(|purpose| derived(purpose, &[secret.expose(), flow]));
    [format!("{flow}.{}", proof.expose()).into(), verifier, nonce]
}

fn is_own_page(page: &str) -> bool {
    page.starts_with(HOME)
        && page.len() < 512
        && page.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_?&=%+.".contains(&byte))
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
    let query = Fields::parse(query.unwrap_or_default().as_bytes());
    let flow = query.get("state").and_then(|state| state.rsplit_once('.'));
    let (SignInMethod::Provider(provider), Some((flow, _))) = (&console.sign_in_method, flow) else {
        return Err(not_begun_here().into());
    };
    let [state, verifier, nonce] = flow_values(&cookie, flow);
    let code = code_of(&query, &state)?;
    let back = flow
        .split_once('.')
        .and_then(|(_, page)| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(page).ok()?).ok());
    let id_token = provider.flow().await?.finish(&console.callback_url(), &code, &verifier).await?.id;
    let id_token = id_token.ok_or_else(|| Error::unavailable("the identity provider gave no ID token"))?;
    let TokenSource { issuer, client_id, .. } = &provider.source;
    let (caller, name) = provider
        .verifier
        .signed_in(id_token.expose(), issuer, client_id, nonce.expose(), provider.identity.as_ref())
        .await?;
    let caller = Arc::new(caller);
    console.call(&caller, "animus.console", json!({})).await?;

    let (session, lifetime) = (random()?, provider.lifetime);
    let cookie = console.set_cookie(Cookie::Session, session.expose());
    let stored = StoredCaller::of(&caller);
    let keep = move |store: &Store| {
        store.change(Lock::Sessions, |store| store.sign_in(&session, &stored, name.as_ref(), lifetime))
    };
    console.in_store(&caller, keep).await?;
    Ok(([cookie], Redirect::to(back.as_deref().filter(|page| is_own_page(page)).unwrap_or(HOME)))
        .into_response())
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
