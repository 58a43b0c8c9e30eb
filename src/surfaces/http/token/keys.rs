//! Keeps the issuer's keys in step with their file or URL.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::{Client, Url};

use super::key_set::KeySet;
use super::signed::Header;
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::config::issuer::{Issuer, IssuerConfig, KeySource};
use crate::model::config::web::SecureUrl;
use crate::system::oauth;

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
    /// The document is read each time, since the keys' address may change.
    Discovery(Client, Url, Issuer),
}

struct Pace {
    refresh: Duration,
    /// The least time between readings for unknown keys, and the most after a failed one.
    retry: Duration,
    /// How long the last keys are trusted once the source has stopped giving any.
    outage: Duration,
}

struct Loaded {
    /// None until they have been read once.
    keys: Option<Arc<KeySet>>,
    failing_since: Option<Instant>,
}

impl Keys {
    /// Reads the keys for the first time. If that fails, it gives the error too, and keeps trying.
    pub async fn start(config: &IssuerConfig, project: &Project) -> Result<(Arc<Self>, Result<()>)> {
        let source = match &config.jwks {
            Some(KeySource::File(path)) => Source::File(project.clone(), path.clone()),
            Some(KeySource::Url(url)) => Source::Url(oauth::client(url)?, url.clone()),
            None => {
                let server = config.discovery_url()?;
                Source::Discovery(oauth::client(&server)?, server, config.issuer.clone())
            }
        };
        // An issuer's outage is nobody's decision; a removed file may be the operator's.
        let [refresh, retry, outage] =
            if matches!(source, Source::File(..)) { [1, 1, 0] } else { [300, 30, 3600] };
        let refresh = config.jwks_refresh_secs.map_or(refresh, |seconds| seconds.get().into());
        let [refresh, retry, outage] = [refresh, retry.min(refresh), outage].map(Duration::from_secs);

        let read = source.read().await.and_then(|keys| match keys.is_empty() {
            true => Err(Error::invalid("there is no public signing key (RSA, P-256, P-384 or Ed25519)")),
            false => Ok(Arc::new(keys)),
        });
        let keys = Arc::new(Self {
            source,
            pace: Pace { refresh, retry, outage },
            loaded: Mutex::new(Loaded {
                keys: read.clone().ok(),
                failing_since: read.is_err().then(Instant::now),
            }),
            asked: tokio::sync::Mutex::default(),
        });
        tokio::spawn(Arc::clone(&keys).keep_fresh());
        Ok((
            keys,
            read.map(drop).map_err(|error| error.within(format_args!("the keys of {}", config.issuer))),
        ))
    }

    pub fn current(&self) -> Option<Arc<KeySet>> {
        let loaded = self.loaded.lock();
        let trusted = loaded.failing_since.is_none_or(|since| since.elapsed() < self.pace.outage);
        loaded.keys.clone().filter(|_| trusted)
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
            Ok(keys) if loaded.keys.as_ref().is_some_and(|known| known.hash == keys.hash) => {
                loaded.failing_since = None
            }
            Ok(keys) => *loaded = Loaded { keys: Some(Arc::new(keys)), failing_since: None },
            Err(error) if loaded.failing_since.is_none() => {
                tracing::warn!("an issuer's keys cannot be read: {error}");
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
            Self::Url(client, url) => oauth::fetch(client.get(url.clone())).await,
            Self::Discovery(client, server, issuer) => {
                let document = oauth::discover(client, server, issuer).await.and_then(|document| {
                    document.jwks_uri.ok_or_else(|| Error::invalid("it has no `jwks_uri`"))
                });
                let SecureUrl(url) = document.map_err(|error| error.within("the discovery document"))?;
                oauth::fetch(client.get(url)).await
            }
        };
        KeySet::parse(&text?)
    }
}
