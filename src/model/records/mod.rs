//! The records that the gateway keeps, as plain typed data.

pub mod access;
pub mod audit;
pub mod chain;
pub mod conversation;
mod coverage;
pub mod credential;
pub mod destination;
pub mod dispatch;
pub mod grant;
pub mod holder;
mod ids;
pub mod interaction;
pub mod log;
pub mod plan;
pub mod rule_set;
pub mod run;
pub mod sandbox;
pub mod shell;
pub mod subject;
mod text;
mod time;
pub mod usage;
pub mod workflow;

pub use ids::{ActionName, PhaseId, RunId};
pub use text::{Body, Data, Title};
pub use time::{Moment, Period, Time};
