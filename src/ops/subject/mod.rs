//! The subject operations.

mod backend;
mod batch;
mod external;
mod read;
mod source;
mod write;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub use read::List;

use crate::base::error::Result;
use crate::base::json::Object;
use crate::gate::{Lookup, ReadOnlyCall, Registry, RunningCall};
use crate::model::records::subject::{Kind, Subject, SubjectId};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<read::List>()?;
    registry.add::<read::Get>()?;
    registry.add::<read::Next>()?;
    registry.add::<write::Create>()?;
    registry.add::<write::Update>()?;
    registry.add::<write::SetStatus>()?;
    registry.add::<write::Delete>()?;
    registry.add::<batch::BatchCreate>()?;
    registry.add::<batch::BatchUpdate>()
}

#[derive(Serialize, JsonSchema)]
pub struct SubjectResult<T> {
    kind: Kind,
    verb: &'static str,
    /// The backend method: `<kind>/v2/<verb>` for an actor, `<kind>/<verb>` for the operator.
    method: String,
    pub result: T,
}

impl<T> SubjectResult<T> {
    fn new(cx: &ReadOnlyCall, kind: Kind, verb: &'static str, result: T) -> Self {
        Self { method: source::method(cx.caller(), &kind, verb), kind, verb, result }
    }
}

/// For the `fetch` of another operation, which names a subject by its full id.
pub fn fetch_named(cx: &mut RunningCall, id: Option<&SubjectId>) -> Result<Option<Subject>> {
    id.map_or(Ok(None), |id| source::fetch(cx, &id.kind()?, id))
}

/// For a handler that names a subject by its full id. It must be visible to the caller.
pub fn fetch_visible(cx: &mut RunningCall, id: &SubjectId) -> Result<Subject> {
    let found = source::load(cx, &id.kind()?, id)?;
    cx.require_visible(Lookup::named("subject", id, found))
}

/// The same for a `locate`, after [`fetch_named`].
pub fn visible(cx: &mut ReadOnlyCall, id: &SubjectId) -> Result<Subject> {
    let lookup = lookup(cx, &id.kind()?, id)?;
    cx.require_visible(lookup)
}

fn lookup(cx: &ReadOnlyCall, kind: &Kind, id: &SubjectId) -> Result<Lookup<Subject>> {
    Ok(Lookup::named("subject", id, source::find(cx, kind, id)?))
}

/// A full id says its kind, so `kind` may be left out.
fn infer_kind(arguments: &mut Object) -> Result<()> {
    if let Some((kind, _)) = arguments.get("id").and_then(Value::as_str).and_then(|id| id.split_once(':')) {
        let kind = Value::from(kind);
        arguments.entry("kind").or_insert(kind);
    }
    Ok(())
}
