//! The runtime on which every upstream is spoken to. A waiting call drives it, which saves two
//! switches of thread on each call. Between calls a caretaker thread does.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use super::pool::Pool;
use crate::error::{Error, Result};

const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
const ROUND: Duration = Duration::from_millis(1);

static LOG: OnceLock<Dispatch> = OnceLock::new();

/// Dropping it stops every child, and waits until they are gone.
pub struct Worker {
    /// The caretaker owns it, because a gate may be dropped in a task, where a runtime may not.
    runtime: Weak<Runtime>,
    pool: Arc<Pool>,
    caretaker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Worker {
    /// One task runs at a time, in the order woken, so progress is relayed before its result.
    pub fn start() -> Result<Self> {
        let runtime = Arc::new(Builder::new_current_thread().enable_all().build().map_err(Error::internal)?);
        let (pool, (stop, stopped)) = (Arc::new(Pool::default()), channel());
        let mut worker = Self { runtime: Arc::downgrade(&runtime), pool: Arc::clone(&pool), caretaker: None };
        LOG.get_or_init(|| tracing::dispatcher::get_default(Dispatch::clone));
        let tend = move || {
            while stopped.recv_timeout(BETWEEN_ROUNDS) == Err(RecvTimeoutError::Timeout) {
                drive(&runtime, async {
                    pool.stop_idle();
                    tokio::time::sleep(ROUND).await;
                });
            }
            drive(&runtime, pool.close());
            if let Some(runtime) = Arc::into_inner(runtime) {
                runtime.shutdown_background();
            }
        };
        let thread = std::thread::Builder::new().name("upstreams".to_owned()).spawn(tend);
        worker.caretaker = Some((stop, thread.map_err(Error::internal)?));
        Ok(worker)
    }

    /// Blocks until the work is done. This thread must not be running an async task.
    pub fn run_here<T, Work>(&self, work: impl FnOnce(Arc<Pool>) -> Work) -> Result<T>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        let runtime = self.runtime.upgrade().ok_or_else(failed)?;
        drive(&runtime, async {
            // One turn reads what has come since the last round, and one acts on it: a server
            // may have died, or changed its tools.
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
            tokio::spawn(work(Arc::clone(&self.pool))).await.map_err(Error::internal)?
        })
    }

    /// As [`Self::run_here`], from any thread.
    pub fn run<T, Work>(&self, work: impl FnOnce(Arc<Pool>) -> Work + Send) -> Result<T>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        std::thread::scope(|scope| scope.spawn(|| self.run_here(work)).join()).map_err(|_| failed())?
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.caretaker.take() {
            drop(stop);
            if thread.join().is_err() {
                tracing::error!("{}", failed());
            }
        }
    }
}

fn drive<T>(runtime: &Runtime, work: impl Future<Output = T>) -> T {
    // The MCP client logs whole messages, and those may hold credentials. `Dispatch::none` would
    // also switch off, for good, the log lines that the client shares with our own server.
    static SILENCE: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
    tracing::dispatcher::with_default(&SILENCE, || runtime.block_on(work))
}

fn failed() -> Error {
    Error::internal("the upstreams' thread failed")
}

/// Lets a task of this runtime log something that has been masked.
pub fn logged(event: impl FnOnce()) {
    if let Some(log) = LOG.get() {
        tracing::dispatcher::with_default(log, event);
    }
}
