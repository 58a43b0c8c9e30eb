//! Credentials that expire. Each is fetched once, however many calls wait for it.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::base::error::Result;
use crate::model::config::upstream::{Upstream, UpstreamName};
use crate::upstream::credential::Credential;

/// Past this many, even those that are still valid are let go.
const MOST_KEPT: usize = 32_768;

type Fetch = Shared<BoxFuture<'static, Result<Arc<Credential>>>>;

#[derive(Default)]
pub struct Cache(Mutex<HashMap<(UpstreamName, blake3::Hash), Entry>>);

struct Entry {
    /// The settings that it was fetched by.
    upstream: Arc<Upstream>,
    fetch: Fetch,
}

impl Cache {
    pub fn get(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        holder: blake3::Hash,
    ) -> Option<Arc<Credential>> {
        let entries = self.0.lock();
        let entry = entries.get(&(server.clone(), holder)).filter(|entry| entry.serves(upstream))?;
        entry.fetch.peek()?.clone().ok()
    }

    /// Whether the upstream has refused what was last fetched.
    pub fn is_refused(&self, server: &UpstreamName, holder: blake3::Hash) -> bool {
        let entries = self.0.lock();
        let fetched =
            entries.get(&(server.clone(), holder)).and_then(|entry| entry.fetch.peek()?.as_ref().ok());
        fetched.is_some_and(|credential| credential.is_refused())
    }

    /// Those who wait share a failure too. The next call tries again.
    pub async fn get_or_fetch<F: Future<Output = Result<Arc<Credential>>> + Send + 'static>(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        holder: blake3::Hash,
        fetch: impl FnOnce() -> F,
    ) -> Result<Arc<Credential>> {
        let shared = {
            let (mut entries, key) = (self.0.lock(), (server.clone(), holder));
            if entries.len() == entries.capacity() {
                let has_room = entries.len() < MOST_KEPT;
                entries.retain(|_, entry| has_room && entry.serves(&entry.upstream));
            }
            if !entries.get(&key).is_some_and(|entry| entry.serves(upstream)) {
                let entry = Entry { upstream: Arc::clone(upstream), fetch: fetch().boxed().shared() };
                // It goes on if its callers hang up, or the next call would find it half done and too late.
                tokio::spawn(entry.fetch.clone());
                entries.insert(key.clone(), entry);
            }
            entries[&key].fetch.clone()
        };
        shared.await
    }
}

impl Entry {
    fn serves(&self, upstream: &Arc<Upstream>) -> bool {
        let is_good =
            |fetched: &Result<Arc<Credential>>| fetched.as_ref().is_ok_and(|credential| !credential.is_due());
        self.fetch.peek().is_none_or(is_good) && self.upstream == *upstream
    }
}
