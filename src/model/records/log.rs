//! The project's own log, written by runners and the daemon.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::base::newtypes::closed_set;

closed_set! {
    pub LogLevel { Info = "info", Warn = "warn", Error = "error" }
}

closed_set! {
    pub LogSource { Runner = "runner", Daemon = "daemon" }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LogRecord {
    pub time: Time,
    pub level: LogLevel,
    pub source: LogSource,
    pub message: String,
}
