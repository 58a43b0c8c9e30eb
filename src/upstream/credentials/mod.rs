//! Finds what `${credential}` stands for in one caller's call. Nobody else's is ever used.

mod assertion;
mod cache;
pub mod grant;
mod token;

use std::sync::Arc;

use serde_json::json;
use tokio::sync::Semaphore;

use super::credential::Credential;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::secret::Secret;
use crate::model::config::credential::{CredentialKind, CredentialSource};
use crate::model::config::upstream::{Tenancy, Upstream, UpstreamName};
use crate::model::identity::{BearerToken, Caller};
use crate::model::records::credential::{CredentialOwner, CredentialPlace};
use crate::store::vault::{SigningKey, Vault};
use crate::system::blocking::blocking;
use cache::CredentialCache;
use grant::Refresh;
use token::Issuers;

/// How many threads may be waiting for the store at once.
const READERS: usize = 4;

pub struct Credentials {
    vault: Arc<Vault>,
    readers: Semaphore,
    issuers: Arc<Issuers>,
    cache: CredentialCache,
}

impl Credentials {
    pub fn new(vault: Arc<Vault>) -> Self {
        Self {
            vault,
            readers: Semaphore::new(READERS),
            issuers: Arc::default(),
            cache: CredentialCache::new(),
        }
    }

    /// The caller's credential, if there is nothing to wait for.
    pub fn cached(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        caller: &Caller,
    ) -> Option<Arc<Credential>> {
        let holder = match upstream.credential.as_ref()? {
            CredentialSource::Secret => {
                let place = place(server, upstream, caller)?;
                return Some(Credential::stored(self.vault.try_get(&place)?.ok()??, place, None));
            }
            CredentialSource::Exchange(_) => token::holder(Some(caller.token.as_ref()?)),
            CredentialSource::Client(_) => token::holder(None),
            CredentialSource::Oauth(_) => {
                let place = place(server, upstream, caller)?.of_grant();
                grant_key(&place, &self.vault.try_get(&place)?.ok()??)
            }
            CredentialSource::Assertion(_) => {
                assertion::holder(caller, &self.vault.try_get(&SigningKey::place())?.ok()??)
            }
        };
        self.cache.get(server, upstream, holder)
    }

    /// None if the upstream takes none.
    pub async fn get(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        caller: &Caller,
    ) -> Result<Option<Arc<Credential>>> {
        let Some(source) = &upstream.credential else { return Ok(None) };
        let credential = match source {
            CredentialSource::Secret => {
                let missing = || needs_secret(server, upstream, caller);
                let place = place(server, upstream, caller).ok_or_else(missing)?;
                self.stored(&place)
                    .await?
                    .map(|secret| Credential::stored(secret, place, None))
                    .ok_or_else(missing)
            }
            CredentialSource::Exchange(source) => {
                // Any other issuer would be handed a token that is not its own.
                let own = caller.token.clone().filter(|token| token.issuer == *source.issuer);
                let how = format!("call over HTTP, with a token from {}", source.issuer);
                self.token(
                    server,
                    upstream,
                    Some(own.ok_or_else(|| needed(server, CredentialKind::Exchange, &how))?),
                )
                .await
            }
            CredentialSource::Client(_) => self.token(server, upstream, None).await,
            CredentialSource::Oauth(_) => self.granted(server, upstream, caller).await,
            CredentialSource::Assertion(source) => {
                let key = self.read(&SigningKey::place(), |vault, _| vault.signing_key().map(Some)).await?;
                let key = key.ok_or_else(|| Error::internal("there is no signing key"))?;
                let sign = || std::future::ready(assertion::sign(source, caller, &key));
                self.cache.get_or_fetch(server, upstream, assertion::holder(caller, &key), sign).await
            }
        };
        credential.map(Some)
    }

    /// The operator has no token to exchange, so the gateway asks for one of its own.
    pub async fn for_pinning(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
    ) -> Result<Option<Arc<Credential>>> {
        match upstream.credential {
            Some(CredentialSource::Exchange(_)) => self.token(server, upstream, None).await.map(Some),
            _ => self.get(server, upstream, &Caller::operator()).await,
        }
    }

    /// Whether a stored credential is known to have been removed or replaced.
    pub async fn is_withdrawn(&self, credential: &Credential) -> bool {
        let Some(place) = &credential.place else { return false };
        // A grant that was only refreshed must not end a call that is under way.
        let holds_it = |now: Secret| credential.is_grant() || now == credential.secret;
        self.stored(place).await.is_ok_and(|now| !now.is_some_and(holds_it))
    }

    async fn granted(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        caller: &Caller,
    ) -> Result<Arc<Credential>> {
        let missing =
            || needed(server, CredentialKind::Oauth, "a person connects their account in the console");
        let place = place(server, upstream, caller).ok_or_else(missing)?.of_grant();
        let stored = self.stored(&place).await?.ok_or_else(missing)?;
        let key = grant_key(&place, &stored);
        let (vault, settings) = (Arc::clone(&self.vault), Arc::clone(upstream));
        let refresh = if self.cache.is_refused(server, key) { Refresh::Now } else { Refresh::IfDue };
        let fetch = || async move { grant::current(vault, &settings, place, stored, refresh).await };
        self.cache.get_or_fetch(server, upstream, key, fetch).await.map_err(|error| match error.code() {
            ErrorCode::Conflict => missing(),
            _ => error.within(format_args!("nothing was sent to `{server}`")),
        })
    }

    async fn token(
        &self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        callers: Option<Arc<BearerToken>>,
    ) -> Result<Arc<Credential>> {
        let holder = token::holder(callers.as_deref());
        let fetch = || Arc::clone(&self.issuers).fetch(Arc::clone(upstream), callers);
        let fetched = self.cache.get_or_fetch(server, upstream, holder, fetch).await;
        fetched.map_err(|error| error.within(format_args!("nothing was sent to `{server}`")))
    }

    async fn stored(&self, place: &CredentialPlace) -> Result<Option<Secret>> {
        self.read(place, Vault::get).await
    }

    /// `blocking_read` runs on a thread that may block, unless the secret turns out to be cached.
    async fn read(
        &self,
        place: &CredentialPlace,
        blocking_read: fn(&Vault, &CredentialPlace) -> Result<Option<Secret>>,
    ) -> Result<Option<Secret>> {
        let without_waiting = || self.vault.try_get(place).and_then(Result::transpose);
        if let Some(found) = without_waiting() {
            return found.map(Some);
        }
        let _turn = self.readers.acquire().await.map_err(Error::internal)?;
        if let Some(found) = without_waiting() {
            return found.map(Some);
        }
        let (vault, place) = (Arc::clone(&self.vault), place.clone());
        blocking(move || blocking_read(&vault, &place)).await
    }
}

fn grant_key(place: &CredentialPlace, stored: &Secret) -> blake3::Hash {
    blake3::Hasher::new().update(place.id().as_bytes()).update(stored.expose().as_bytes()).finalize()
}

/// None for a caller who has no tenant to share one with.
fn place(server: &UpstreamName, upstream: &Upstream, caller: &Caller) -> Option<CredentialPlace> {
    let owner = match (caller.account(), upstream.tenancy) {
        (None, _) => CredentialOwner::Operator,
        (Some(account), Tenancy::Tenant) => CredentialOwner::Tenant(account.tenant_id.clone()?),
        (Some(account), _) => CredentialOwner::Account(account.clone()),
    };
    Some(CredentialPlace { owner, name: server.to_string() })
}

fn needs_secret(server: &UpstreamName, upstream: &Upstream, caller: &Caller) -> Error {
    let who = match (caller.account(), upstream.tenancy) {
        (Some(_), Tenancy::Tenant) => {
            "the operator, or a member whom the policies permit, stores the tenant's"
        }
        _ => "a person stores their own",
    };
    needed(server, CredentialKind::Secret, &format!("{who} with `animus credential set --upstream {server}`"))
}

fn needed(server: &UpstreamName, kind: CredentialKind, how: &str) -> Error {
    Error::new(ErrorCode::Forbidden, format!("there is no credential for the upstream `{server}`: {how}"))
        .with_details(
            json!({"policies": [], "credential_needed": {"upstream": server, "kind": kind, "how": how}}),
        )
}
