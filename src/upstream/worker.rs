//! The one thread on which every upstream is spoken to.

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tracing::Dispatch;

use super::pool::Pool;
use crate::error::{Error, Result};

static LOG: OnceLock<Dispatch> = OnceLock::new();

/// Dropping it stops every child, and waits until they are gone.
pub struct Worker {
    runtime: Handle,
    pool: Arc<Pool>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// With a single thread, tasks run in the order woken: progress is relayed before its result.
    pub fn start() -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
        let (handle, pool, stop) =
            (runtime.handle().clone(), Arc::new(Pool::default()), CancellationToken::new());
        let (tended, stopped) = (Arc::clone(&pool), stop.clone());
        LOG.get_or_init(|| tracing::dispatcher::get_default(Dispatch::clone));
        let serve = move || {
            // The MCP client logs whole messages, and those may hold credentials.
            let _silence = tracing::dispatcher::set_default(&Dispatch::none());
            runtime.block_on(async {
                stopped.run_until_cancelled(tended.stop_idle()).await;
                tended.close().await;
            });
            runtime.shutdown_background();
        };
        let thread = std::thread::Builder::new().name("upstreams".to_owned()).spawn(serve);
        Ok(Self { runtime: handle, pool, stop, thread: Some(thread.map_err(Error::internal)?) })
    }

    /// Blocks until the work is done.
    pub fn run<T, Work>(&self, work: impl FnOnce(Arc<Pool>) -> Work) -> Result<T>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        futures::executor::block_on(self.runtime.spawn(work(Arc::clone(&self.pool))))
            .map_err(Error::internal)?
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.cancel();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the upstreams' thread failed");
        }
    }
}

/// Lets the worker's thread log something that has been masked.
pub fn logged(event: impl FnOnce()) {
    if let Some(log) = LOG.get() {
        tracing::dispatcher::with_default(log, event);
    }
}
