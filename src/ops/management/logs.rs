//! The tail of the runners' and the daemon's log.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::gate::{Authorized, Operation, RunningCall, Whole};
use crate::model::catalog::{Declaration, Gap};
use crate::model::records::Moment;
use crate::model::records::log::{LogLevel, LogRecord};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TailInput {
    /// Only records of this level or a graver one.
    level: Option<LogLevel>,
    /// Only records from this time on: a timestamp, a date, or an age such as `1h`.
    since: Option<Moment>,
    /// How many of the latest records to show.
    #[serde(default = "default_limit")]
    limit: u32,
}

pub fn default_limit() -> u32 {
    100
}

#[derive(Serialize, JsonSchema)]
pub struct Records {
    records: Vec<LogRecord>,
}

pub struct Tail;

impl Operation for Tail {
    const DECLARATION: Declaration =
        Declaration::new("animus.logs.tail", "Show the latest log records of the runners and the daemon.")
            .gap(Gap::Logs);
    type Context = RunningCall;
    type Input = TailInput;
    type Output = Records;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Records> {
        let input = call.into_input();
        let since = input.since.as_ref().map(Moment::past).transpose()?;
        Ok(Records {
            records: cx
                .store()?
                .log_tail(since, input.limit as usize, |record| Some(record.level) >= input.level)?,
        })
    }
}
