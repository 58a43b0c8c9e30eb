//! Where calls run: as tasks of one runtime, with their blocking steps on a few threads.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::base::error::{Error, Result};
use crate::system::run_to_end::RunToEnd;
use crate::system::turns::Turns;

/// How many calls may be at blocking work at once. It is all CPU or SQLite, so more would not help.
const HANDLER_THREADS: usize = 8;
/// On a busy machine a burst of calls starts spare threads, because those that are done have not yet said so.
const SPARE_THREAD_LASTS: Duration = Duration::from_secs(2);

pub struct Executor {
    /// A server's own runtime, or else one that is started for the first call that needs it.
    runtime: OnceLock<Result<Handle>>,
    started: Mutex<Option<JoinHandle<()>>>,
    stop: CancellationToken,
    /// What to do on the runtime before it ends.
    closing: Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
    calls: TaskTracker,
    pub handler_threads: Turns,
}

/// A runtime that suits the gate.
pub fn runtime(mut builder: Builder) -> Result<Runtime> {
    // A handler that starts a program gives up its place and keeps its thread, so there can be more
    // threads than places. Parsing and validating a deeply nested policy recurses.
    builder
        .enable_all()
        .max_blocking_threads(4096)
        .thread_keep_alive(SPARE_THREAD_LASTS)
        .thread_stack_size(8 << 20)
        .build()
        .map_err(Error::internal)
}

impl Executor {
    pub fn new(closing: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static) -> Self {
        Self {
            runtime: OnceLock::new(),
            started: Mutex::default(),
            stop: CancellationToken::new(),
            closing: Arc::new(closing),
            calls: TaskTracker::new(),
            handler_threads: Turns::new(HANDLER_THREADS),
        }
    }

    /// Uses the current runtime from now on. Its owner must call [`Self::close`] before it ends.
    pub fn adopt_current_runtime(&self) {
        self.runtime.get_or_init(|| Ok(Handle::current()));
    }

    /// The task runs to its end even if the returned future is dropped.
    pub fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let runtime = self.runtime.get_or_init(|| self.start()).as_ref().map_err(Clone::clone);
        let spawned = runtime.map(|runtime| self.calls.spawn_on(task, runtime));
        async move { spawned?.await.map_err(Error::internal)? }
    }

    /// As [`Self::spawn`], within the current task of one of a server's runtimes.
    pub async fn run_here<T: Send + 'static>(&self, task: BoxFuture<'static, Result<T>>) -> Result<T> {
        let caught = RunToEnd::new(self.calls.track_future(AssertUnwindSafe(task).catch_unwind()));
        caught.await.map_err(|_| Error::internal("the call panicked"))?
    }

    /// The calls that have not ended.
    pub fn calls(&self) -> TaskTracker {
        self.calls.clone()
    }

    pub async fn calls_ended(&self) {
        self.calls.close();
        self.calls.wait().await;
    }

    pub async fn close(&self) {
        (self.closing)().await;
    }

    fn start(&self) -> Result<Handle> {
        let runtime = runtime(Builder::new_current_thread())?;
        let handle = runtime.handle().clone();
        let stop = self.stop.clone();
        let closing = Arc::clone(&self.closing);
        // The thread owns the runtime, because a gate may be dropped in a task, where a runtime may not.
        let run = move || {
            runtime.block_on(async {
                stop.cancelled().await;
                closing().await;
            });
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new().name("gate".to_owned()).stack_size(8 << 20).spawn(run);
        *self.started.lock() = Some(thread.map_err(Error::internal)?);
        Ok(handle)
    }
}

impl Drop for Executor {
    /// Returns once the upstreams' processes are gone, unless this is the thread that stops them.
    fn drop(&mut self) {
        self.stop.cancel();
        let here = std::thread::current().id();
        let thread = self.started.get_mut().take().filter(|thread| thread.thread().id() != here);
        if thread.is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the gate's thread failed");
        }
    }
}
