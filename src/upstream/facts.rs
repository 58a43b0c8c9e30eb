//! Asks the application for an account's facts: once, however many calls wait.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use reqwest::{Client, StatusCode, Url};
use serde_json::json;

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::json::{self, Object};
use crate::base::limits;
use crate::gate::FetchedFacts;
use crate::model::config::facts::{FactsConfig, FactsSource, RESPONDERS};
use crate::model::config::{Project, yaml};
use crate::model::identity::{Account, AccountFacts};
use crate::store::Lock;
use crate::store::vault::{SigningKey, Vault};
use crate::system::blocking::blocking;
use crate::system::oauth;

const MOST_ACCOUNTS: usize = 16_384;
/// How long a failure stands before the application is asked again.
const FAILURE_STANDS: Duration = Duration::from_secs(1);

type FactsFile = BTreeMap<String, BTreeMap<String, Object>>;

pub struct FactsClient {
    project: Project,
    vault: Arc<Vault>,
    accounts: Cache<Account, Arc<Asking>>,
    client: Mutex<Option<(Url, Client)>>,
    /// Its text, and what that holds.
    file: Arc<Mutex<(String, FactsFile)>>,
}

#[derive(Default)]
struct Asking {
    turn: tokio::sync::Mutex<()>,
    last: Mutex<Option<(Arc<FactsConfig>, FetchedFacts)>>,
}

impl FactsClient {
    pub fn new(project: Project, vault: Arc<Vault>) -> Self {
        Self {
            project,
            vault,
            accounts: Cache::new(MOST_ACCOUNTS),
            client: Mutex::default(),
            file: Arc::default(),
        }
    }

    pub fn cached(&self, config: &Arc<FactsConfig>, account: &Account) -> Option<FetchedFacts> {
        let (of, fetched) = self.accounts.get(account)?.last.lock().clone()?;
        (of == *config && Instant::now() < fetched.until).then_some(fetched)
    }

    pub async fn fetch(&self, config: &Arc<FactsConfig>, account: &Account) -> FetchedFacts {
        let asking =
            self.accounts.get_or_insert_with(account, || Ok::<_, ()>(Arc::default())).unwrap_or_default();
        let _turn = asking.turn.lock().await;
        if let Some(fetched) = self.cached(config, account) {
            return fetched;
        }
        let facts = self.ask_and_keep(config, account).await.map_err(|error| {
            tracing::warn!("the facts of an account could not be had: {}", error.cause());
            error.message().into()
        });
        let fetched = FetchedFacts {
            until: Instant::now() + if facts.is_ok() { config.ttl } else { FAILURE_STANDS },
            facts,
        };
        *asking.last.lock() = Some((Arc::clone(config), fetched.clone()));
        fetched
    }

    async fn ask_and_keep(&self, config: &FactsConfig, account: &Account) -> Result<Arc<AccountFacts>> {
        let given = match &config.source {
            FactsSource::Url(url) => self.ask(url, account).await?,
            FactsSource::File(path) => self.read(path, account).await?,
        };
        let given = given.ok_or_else(|| Error::unavailable("the application does not know the account"))?;
        let values =
            config.schema.read(&given).map_err(|error| error.within("they do not fit their schema"))?;
        limits::RESPONDERS
            .check(RESPONDERS, values.get(RESPONDERS).and_then(|it| it.as_array()).map_or(0, Vec::len))?;
        let (facts, store, account) =
            (Arc::new(AccountFacts::new(account, values)), self.vault.store().clone(), account.clone());
        blocking(move || {
            if !store.read()?.has_kept(&facts.hash)? {
                store.change(Lock::of(Some(&account)), |store| store.keep_facts(&account, &facts))?;
            }
            Ok(facts)
        })
        .await
    }

    async fn ask(&self, url: &Url, account: &Account) -> Result<Option<Object>> {
        let now = jsonwebtoken::get_current_timestamp();
        let claims = json!({
            "iss": "animus-gate", "aud": url.as_str(), "iat": now, "exp": now + 60,
            "sub": account.key(), "user_id": account.user_id(), "tenant_id": account.tenant_id(),
        });
        let vault = Arc::clone(&self.vault);
        let assertion = blocking(move || SigningKey::parse(&vault.signing_key()?)?.sign(&claims)).await;
        let assertion = assertion
            .map_err(|error| Error::unavailable("the request could not be signed").because(error))?;
        let mut address = url.clone();
        address
            .query_pairs_mut()
            .append_pair("tenant_id", account.tenant_id().unwrap_or_default())
            .append_pair("user_id", account.user_id());
        let answer = oauth::send(self.client(url)?.get(address).bearer_auth(assertion.expose())).await;
        let text = match answer.map_err(|error| error.within("the application"))? {
            (StatusCode::OK, text) => text,
            (StatusCode::NOT_FOUND, _) => return Ok(None),
            (status, _) => return Err(Error::unavailable(format!("the application answered {status}"))),
        };
        let parsed = json::parse(&text).and_then(|it| json::object(it, "it"));
        parsed.map(Some).map_err(|_| Error::unavailable("the application's answer is not a JSON object"))
    }

    fn client(&self, url: &Url) -> Result<Client> {
        let mut known = self.client.lock();
        if let Some((_, client)) = known.as_ref().filter(|(of, _)| of == url) {
            return Ok(client.clone());
        }
        let client = oauth::client(url)?;
        Ok(known.insert((url.clone(), client)).1.clone())
    }

    /// An error in the file may quote another tenant's facts, so it is for the log.
    async fn read(&self, path: &Path, account: &Account) -> Result<Option<Object>> {
        let (whole, shown, file, account) =
            (self.project.path(path), path.to_owned(), Arc::clone(&self.file), account.clone());
        let read = blocking(move || {
            let text = files::read(&whole, &shown)?
                .ok_or_else(|| Error::io("read", &shown)("there is no such file"))?;
            let mut file = file.lock();
            if file.0 != text {
                *file = (text.clone(), yaml::parse(&text, &shown)?);
            }
            let users = file.1.get(account.tenant_id().unwrap_or_default());
            Ok(users.and_then(|users| users.get(account.user_id())).cloned())
        });
        read.await.map_err(|error| Error::unavailable("their file cannot be read").because(error))
    }
}
