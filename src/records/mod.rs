//! The records that the gateway keeps, as plain typed data.

pub mod audit;
pub mod dispatch;
pub mod grant;
pub mod interaction;
pub mod log;
pub mod plan;
pub mod question;
pub mod run;
pub mod subject;
mod text;
mod time;
pub mod workflow;

pub use text::{Body, Data, Title};
pub use time::{Moment, Time};

/// A new id that sorts by time and cannot be guessed.
fn new_id(prefix: &str) -> String {
    format!("{prefix}-{}", uuid::Uuid::now_v7().simple())
}
