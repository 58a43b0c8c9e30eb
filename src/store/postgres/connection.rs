//! One connection to PostgreSQL. Statements that need not wait for each other go out together.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{OptionFuture, try_join, try_join_all};
use tokio::runtime::Handle;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row as PostgresRow, SimpleQueryMessage, Statement};

use super::locks::AdvisoryLock;
use crate::base::error::{Error, Result};
use crate::store::values::{Param, Row};
use crate::system::turns::block_on;

/// Longer than the server waits for a lock. Past this, the server is taken to be out of reach.
const SILENCE: Duration = Duration::from_secs(15);
/// A migration rewrites whole tables.
const SILENCE_OF_MIGRATION: Duration = Duration::from_secs(60 * 60);
const MOST_STATEMENTS: usize = 128;
/// A cursor fetches more rows each time, until they come to about this much.
const FETCHED_BYTES: usize = 1 << 20;

/// Every query has an index to follow, so the planner is kept from whatever else might suit a table
/// that was still small when a statement was prepared. The keepalives let the server notice a host
/// that has died, and let go of its locks.
const SETTINGS: &str = "
    SET lock_timeout = '14s'; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';";
/// A process that is frozen loses its locks too.
const BEGIN_WRITE: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s';";

pub struct Connection {
    client: Client,
    runtime: Handle,
    /// The number of the schema that holds the tables.
    pub(super) schema: u32,
    statements: RefCell<HashMap<String, Statement>>,
    state: Cell<State>,
    cursors: Cell<u32>,
    silence: Cell<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Each statement is a transaction of its own.
    Idle,
    /// The snapshot begins with the first statement, if there is one.
    AboutToRead,
    InTransaction,
    /// A statement has failed or has had no answer. The connection is not used again.
    Failed,
}

impl Connection {
    pub(super) fn new(client: Client, runtime: Handle) -> Self {
        let (statements, state, cursors) = (RefCell::default(), State::Idle.into(), Cell::default());
        Self { client, runtime, schema: 0, statements, state, cursors, silence: SILENCE.into() }
    }

    /// The first column of the last row. It prepares nothing, so it leaves nothing in a shared session.
    pub(super) fn plain_value(&self, sql: &str) -> Result<Option<String>> {
        Ok(self.wait(self.client.simple_query(sql))?.iter().rev().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(str::to_owned),
            _ => None,
        }))
    }

    /// For work on whole tables, which may be silent for long on either side.
    pub fn begin_migration(&self) -> Result<()> {
        self.silence.set(SILENCE_OF_MIGRATION);
        self.state.set(State::InTransaction);
        self.run(&format!(
            "BEGIN; SET LOCAL lock_timeout = 0; {}",
            AdvisoryLock::FORMAT.statement(self.schema)
        ))
    }

    pub(super) fn set_up(self, presence: i64) -> Result<Self> {
        let mut connection = self;
        let sql = format!(
            "{SETTINGS} SELECT pg_advisory_lock_shared({presence});
             SELECT current_setting('server_version_num'), current_setting('server_encoding'),
                    (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
        );
        let answers = connection.wait(connection.client.simple_query(&sql))?;
        let facts = answers.iter().rev().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let fact = |column| facts.and_then(|row| row.try_get(column).ok().flatten());
        let unfit = |why: &str| Error::unavailable(format!("the store cannot be used: {why}")).fatal();
        if fact(0).and_then(|version| version.parse().ok()) < Some(150_000_u32) {
            return Err(unfit("it needs PostgreSQL 15 or later"));
        }
        if fact(1) != Some("UTF8") {
            return Err(unfit("the database's encoding must be UTF8"));
        }
        let schema = fact(2).and_then(|oid| oid.parse().ok());
        connection.schema =
            schema.ok_or_else(|| unfit("the role's search_path names no schema that it may use"))?;
        Ok(connection)
    }

    pub fn is_open(&self) -> bool {
        self.state.get() != State::Failed && !self.client.is_closed()
    }

    pub fn begin_read(&self) {
        self.state.set(State::AboutToRead);
    }

    pub fn begin_write(&self, locks: &[AdvisoryLock]) -> Result<()> {
        self.state.set(State::InTransaction);
        self.run(&locks.iter().fold(BEGIN_WRITE.to_owned(), |sql, lock| sql + &lock.statement(self.schema)))
    }

    pub fn lock(&self, lock: AdvisoryLock) -> Result<()> {
        self.run(&lock.statement(self.schema))
    }

    pub fn commit(&self) -> Result<()> {
        self.run("COMMIT")?;
        self.state.set(State::Idle);
        self.silence.set(SILENCE);
        Ok(())
    }

    /// Nobody waits for this: the server takes a connection's statements in order.
    pub fn roll_back(&self) -> Result<()> {
        if !self.is_open() {
            return Err(broken());
        }
        if self.state.replace(State::Idle) == State::InTransaction {
            self.client.batch_execute("ROLLBACK").now_or_never().transpose()?;
        }
        self.cursors.set(0);
        Ok(())
    }

    /// Any number of statements without parameters.
    pub fn run(&self, sql: &str) -> Result<()> {
        self.send(self.client.batch_execute(sql))
    }

    pub fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<PostgresRow>> {
        let statement = self.prepare(sql, types(params))?;
        self.send(self.client.query(&statement, &erased(params)))
    }

    /// The first column of the first row, or 0 if there is none.
    pub(super) fn number(&self, sql: &str, params: &[Param<'_>]) -> Result<i64> {
        self.query(sql, params)?.first().map_or(Ok(0), |row| Row::Postgres(row).get(0))
    }

    pub fn count(&self, sql: &str, params: &[Param<'_>]) -> Result<usize> {
        let statement = self.prepare(sql, types(params))?;
        Ok(self.send(self.client.execute_raw(&statement, params))? as usize)
    }

    pub fn count_each<const N: usize>(&self, sql: &str, sets: &[[Param<'_>; N]]) -> Result<Vec<usize>> {
        let Some(first) = sets.first() else { return Ok(Vec::new()) };
        let statement = self.prepare(sql, types(first))?;
        let counts = try_join_all(sets.iter().map(|params| self.client.execute_raw(&statement, params)));
        Ok(self.send(counts)?.into_iter().map(|count| count as usize).collect())
    }

    /// Runs a statement whose every parameter is an array: one column of these rows.
    pub fn query_columns<const N: usize>(
        &self,
        sql: &str,
        rows: &[[Param<'_>; N]],
    ) -> Result<Vec<PostgresRow>> {
        let (statement, columns) = self.prepare_columns(sql, rows)?;
        self.send(self.client.query(&statement, &erased(&columns)))
    }

    /// As [`Self::query_columns`], with the commit right behind it. A lock that the statement takes
    /// is then not held across a round trip.
    pub fn query_columns_and_commit<const N: usize>(
        &self,
        sql: &str,
        rows: &[[Param<'_>; N]],
    ) -> Result<Vec<PostgresRow>> {
        let (statement, columns) = self.prepare_columns(sql, rows)?;
        let params = erased(&columns);
        let both = try_join(self.client.query(&statement, &params), self.client.batch_execute("COMMIT"));
        self.send(both).inspect(|_| self.state.set(State::Idle)).map(|(rows, ())| rows)
    }

    /// Through a cursor, so that memory stays flat and `visit` may run statements of its own.
    pub fn stream(
        &self,
        sql: &str,
        params: &[Param<'_>],
        visit: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let cursor = self.cursors.replace(self.cursors.get() + 1);
        let declare =
            self.prepare(&format!("DECLARE rows_{cursor} NO SCROLL CURSOR FOR {sql}"), types(params))?;
        let mut declaring = Some(self.client.execute_raw(&declare, params));
        let mut wanted = 64;
        loop {
            let declared = OptionFuture::from(declaring.take()).map(Option::transpose);
            let fetch = format!("FETCH {wanted} FROM rows_{cursor}");
            let (_, rows) = self.send(try_join(declared, self.client.query_typed(&fetch, &[])))?;
            for row in &rows {
                if !visit(Row::Postgres(row))? {
                    return Ok(());
                }
            }
            if rows.len() < wanted {
                return Ok(());
            }
            let bytes: usize = rows.iter().map(PostgresRow::raw_size_bytes).sum();
            wanted = (wanted * FETCHED_BYTES / bytes.max(1)).clamp(8, wanted * 8);
        }
    }

    /// The names and types of a table's columns.
    pub fn columns(&self, table: &str) -> Result<Vec<(String, Type)>> {
        let statement = self.wait(self.client.prepare(&format!("SELECT * FROM {table}")))?;
        Ok(statement
            .columns()
            .iter()
            .map(|column| (column.name().to_owned(), column.type_().clone()))
            .collect())
    }

    /// Fills a table with the rows that `produce` hands to its argument.
    pub fn copy_into(
        &self,
        table: &str,
        types: &[Type],
        produce: impl FnOnce(&mut dyn FnMut(&[Param<'_>]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let sink = self.wait(self.client.copy_in(&format!("COPY {table} FROM STDIN BINARY")))?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, types));
        produce(&mut |row| self.wait(writer.as_mut().write_raw(row)))?;
        self.wait(writer.finish()).map(drop)
    }

    fn prepare_columns<'a, const N: usize>(
        &self,
        sql: &str,
        rows: &[[Param<'a>; N]],
    ) -> Result<(Statement, [Vec<Param<'a>>; N])> {
        let types = rows.first().into_iter().flatten().map(|param| param.kind.in_postgres().1);
        let columns = std::array::from_fn(|column| rows.iter().map(|row| row[column]).collect());
        Ok((self.prepare(sql, types)?, columns))
    }

    fn prepare(&self, sql: &str, types: impl Iterator<Item = Type>) -> Result<Statement> {
        let mut statements = self.statements.borrow_mut();
        if let Some(known) = statements.get(sql) {
            return Ok(known.clone());
        }
        if statements.len() >= MOST_STATEMENTS {
            statements.clear();
        }
        let prepared =
            self.wait(self.client.prepare_typed(&sql.replace('?', "$"), &types.collect::<Vec<_>>()))?;
        Ok(statements.entry(sql.to_owned()).or_insert(prepared).clone())
    }

    /// Sends the request, behind the snapshot's `BEGIN` if that is still due.
    fn send<T>(&self, request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        if self.state.get() != State::AboutToRead {
            return self.wait(request);
        }
        self.state.set(State::InTransaction);
        let begin = self.client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        self.wait(try_join(begin, request)).map(|((), answer)| answer)
    }

    fn wait<T>(&self, request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        // PostgreSQL answers the commit of a failed transaction with a rollback, and no error.
        if self.state.get() == State::Failed {
            return Err(broken());
        }
        let timed = {
            let _timers = self.runtime.enter();
            tokio::time::timeout(self.silence.get(), request)
        };
        let answer = block_on(timed).map_err(|_| silent()).and_then(|answer| Ok(answer?));
        answer.inspect_err(|_| self.state.set(State::Failed))
    }
}

fn types<'a>(params: &'a [Param<'_>]) -> impl Iterator<Item = Type> + 'a {
    params.iter().map(|param| param.kind.in_postgres().0)
}

fn erased<T: ToSql + Sync>(params: &[T]) -> Vec<&(dyn ToSql + Sync)> {
    params.iter().map(|param| param as _).collect()
}

pub(super) fn silent() -> Error {
    Error::unavailable("the store cannot be used: PostgreSQL did not answer in time").fatal()
}

fn broken() -> Error {
    Error::unavailable("the store cannot be used: the connection to PostgreSQL has failed").fatal()
}
