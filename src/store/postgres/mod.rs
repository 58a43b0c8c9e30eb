//! What is particular to PostgreSQL: reaching it, its locks and its notifications.
//!
//! The client library is async and the store is not. One thread of its own moves the bytes of every
//! connection, so a caller only has to block, whatever runtime it may be in.

mod certificate;
mod connection;
mod format;
mod locks;
mod tls;
mod url;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use tokio::runtime::{Builder, Handle};
use tokio_postgres::AsyncMessage;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use connection::Connection;
pub use locks::AdvisoryLock;
pub use url::DatabaseUrl;

use super::marker::PostgresMarker;
use super::values::params;
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::system::turns::block_on;

const CONNECTING: Duration = Duration::from_secs(10);

/// One database, as one process reaches it.
pub struct Server {
    pub url: DatabaseUrl,
    driver: OnceLock<Result<Driver>>,
    /// Whether the database is known to have this release's format.
    is_current: AtomicBool,
    is_marked: AtomicBool,
    keeps_sessions: AtomicBool,
}

struct Driver {
    runtime: Handle,
    tls: tokio_postgres_rustls::MakeRustlsConnect,
    /// The key of the lock that each of this process's connections holds, to show that it lives.
    presence: i64,
    writer_name: String,
    _stop: DropGuard,
}

impl Server {
    pub fn new(url: DatabaseUrl) -> Self {
        Self {
            url,
            driver: OnceLock::new(),
            is_current: false.into(),
            is_marked: false.into(),
            keeps_sessions: false.into(),
        }
    }

    /// As [`Self::connect`], and marks the project as one that has run on PostgreSQL.
    pub fn connect_for(&self, project: &Project) -> Result<Connection> {
        let connection = self.connect()?;
        if !self.is_marked.load(Ordering::Relaxed) {
            PostgresMarker::set(project)?;
            self.is_marked.store(true, Ordering::Relaxed);
        }
        Ok(connection)
    }

    /// A connection to a store of this release's format. It makes the tables if there are none.
    pub fn connect(&self) -> Result<Connection> {
        let connection = self.connect_with(|_| {})?;
        if !self.is_current.load(Ordering::Relaxed) {
            format::bring_up_to_date(&connection)?;
            self.is_current.store(true, Ordering::Relaxed);
        }
        Ok(connection)
    }

    /// A connection that passes on the key of each change that any process commits.
    pub fn listen(&self, changed: impl Fn(&str) + Send + 'static) -> Result<Connection> {
        let connection = self.connect_with(changed)?;
        connection.run(&format!("LISTEN animus_{}", connection.schema))?;
        Ok(connection)
    }

    /// The name under which this process marks the audit records that it has yet to finish.
    pub fn writer_name(&self) -> Result<&str> {
        Ok(&self.driver()?.writer_name)
    }

    /// The database lets go of a process's lock when its last connection ends, so this needs no
    /// heartbeat, and trusts neither a process id nor a clock.
    pub fn writer_is_gone(&self, connection: &Connection, name: &str) -> Result<bool> {
        match u64::from_str_radix(name, 16).map(u64::cast_signed) {
            Ok(key) if key == self.driver()?.presence => Ok(false),
            // Outside a transaction the lock is let go at once.
            Ok(key) => Ok(connection.number("SELECT pg_try_advisory_xact_lock(?1)", params![key])? != 0),
            Err(_) => Ok(true),
        }
    }

    fn connect_with(&self, notified: impl Fn(&str) + Send + 'static) -> Result<Connection> {
        let connection = self.open(notified)?;
        if !self.keeps_sessions.load(Ordering::Relaxed) {
            self.require_own_session(&connection)?;
            self.keeps_sessions.store(true, Ordering::Relaxed);
        }
        connection.set_up(self.driver()?.presence)
    }

    /// Locks, prepared statements and notifications belong to a session. A pooler that shares sessions
    /// gives itself away when a second client takes ours, or we are moved to another.
    fn require_own_session(&self, connection: &Connection) -> Result<()> {
        const PROCESS: &str = "SELECT pg_backend_pid()";
        // A pooler passes our name on with `SET`, and a direct connection has it from the start.
        let source =
            connection.plain_value("SELECT source FROM pg_settings WHERE name = 'application_name'")?;
        if source.as_deref() == Some("client") {
            return Ok(());
        }
        let (before, other) = (connection.plain_value(PROCESS)?, self.open(|_| {})?);
        let is_shared = other.plain_value(&format!("BEGIN; {PROCESS}"))? == before
            || connection.plain_value(PROCESS)? != before;
        other.run("ROLLBACK")?;
        if is_shared {
            return Err(Error::unavailable(
                "the store cannot be used: the connection pooler is in transaction mode; give the gateway a pool \
                 with `pool_mode = session`, or the database's direct address",
            )
            .fatal());
        }
        Ok(())
    }

    fn open(&self, notified: impl Fn(&str) + Send + 'static) -> Result<Connection> {
        let driver = self.driver()?;
        let (config, tls) = (self.url.config.clone(), driver.tls.clone());
        let connecting = driver.runtime.spawn(async move {
            let connected = tokio::time::timeout(CONNECTING, config.connect(tls)).await;
            let (client, mut socket) = connected.map_err(|_| connection::silent())?.map_err(refusal)?;
            tokio::spawn(async move {
                let mut messages = futures::stream::poll_fn(move |task| socket.poll_message(task));
                while let Some(Ok(message)) = messages.next().await {
                    if let AsyncMessage::Notification(notification) = message {
                        notified(notification.payload());
                    }
                }
            });
            Ok::<_, Error>(client)
        });
        Ok(Connection::new(block_on(connecting).map_err(Error::internal)??, driver.runtime.clone()))
    }

    fn driver(&self) -> Result<&Driver> {
        self.driver.get_or_init(|| Driver::start(&self.url)).as_ref().map_err(Clone::clone)
    }
}

impl Driver {
    fn start(url: &DatabaseUrl) -> Result<Self> {
        let tls = tls::connector(&url.tls).map_err(|error| error.within("the store cannot be used"))?;
        let presence = getrandom::u64().map_err(Error::internal)?;
        let runtime = Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
        let (handle, stop) = (runtime.handle().clone(), CancellationToken::new());
        let stopped = stop.clone().cancelled_owned();
        let run = move || {
            runtime.block_on(stopped);
            runtime.shutdown_background();
        };
        std::thread::Builder::new().name("postgres".to_owned()).spawn(run).map_err(Error::internal)?;
        Ok(Self {
            runtime: handle,
            tls,
            presence: presence.cast_signed(),
            writer_name: format!("{presence:016x}"),
            _stop: stop.drop_guard(),
        })
    }
}

/// The server's own words for a failed sign-in name the role and the host, and any caller reads this.
fn refusal(error: tokio_postgres::Error) -> Error {
    match error.code().is_some_and(|state| state.code().starts_with("28")) {
        true => Error::unavailable(
            "the store cannot be used: PostgreSQL refused the URL's user or password, or pg_hba.conf \
             does not allow this connection",
        )
        .fatal(),
        false => error.into(),
    }
}

/// Fatal, because PostgreSQL ends a transaction at its first error. The detail is left out, since
/// it may quote a row.
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let why = match error.as_db_error() {
            Some(refusal) => refusal.message().to_owned(),
            None => causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
        };
        Self::unavailable(format!("the store cannot be used: PostgreSQL: {why}")).fatal()
    }
}
