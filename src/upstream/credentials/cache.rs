//! Credentials that expire. Each is fetched once, however many calls wait for it.

use std::sync::{Arc, LazyLock};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use quick_cache::sync::{Cache, EntryAction, EntryResult};

use crate::base::error::{Error, Result};
use crate::model::config::upstream::{Upstream, UpstreamName};
use crate::upstream::credential::Credential;

/// Past this many, those that are used least give way, so a flood of new tokens costs others nothing.
const MOST_CACHED: usize = 32_768;

pub struct CredentialCache(LazyLock<Cache<(UpstreamName, blake3::Hash), Entry>>);

#[derive(Clone)]
struct Entry {
    /// The settings that it was fetched by.
    upstream: Arc<Upstream>,
    fetch: Shared<BoxFuture<'static, Result<Arc<Credential>>>>,
}

impl CredentialCache {
    pub fn new() -> Self {
        Self(LazyLock::new(|| Cache::new(MOST_CACHED)))
    }

    pub fn get(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        holder: blake3::Hash,
    ) -> Option<Arc<Credential>> {
        let entry = self.0.get(&(server.clone(), holder)).filter(|entry| entry.serves(upstream))?;
        entry.fetch.peek()?.clone().ok()
    }

    /// Whether the upstream has refused what was last fetched.
    pub fn is_refused(&self, server: &UpstreamName, holder: blake3::Hash) -> bool {
        let fetched =
            self.0.peek(&(server.clone(), holder)).and_then(|entry| entry.fetch.peek()?.clone().ok());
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
        let check = |_: &_, entry: &mut Entry| match entry.serves(upstream) {
            true => EntryAction::Retain(entry.fetch.clone()),
            false => EntryAction::ReplaceWithGuard,
        };
        let shared = match self.0.entry(&(server.clone(), holder), None, check) {
            EntryResult::Retained(shared) => shared,
            EntryResult::Vacant(vacancy) | EntryResult::Replaced(vacancy, _) => {
                let shared = fetch().boxed().shared();
                // It goes on if its callers hang up, or the next call would find it half done and too late.
                tokio::spawn(shared.clone());
                let _ = vacancy.insert(Entry { upstream: Arc::clone(upstream), fetch: shared.clone() });
                shared
            }
            _ => return Err(Error::internal("a credential was removed while it was looked up")),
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

#[tokio::test]
async fn a_credential_in_use_outlasts_a_flood_of_others() {
    let settings = serde_json::json!({"command": "x", "shared": true});
    let (server, upstream) =
        ("notes".parse().unwrap(), Arc::new(crate::base::json::typed(settings).unwrap()));
    let (cache, holder) = (CredentialCache::new(), |number: usize| blake3::hash(&number.to_le_bytes()));
    let fetch = || std::future::ready(Ok(Credential::given("token".to_owned().into())));
    for number in 0..MOST_CACHED * 2 {
        cache.get_or_fetch(&server, &upstream, holder(number), fetch).await.unwrap();
        assert!(cache.get(&server, &upstream, holder(0)).is_some(), "after {number}");
    }
    assert!(cache.0.len() <= MOST_CACHED);
}
