//! A thread with a runtime of its own for each further core. A connection stays on one of them with
//! all of its calls, so a call never has to wake another thread.

use std::thread::JoinHandle;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use crate::base::error::{Error, Result};
use crate::gate::Gate;

/// Dropping it ends their tasks.
#[derive(Default)]
pub struct Workers {
    pub(super) runtimes: Vec<Handle>,
    threads: Vec<JoinHandle<()>>,
    stop: CancellationToken,
}

impl Workers {
    pub fn start(&mut self, gate: &Gate) -> Result<()> {
        for _ in 1..std::thread::available_parallelism().map_or(1, usize::from) {
            let (runtime, stop) = (gate.server_runtime(Builder::new_current_thread())?, self.stop.clone());
            self.runtimes.push(runtime.handle().clone());
            let work = move || {
                runtime.block_on(stop.cancelled());
                runtime.shutdown_timeout(Duration::from_millis(500));
            };
            let thread =
                std::thread::Builder::new().name("worker".to_owned()).stack_size(8 << 20).spawn(work);
            self.threads.push(thread.map_err(Error::internal)?);
        }
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.cancel();
        if self.threads.drain(..).any(|thread| thread.join().is_err()) {
            tracing::error!("a worker thread failed");
        }
    }
}
