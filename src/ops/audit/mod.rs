//! Reading, checking and pruning the audit trail.

pub mod activity;
mod follow;
mod list;
mod prune;
mod verify;

use serde::Serialize;

use crate::base::error::Result;
use crate::base::json;
use crate::gate::{RecordSink, Registry};

/// The most records that are read from one snapshot of the store, and held at once.
const PAGE: u32 = 500;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<list::List>()?;
    registry.add::<activity::Mine>()?;
    registry.add::<activity::OfTenant>()?;
    registry.add::<follow::Follow>()?;
    registry.add::<verify::Verify>()?;
    registry.add::<verify::Head>()?;
    registry.add::<prune::Prune>()
}

/// Sends the records on, and leaves the list empty.
fn send<T: Serialize>(sink: &dyn RecordSink, records: &mut Vec<T>) -> Result<()> {
    let lines = records.drain(..).map(|record| json::text(&record)).collect::<Result<Vec<_>>>()?;
    if lines.is_empty() { Ok(()) } else { sink.send(&lines) }
}
