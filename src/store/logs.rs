//! The project's log, of which the newest records are kept.

use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;
use crate::model::records::Time;
use crate::model::records::log::{LogLevel, LogRecord, LogSource};

const MOST_RECORDS: i64 = 10_000;

impl ReadTx {
    /// The last `limit` records that are wanted, oldest first.
    pub fn log_tail(
        &self,
        since: Option<Time>,
        limit: usize,
        wanted: impl Fn(&LogRecord) -> bool,
    ) -> Result<Vec<LogRecord>> {
        let mut records = self.records(
            "SELECT record FROM logs WHERE time >= ?1 ORDER BY rowid",
            params![since.map_or(i64::MIN, Time::millis)],
        )?;
        records.retain(wanted);
        Ok(records.split_off(records.len().saturating_sub(limit)))
    }
}

impl WriteTx {
    pub fn log(&self, level: LogLevel, source: LogSource, message: impl ToString) -> Result<()> {
        let record = LogRecord { time: Time::now(), level, source, message: message.to_string() };
        self.execute(
            "INSERT INTO logs (time, record) VALUES (?1, ?2)",
            params![record.time, json::text(&record)?],
        )?;
        self.execute(
            "DELETE FROM logs WHERE rowid <= (SELECT max(rowid) FROM logs) - ?1",
            params![MOST_RECORDS],
        )
    }
}
