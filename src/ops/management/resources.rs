//! MCP resources. Each is another operation's result, and is decided as that operation too.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::daemon::Observe;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::{Authorized, Nothing, Operation, Registry, RunningCall, Stop, Whole, perform};
use crate::model::catalog::further::{Further, On, When};
use crate::model::catalog::{Declaration, Gap};
use crate::ops::subject;
use serde_json::json;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<List>()?;
    registry.add::<Read>()
}

const MIME_TYPE: &str = "application/json";

const TASKS: &str = "animus://project/tasks";
const REQUIREMENTS: &str = "animus://project/requirements";
const DAEMON_EVENTS: &str = "animus://project/daemon-events";

const LISTS_SUBJECTS: Further = Further::new(subject::List::DECLARATION.name, On::Other("the project"));

/// A resource's URI, its description, and how to read it.
type Source = (&'static str, &'static str, fn(&mut RunningCall) -> Result<String, Stop>);

const SOURCES: [Source; 3] = [
    (TASKS, "The operator's tasks", |cx| subjects(cx, "task")),
    (REQUIREMENTS, "The operator's requirements", |cx| subjects(cx, "requirement")),
    (DAEMON_EVENTS, "The daemon's latest events", |cx| {
        Ok(json::text(&json!({"events": perform::<Observe>(cx, json::typed(json!({}))?)?.events}))?)
    }),
];

fn subjects(cx: &mut RunningCall, kind: &str) -> Result<String, Stop> {
    Ok(json::text(&perform::<subject::List>(cx, json::typed(json!({"kind": kind, "limit": 0}))?)?.result)?)
}

#[derive(Serialize, JsonSchema)]
pub struct Listing {
    resources: Vec<Entry>,
}

#[derive(Serialize, JsonSchema)]
pub struct Entry {
    uri: &'static str,
    name: &'static str,
    #[serde(rename = "mimeType")]
    mime_type: &'static str,
}

pub struct List;

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.resources.list", "List the MCP resources.").gap(Gap::Resources).not_a_tool();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Listing;
    type Target = Whole;

    fn run(_: &mut RunningCall, _: Authorized<Self>) -> Result<Listing> {
        Ok(Listing {
            resources: SOURCES.map(|(uri, name, _)| Entry { uri, name, mime_type: MIME_TYPE }).into(),
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadInput {
    /// The resource's URI.
    uri: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Contents {
    contents: Vec<Content>,
}

#[derive(Serialize, JsonSchema)]
pub struct Content {
    uri: String,
    #[serde(rename = "mimeType")]
    mime_type: &'static str,
    text: String,
}

pub struct Read;

impl Operation for Read {
    const DECLARATION: Declaration = Declaration::new("animus.resources.read", "Read an MCP resource.")
        .further(&[
            LISTS_SUBJECTS.when(When::Is("uri", TASKS)).fixed(&[("kind", "task")]),
            LISTS_SUBJECTS.when(When::Is("uri", REQUIREMENTS)).fixed(&[("kind", "requirement")]),
            Further::new(Observe::DECLARATION.name, On::Other("the project"))
                .when(When::Is("uri", DAEMON_EVENTS)),
        ])
        .gap(Gap::Resources)
        .not_a_tool()
        .positional(&["uri"]);
    type Context = RunningCall;
    type Input = ReadInput;
    type Output = Contents;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Contents, Stop> {
        let input = call.into_input();
        let (.., read) = SOURCES
            .iter()
            .find(|(uri, ..)| *uri == input.uri)
            .ok_or_else(|| Error::not_found("resource", &input.uri))?;
        Ok(Contents { contents: vec![Content { text: read(cx)?, uri: input.uri, mime_type: MIME_TYPE }] })
    }

    fn text(read: &Contents) -> Option<String> {
        read.contents.first().map(|content| content.text.clone())
    }
}
