//! A gateway that serves HTTP, an upstream behind it and a client before it, all on loopback.
//! The integration tests use this folder too, for their shorter run of kills.

pub mod client;
pub mod echo;
pub mod kills;
pub mod project;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs clients, or the upstream, on this one thread, and leaves the other cores to what is measured.
pub fn on_this_thread<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
