//! Batches of creates and updates. Each item is decided as its own action.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::write::{Create, CreateInput, Update, UpdateInput, Written};
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::gate::{Authorized, Operation, Scope, Stop, WritingCall, perform};
use crate::model::catalog::Declaration;
use crate::model::catalog::further::Further;
use crate::model::identity::Caller;
use crate::model::records::subject::Kind;
use crate::ops::batch::{self, Items, OnError, Report};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchInput<T> {
    /// The kind of every subject in the batch.
    #[serde(default)]
    kind: Kind,
    /// From 1 to 100 items.
    items: Items<T>,
    /// Whether a failed item stops the batch. Items before it stay done.
    #[serde(default)]
    on_error: OnError,
}

pub struct BatchCreate;

impl Operation for BatchCreate {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.batch-create", "Create up to 100 subjects of one kind.")
            .further(&[Further::each_item(Create::DECLARATION.name, "items")])
            .file("items")
            .columns(batch::COLUMNS);
    type Context = WritingCall;
    type Input = BatchInput<CreateInput>;
    type Output = Report<Written>;
    type Target = Scope;

    fn prepare(arguments: &mut Object) -> Result<()> {
        share_kind(arguments)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Self::Output, Stop> {
        let input = call.into_input();
        cx.idempotent::<Self, (), Error>(&input, |_| Ok(()))?;
        let created =
            |_: &CreateInput, written: Option<&Written>| Some(written?.result.as_ref()?.id.to_string());
        batch::run(cx, input.items, input.on_error, created, perform::<Create>)
    }

    fn reported_failure(report: &Self::Output) -> Option<Error> {
        report.reported_failure()
    }
}

pub struct BatchUpdate;

impl Operation for BatchUpdate {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.batch-update", "Change up to 100 of your subjects of one kind.")
            .further(&[Further::each_item(Update::DECLARATION.name, "items")])
            .destructive()
            .idempotent()
            .file("items")
            .columns(batch::COLUMNS);
    type Context = WritingCall;
    type Input = BatchInput<UpdateInput>;
    type Output = Report<Written>;
    type Target = Scope;

    fn prepare(arguments: &mut Object) -> Result<()> {
        share_kind(arguments)
    }

    fn normalize(input: Self::Input, caller: &Caller) -> Result<Self::Input> {
        Ok(BatchInput { items: input.items.try_map(|item| Update::normalize(item, caller))?, ..input })
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Self::Output, Stop> {
        let input = call.into_input();
        cx.idempotent::<Self, (), Error>(&input, |_| Ok(()))?;
        batch::run(cx, input.items, input.on_error, |item, _| Some(item.id.to_string()), perform::<Update>)
    }

    fn reported_failure(report: &Self::Output) -> Option<Error> {
        report.reported_failure()
    }
}

/// Gives each item the batch's kind, which makes it a whole input for the single operation.
fn share_kind(arguments: &mut Object) -> Result<()> {
    let kind_in = |object: &Object| {
        object.get("kind").cloned().map(json::typed::<Kind>).transpose().map_err(|error| error.within("kind"))
    };
    let kind = kind_in(arguments)?.unwrap_or_default();
    let items = arguments.get_mut("items").and_then(Value::as_array_mut);
    for (index, item) in items.into_iter().flatten().enumerate() {
        let item = item
            .as_object_mut()
            .ok_or_else(|| Error::invalid(format!("item {index} must be a JSON object")))?;
        item.retain(|_, value| !value.is_null());
        if kind_in(item)?.is_some_and(|own| own != kind) {
            return Err(Error::invalid(format!("item {index} is not of the batch's kind, `{kind}`")));
        }
        item.insert("kind".to_owned(), json::value(&kind)?);
    }
    Ok(())
}
