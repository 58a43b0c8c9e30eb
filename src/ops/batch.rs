//! Runs a batch item by item, and reports on each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::closed_set;
use crate::gate::{Stop, WritingCall};

closed_set! {
    #[derive(Default)]
    pub OnError {
        #[default]
        Stop = "stop",
        Continue = "continue",
    }
}

closed_set! {
    pub ItemStatus { Success = "success", Failed = "failed", Skipped = "skipped" }
}

/// From 1 to 100 items.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<T>")]
#[schemars(inline, description = "", extend("minItems" = 1, "maxItems" = limits::BATCH.max))]
pub struct Items<T>(pub Vec<T>);

impl<T> TryFrom<Vec<T>> for Items<T> {
    type Error = Error;

    fn try_from(items: Vec<T>) -> Result<Self> {
        limits::BATCH.check("the batch", items.len())?;
        if items.is_empty() {
            return Err(Error::invalid("a batch needs at least one item"));
        }
        Ok(Self(items))
    }
}

impl<T> Items<T> {
    pub fn try_map(self, mut change: impl FnMut(T) -> Result<T>) -> Result<Self> {
        let changed = self
            .0
            .into_iter()
            .enumerate()
            .map(|(index, item)| change(item).map_err(|error| error.within(format!("item {index}"))));
        changed.collect::<Result<_>>().map(Self)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Report<T> {
    schema: &'static str,
    tool: String,
    on_error: OnError,
    summary: Summary,
    pub results: Vec<Item<T>>,
}

#[derive(Serialize, JsonSchema)]
struct Summary {
    requested: usize,
    executed: usize,
    succeeded: usize,
    failed: usize,
    skipped: usize,
    /// Whether every item succeeded.
    completed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Item<T> {
    index: usize,
    status: ItemStatus,
    target_id: Option<String>,
    pub result: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

/// `work` must decide before it writes: a failed item is reported, not rolled back.
/// `target` names what an item is about, from its input and its result if it has one.
pub fn run<I: Clone, T>(
    cx: &mut WritingCall,
    items: Items<I>,
    on_error: OnError,
    target: impl Fn(&I, Option<&T>) -> Option<String>,
    mut work: impl FnMut(&mut WritingCall, I) -> Result<T, Stop>,
) -> Result<Report<T>, Stop> {
    let mut results = Vec::with_capacity(items.0.len());
    let mut stopped = false;
    for (index, item) in items.0.into_iter().enumerate() {
        let (status, result, error) = match (!stopped).then(|| cx.run_batch_item(|cx| work(cx, item.clone())))
        {
            None => (ItemStatus::Skipped, None, None),
            Some(Ok(result)) => (ItemStatus::Success, Some(result), None),
            Some(Err(Stop::Failed(error) | Stop::Denied(error))) if !error.is_fatal() => {
                (ItemStatus::Failed, None, Some(error))
            }
            // An approval is for the whole call, so the batch stops here and is rolled back.
            Some(Err(stop)) => return Err(stop),
        };
        stopped |= error.is_some() && on_error == OnError::Stop;
        results.push(Item { index, status, target_id: target(&item, result.as_ref()), result, error });
    }
    let count = |status| results.iter().filter(|item| item.status == status).count();
    let (succeeded, failed, skipped) =
        (count(ItemStatus::Success), count(ItemStatus::Failed), count(ItemStatus::Skipped));
    Ok(Report {
        schema: if cx.presentation().is_mcp() {
            "animus.mcp.batch.result.v1"
        } else {
            "animus.cli.batch.result.v1"
        },
        tool: cx.presentation().spell(cx.tool()),
        on_error,
        summary: Summary {
            requested: results.len(),
            executed: succeeded + failed,
            succeeded,
            failed,
            skipped,
            completed: failed == 0,
        },
        results,
    })
}

impl<T> Report<T> {
    /// The first failure, under its own code.
    pub fn reported_failure(&self) -> Option<Error> {
        let (index, first) = self.results.iter().find_map(|item| Some((item.index, item.error.as_ref()?)))?;
        let Summary { failed, requested, .. } = self.summary;
        let told = |why: &str| format!("{failed} of {requested} items failed; item {index}: {why}");
        Some(Error::new(first.code(), told(first.message())).because(told(first.cause())))
    }
}

pub const COLUMNS: &[&str] = &["index", "status", "target_id", "error"];
