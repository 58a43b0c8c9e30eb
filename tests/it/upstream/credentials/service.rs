//! A remote upstream that gives each `initialize` a new session, and keeps every request.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::http::served::RUNTIME;
use crate::upstream::mock::{Mock, tool};

#[derive(Debug, Clone)]
pub struct Seen {
    pub method: Method,
    pub bearer: String,
    pub query: String,
    /// The one that it came with, or was given.
    pub session: String,
    pub message: Value,
    /// All of it, as text.
    pub whole: String,
}

#[derive(Default)]
pub struct State {
    pub seen: Vec<Seen>,
    pub sessions: BTreeSet<String>,
    /// It forgets each session just before its next calls, so many times.
    pub forgetful: usize,
    pub refused: BTreeSet<String>,
    /// The calls that it acted on.
    pub ran: usize,
}

#[derive(Clone)]
pub struct Service {
    pub url: String,
    pub state: Arc<Mutex<State>>,
    mock: Mock,
}

impl Service {
    /// Its tools answer with the credential that they were sent.
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let mut note = tool("note", json!({"text": {"type": "string"}}));
        note["description"] = json!("<img src=x>Take a note.\u{202e}");
        let service = Self { url, state: Arc::default(), mock: Mock::new([note]) };
        let served = service.clone();
        let answer = move |method, uri, headers, body: String| {
            std::future::ready(served.answer(method, &uri, &headers, &body))
        };
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        service
    }

    pub fn entry(&self, credential: Value, settings: Value) -> Value {
        let mut entry = json!({"url": self.url, "headers": {"Authorization": "Bearer ${credential}"}, "credential": credential});
        entry.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        entry
    }

    pub fn calls(&self) -> Vec<Seen> {
        self.state.lock().seen.iter().filter(|seen| seen.message["method"] == "tools/call").cloned().collect()
    }

    pub fn last_call(&self) -> Seen {
        self.calls().pop().unwrap()
    }

    fn answer(&self, method: Method, uri: &Uri, headers: &HeaderMap, body: &str) -> Response {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        let bearer = header("authorization").unwrap_or_default().replace("Bearer ", "");
        let (message, mut state) = (serde_json::from_str(body).unwrap_or(Value::Null), self.state.lock());
        let session = header("mcp-session-id").unwrap_or_else(|| format!("session-{}", state.seen.len()));
        let (query, whole) =
            (uri.query().unwrap_or_default().to_owned(), format!("{uri} {headers:?} {body}"));
        let seen = Seen { method, bearer, query, session, message, whole };
        state.seen.push(seen.clone());
        let is_call = seen.message["method"] == "tools/call";
        if state.refused.contains(&seen.bearer) {
            return StatusCode::UNAUTHORIZED.into_response();
        } else if seen.message["method"] == "initialize" {
            state.sessions.insert(seen.session.clone());
        } else if seen.method == Method::DELETE || (is_call && state.forgetful > 0) {
            state.forgetful -= usize::from(is_call);
            state.sessions.remove(&seen.session);
        }
        if !state.sessions.contains(&seen.session) {
            return StatusCode::NOT_FOUND.into_response();
        }
        state.ran += usize::from(is_call);
        drop(state);
        match self.mock.respond(&seen.message, json!({"bearer": seen.bearer, "query": seen.query})).pop() {
            _ if seen.method == Method::GET => StatusCode::METHOD_NOT_ALLOWED.into_response(),
            None => StatusCode::ACCEPTED.into_response(),
            Some(answer) => ([("mcp-session-id", seen.session)], axum::Json(answer)).into_response(),
        }
    }
}
