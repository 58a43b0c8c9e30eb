//! Keeps the issuer's keys in step with their file or URL.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::Header;
use parking_lot::Mutex;
use reqwest::{Client, Url, redirect};

use super::key_set::KeySet;
use crate::config::Project;
use crate::config::http::{HttpConfig, KeySource, is_loopback};
use crate::error::{Error, Result};
use crate::{files, limits, rpc};

const FETCH: Duration = Duration::from_secs(5);

pub struct Keys {
    source: Source,
    pace: Pace,
    loaded: Mutex<Loaded>,
    /// When an unknown key last caused a reading. Held while reading, so there is one at a time.
    asked: tokio::sync::Mutex<Option<Instant>>,
}

enum Source {
    File(Project, PathBuf),
    Url(Client, Url),
}

struct Pace {
    refresh: Duration,
    /// The least time between readings for unknown keys, and the most after a failed one.
    retry: Duration,
    /// How long the last keys are trusted once the source has stopped giving any.
    outage: Duration,
}

struct Loaded {
    keys: Arc<KeySet>,
    failing_since: Option<Instant>,
}

impl Keys {
    /// A server that could verify nobody does not start.
    pub async fn start(config: &HttpConfig, project: &Project) -> Result<Arc<Self>> {
        // An issuer's outage is nobody's decision; a removed file may be the operator's.
        let (source, [refresh, retry, outage]) = match &config.jwks {
            KeySource::File(path) => (Source::File(project.clone(), path.clone()), [1, 1, 0]),
            KeySource::Url(url) => (Source::Url(client(url)?, url.clone()), [300, 30, 3600]),
        };
        let refresh = config.jwks_refresh_secs.map_or(refresh, |seconds| seconds.get().into());
        let [refresh, retry, outage] = [refresh, retry.min(refresh), outage].map(Duration::from_secs);
        let keys = source.read().await?;
        if keys.is_empty() {
            return Err(Error::invalid(
                "`http.jwks` has no public signing key (RSA, P-256, P-384 or Ed25519)",
            ));
        }
        let keys = Arc::new(Self {
            source,
            pace: Pace { refresh, retry, outage },
            loaded: Mutex::new(Loaded { keys: Arc::new(keys), failing_since: None }),
            asked: tokio::sync::Mutex::default(),
        });
        tokio::spawn(Arc::clone(&keys).keep_fresh());
        Ok(keys)
    }

    pub fn current(&self) -> Option<Arc<KeySet>> {
        let loaded = self.loaded.lock();
        let trusted = loaded.failing_since.is_none_or(|since| since.elapsed() < self.pace.outage);
        trusted.then(|| Arc::clone(&loaded.keys))
    }

    /// The keys, read again first if the token may be signed by a new one. Anyone can send such
    /// tokens, so all of them together cause one reading in each `retry`.
    pub async fn for_token(self: &Arc<Self>, header: &Header) -> Option<Arc<KeySet>> {
        if let Some(keys) = self.current().filter(|keys| keys.matching(header).next().is_some()) {
            return Some(keys);
        }
        let keys = Arc::clone(self);
        // A task of its own, so that hanging up neither wastes the turn nor earns another.
        let reading = tokio::spawn(async move {
            let mut asked = keys.asked.lock().await;
            if asked.is_none_or(|at| at.elapsed() >= keys.pace.retry) {
                keys.reload().await;
                *asked = Some(Instant::now());
            }
        });
        reading.await.ok().and_then(|()| self.current())
    }

    async fn keep_fresh(self: Arc<Self>) {
        loop {
            let failing = self.loaded.lock().failing_since.is_some();
            tokio::time::sleep(if failing { self.pace.retry } else { self.pace.refresh }).await;
            let _turn = self.asked.lock().await;
            self.reload().await;
        }
    }

    async fn reload(&self) {
        let read = self.source.read().await;
        let mut loaded = self.loaded.lock();
        match read {
            Ok(keys) if keys.hash == loaded.keys.hash => loaded.failing_since = None,
            Ok(keys) => *loaded = Loaded { keys: Arc::new(keys), failing_since: None },
            Err(error) if loaded.failing_since.is_none() => {
                tracing::warn!("{error}");
                loaded.failing_since = Some(Instant::now());
            }
            Err(error) => tracing::debug!("{error}"),
        }
    }
}

impl Source {
    async fn read(&self) -> Result<KeySet> {
        let text = match self {
            Self::File(project, path) => {
                let (project, path) = (project.clone(), path.clone());
                let missing = Error::io("read", &path)("there is no such file");
                let read = tokio::task::spawn_blocking(move || project.read(path)?.ok_or(missing));
                read.await.map_err(Error::internal)?
            }
            Self::Url(client, url) => fetch(client, url).await,
        };
        text.and_then(|text| KeySet::parse(&text)).map_err(|error| error.within("`http.jwks`"))
    }
}

/// A redirect could lead from https to http, so none is followed.
fn client(url: &Url) -> Result<Client> {
    let builder =
        Client::builder().user_agent(rpc::USER_AGENT).timeout(FETCH).redirect(redirect::Policy::none());
    let builder = if url.host_str().is_some_and(is_loopback) { builder.no_proxy() } else { builder };
    builder.build().map_err(unreachable)
}

async fn fetch(client: &Client, url: &Url) -> Result<String> {
    let mut response = client.get(url.clone()).send().await.map_err(unreachable)?;
    if !response.status().is_success() {
        return Err(Error::unavailable(format!("the URL answered {}", response.status())));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        limits::FILE.check("the answer", bytes.len() + chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    files::read_from(bytes.as_slice(), 0, Path::new("the answer"), limits::FILE)
}

/// The innermost cause, without the URL, whose query may be a secret.
fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Error::unavailable(format!("the URL cannot be fetched: {}", causes.last().unwrap_or(&error)))
}
