//! What keeps other sites out: the checks and headers of every request, cookies, and tokens tied to them.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, COOKIE, HOST, ORIGIN, REFERRER_POLICY, SET_COOKIE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Console;
use super::page::Failure;
use super::page::shown;
use super::page::{Frame, Message, render};
use crate::base::error::{Error, Result};
use crate::base::secret::Secret;
use crate::model::identity::Caller;
use crate::model::records::Title;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self'; \
                      frame-ancestors 'none'; base-uri 'none'";

#[derive(Clone, Copy)]
pub enum Cookie {
    Session,
    /// The secret of the sign-ins that are under way.
    SignIn,
    /// The secret of a connection that is under way.
    Connection,
}

pub async fn check(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match console.admit(&request) {
        Ok(()) => {
            let session = console.cookie(request.headers(), Cookie::Session);
            console.with_frame(session, next.run(request).await).await
        }
        Err(why) => Failure::from(Error::forbidden(why)).into_response(),
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// 64 hex digits.
pub fn random() -> Result<Secret> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    Ok(blake3::Hash::from_bytes(bytes).to_string().into())
}

/// A token that only whoever has these secrets can make, and that tells nothing of them.
pub fn derived(purpose: &str, secrets: &[&str]) -> Secret {
    blake3::Hasher::new_derive_key("animus-gate: a console token")
        .update([&[purpose], secrets].concat().join("\n").as_bytes())
        .finalize()
        .to_string()
        .into()
}

impl Console {
    /// A page that only says what went wrong keeps its navigation, and says who is signed in.
    async fn with_frame(&self, session: Option<Secret>, mut response: Response) -> Response {
        let Some((page, session)) = response.extensions_mut().remove::<Message>().zip(session) else {
            return response;
        };
        let Ok(Some((caller, name))) = self.signed_in(&session).await else { return response };
        let frame = Frame { title: page.frame.title, ..frame_of(&caller, name.as_ref(), &session) };
        (response.status(), render(&Message { frame, ..page })).into_response()
    }

    fn admit(&self, request: &Request) -> Result<(), String> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let own_host = self.origin.split_once("://").map(|(_, host)| host);
        if !own_host.zip(header(HOST)).is_some_and(|(own, host)| own.eq_ignore_ascii_case(host)) {
            return Err(format!("the console is at {}/console", self.origin));
        }
        if !request.method().is_safe() && header(ORIGIN) != Some(&self.origin) {
            return Err("the form came from another site, so nothing was changed".to_owned());
        }
        Ok(())
    }

    pub(super) fn cookie(&self, headers: &HeaderMap, cookie: Cookie) -> Option<Secret> {
        let start = format!("{}=", self.cookie_name(cookie));
        let mut pairs =
            headers.get_all(COOKIE).iter().flat_map(HeaderValue::to_str).flat_map(|line| line.split(';'));
        pairs.find_map(|pair| Some(pair.trim().strip_prefix(&start)?.to_owned().into()))
    }

    /// An empty value removes it. `Lax` lets a link from a message arrive signed in.
    pub(super) fn set_cookie(&self, cookie: Cookie, value: &str) -> (HeaderName, String) {
        let lifetime = match cookie {
            _ if value.is_empty() => "; Max-Age=0",
            Cookie::Session => "",
            Cookie::SignIn | Cookie::Connection => "; Max-Age=600",
        };
        let scope = if self.is_secure() { "Path=/; Secure" } else { "Path=/console" };
        (
            SET_COOKIE,
            format!("{}={value}; {scope}; HttpOnly; SameSite=Lax{lifetime}", self.cookie_name(cookie)),
        )
    }

    /// No other host can set a `__Host-` cookie. On loopback, all ports share their cookies.
    fn cookie_name(&self, cookie: Cookie) -> String {
        let name = match cookie {
            Cookie::Session => "session",
            Cookie::SignIn => "sign-in",
            Cookie::Connection => "connection",
        };
        if self.is_secure() {
            return format!("__Host-animus-{name}");
        }
        let port = self.origin.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
        format!("animus-{name}-{}", port.unwrap_or(80))
    }

    fn is_secure(&self) -> bool {
        self.origin.starts_with("https:")
    }
}

pub fn frame_of(caller: &Caller, name: Option<&Title>, session: &Secret) -> Frame {
    let who = caller.account().map_or("The operator".to_owned(), |account| {
        let name = name.map_or(account.user_id(), |name| name);
        shown(account.tenant_id().map_or_else(|| name.to_owned(), |tenant| format!("{name} · {tenant}")))
    });
    Frame {
        who: Some(who),
        csrf: derived("form", &[session.expose()]).expose().to_owned(),
        ..Frame::default()
    }
}
