//! One request of a person who is signed in, and the calls that it makes.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Console;
use super::guard::{Cookie, derived, frame_of};
use super::page::sentence;
use super::page::{Failure, Frame, TABS, shown};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::gate::{Call, Presentation};
use crate::model::identity::Caller;
use crate::model::records::Title;
use crate::model::records::audit::AuditKind;
use crate::store::Store;
use crate::surfaces::http::{Activity, Busy};

pub struct Visit {
    pub console: Arc<Console>,
    pub caller: Arc<Caller>,
    pub session: Secret,
    pub query: Fields,
    /// As their sign-in gave it.
    pub name: Option<Title>,
    mistake: Option<(String, Vec<(String, String)>)>,
    _busy: Option<Busy>,
}

/// A form, or a URL's query.
pub struct Fields(Vec<(String, String)>);

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Failure> {
        let session = console.cookie(&parts.headers, Cookie::Session);
        let caller = match &session {
            Some(session) => console.signed_in(session).await?,
            None => None,
        };
        let Some((session, (caller, name))) = session.zip(caller) else {
            return Err(console.ask_to_sign_in(parts).await?);
        };
        let connection = parts.extensions.get::<Activity>();
        connection.inspect(|connection| connection.note_token());
        let query = Fields::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self {
            console: Arc::clone(console),
            caller,
            session,
            query,
            name,
            mistake: None,
            _busy: connection.map(Activity::busy),
        })
    }
}

impl Visit {
    pub async fn call<T: DeserializeOwned>(&self, tool: &str, arguments: Value) -> Result<T, Failure> {
        let limited = self.console.limits.as_ref().zip(self.caller.account());
        let _place = limited.map(|(limits, account)| limits.calls.take(account, 1)).transpose()?;
        Ok(json::typed(self.console.call(&self.caller, tool, arguments).await?)?)
    }

    /// A form that one of this session's own pages made.
    pub fn form(&self, body: &Bytes) -> Result<Fields> {
        let form = Fields::parse(body);
        if form.secret("csrf") != Some(self.csrf()) {
            return Err(Error::forbidden(
                "the form is from another sign-in, so nothing was changed; load its page again",
            ));
        }
        Ok(form)
    }

    /// `tab` is a position in [`TABS`].
    pub fn frame(&self, tab: usize) -> Frame {
        let (tab, title) = TABS[tab];
        Frame {
            title,
            tab,
            mistake: self.mistake.clone(),
            has_rules: self.console.gate.rules().is_ok_and(|rules| {
                let listing = rules.catalog.find("animus.rule.list");
                listing.is_some_and(|it| matches!(rules.certain_denial(&self.caller, it), Ok(None)))
            }),
            ..frame_of(&self.caller, self.name.as_ref(), &self.session)
        }
    }

    /// Keeps a failure that the person can correct, to be shown in the form with what they typed.
    pub fn with_mistake(self, form: Fields, failure: Failure) -> Result<Self, Failure> {
        match failure {
            Failure::Shown(StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::CONFLICT, error) => {
                Ok(Self { mistake: Some((shown(sentence(&error)), form.0)), ..self })
            }
            other => Err(other),
        }
    }

    fn csrf(&self) -> Secret {
        derived("form", &[self.session.expose()])
    }
}

impl Console {
    /// For the console's own rows, which no operation reads or writes.
    pub(super) async fn in_store<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.gate.store().clone();
        self.gate.on_handler_thread(caller, move || work(&store)).await?
    }

    pub(super) async fn call(&self, caller: &Arc<Caller>, tool: &str, arguments: Value) -> Result<Value> {
        let call =
            Call { presentation: Presentation::Api, ..Call::new(AuditKind::Console, tool, Ok(arguments)) };
        self.gate.submit(Arc::clone(caller), call).await?.into_data()
    }
}

impl Fields {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(bytes).into_owned().collect())
    }

    /// A blank field is one that was left out.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(own, value)| own == name && !value.trim().is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn secret(&self, name: &str) -> Option<Secret> {
        self.get(name).map(|text| text.to_owned().into())
    }
}
