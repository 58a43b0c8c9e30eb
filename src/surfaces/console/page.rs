//! What every page has, and how users' text gets onto one.

use std::fmt::Display;

use askama::Template;
use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use serde_json::Value;

use crate::base::error::{Error, ErrorCode};
use crate::base::newtypes::clip;
use crate::base::visible;
use crate::model::records::Time;
use crate::surfaces::http::{Refusal, status_of};

/// Past either, a value starts folded.
const FOLD_BYTES: usize = 600;
const FOLD_LINES: usize = 12;

pub const TABS: [(&str, &str); 7] = [
    ("/console", "Inbox"),
    ("/console/approvals", "Standing approvals"),
    ("/console/destinations", "Destinations"),
    ("/console/connections", "Connections"),
    ("/console/activity", "Activity"),
    ("/console/conversation", "Conversation"),
    ("/console/rules", "Rules"),
];

#[derive(Clone, Default)]
pub struct Frame {
    pub title: &'static str,
    /// The path of its tab.
    pub tab: &'static str,
    /// None if nobody is signed in.
    pub who: Option<String>,
    /// What its forms must send back.
    pub csrf: String,
    /// Whether this person may see their tenant's rules.
    pub has_rules: bool,
    /// What was wrong with the form that was sent, and what it held.
    pub mistake: Option<(String, Vec<(String, String)>)>,
}

impl Frame {
    pub fn typed(&self, name: &str) -> &str {
        let mut fields = self.mistake.iter().flat_map(|(_, fields)| fields);
        fields.find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub fn was_chosen(&self, name: impl Display, value: impl Display) -> bool {
        self.mistake.iter().any(|(_, fields)| fields.contains(&(name.to_string(), value.to_string())))
    }
}

/// An error's message as a sentence, without the name of an argument before it.
pub fn sentence(error: &Error) -> String {
    let is_argument = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let message = error
        .message()
        .split_once(": ")
        .filter(|(name, _)| is_argument(name))
        .map_or(error.message(), |(_, rest)| rest);
    let (mut letters, is_a_name) =
        (message.chars(), message.split(' ').next().is_some_and(|word| word.contains('.')));
    let first = letters.next().map(|first| if is_a_name { first } else { first.to_ascii_uppercase() });
    first.into_iter().chain(letters).collect()
}

/// One argument, whole.
pub struct Field {
    pub name: String,
    pub text: String,
    /// What shows while it is folded.
    pub preview: Option<String>,
}

/// Why there is no page. A visitor who is not signed in may instead be sent to do that.
pub enum Failure {
    Shown(StatusCode, Error),
    SentOn(Box<Response>),
}

#[derive(Clone, Template)]
#[template(path = "message.html")]
pub struct Message {
    pub frame: Frame,
    pub text: String,
    /// Where to go on to, and the words for that.
    pub link: Option<(String, &'static str)>,
}

/// Templates escape markup, and this writes out what is invisible.
pub fn shown(text: impl Display) -> String {
    visible::escaped(&text.to_string())
}

/// The script puts the reader's own time in its place.
pub fn moment(time: &Time) -> String {
    let whole = time.to_string();
    format!(r#"<time datetime="{whole}">{} UTC</time>"#, clip(&whole, 16).replace('T', " "))
}

pub fn fields(arguments: &Value) -> Vec<Field> {
    let field = |name: &str, value: &Value| {
        let text = value.as_str().map_or_else(|| visible::escaped_json(&format!("{value:#}")), shown);
        let is_long = text.len() > FOLD_BYTES || text.lines().count() > FOLD_LINES;
        let preview =
            is_long.then(|| clip(text.trim_start(), 120).split_whitespace().collect::<Vec<_>>().join(" "));
        Field { name: shown(name), text, preview }
    };
    match arguments {
        Value::Object(members) => members.iter().map(|(name, value)| field(name, value)).collect(),
        Value::Null => Vec::new(),
        other => vec![field("input", other)],
    }
}

pub fn render(page: &impl Template) -> Result<Response, Failure> {
    Ok(Html(page.render().map_err(Error::internal)?).into_response())
}

impl Message {
    pub fn new(title: &'static str, text: impl Display, link: Option<(String, &'static str)>) -> Self {
        Self { frame: Frame { title, ..Frame::default() }, text: shown(text), link }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Shown(status_of(error.code()), error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (status, error) = refusal.describe();
        Self::Shown(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, error) = match self {
            Self::SentOn(response) => return *response,
            Self::Shown(status, error) => (status, error),
        };
        let title = match error.code() {
            ErrorCode::NotFound => "Not found",
            ErrorCode::Forbidden => "Not allowed",
            ErrorCode::InvalidInput | ErrorCode::Conflict => "Nothing was changed",
            ErrorCode::Unavailable | ErrorCode::Internal => "Something went wrong",
        };
        let page = Message::new(title, sentence(&error), Some((TABS[0].0.to_owned(), "Go to the inbox")));
        // With the page itself, so that it can be given the frame of whoever is signed in.
        (status, Extension(page.clone()), Html(page.render().unwrap_or_default())).into_response()
    }
}
