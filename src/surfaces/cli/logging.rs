//! The log, on stderr.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::base::error::{Error, Result};
use crate::base::newtypes::closed_set;
use crate::system::telemetry::CALL_LOG;

closed_set! { pub LogFormat { Text = "text", Json = "json" } }

pub fn start(format: LogFormat, level: LevelFilter) -> Result<()> {
    let stderr = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let (lines, of_calls) = match format {
        LogFormat::Text => (stderr.boxed(), level),
        LogFormat::Json => (stderr.json().flatten_event(true).boxed(), LevelFilter::INFO),
    };
    // Below warnings, libraries log what they send.
    let wanted = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target(env!("CARGO_CRATE_NAME"), level)
        .with_target(CALL_LOG, of_calls);
    tracing_subscriber::registry().with(lines).with(wanted).try_init().map_err(Error::internal)
}
