//! A user's OAuth grant for an upstream: stored, and refreshed by one process at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::model::config::credential::CredentialSource;
use crate::model::config::upstream::Upstream;
use crate::model::records::Time;
use crate::model::records::credential::CredentialPlace;
use crate::store::vault::Vault;
use crate::store::{Lease, Lock};
use crate::system::blocking::blocking;
use crate::system::oauth::code::{CodeFlow, Tokens};
use crate::system::oauth::registration::Registration;
use crate::upstream::credential::{Credential, until_renewal};
use crate::upstream::masks::Secrets;

/// A token with no stated life is looked at again this often.
const LONG: Duration = Duration::from_secs(24 * 60 * 60);
/// Longer than a lease, so that one which a dead process holds runs out meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// What the vault encrypts.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    access_token: String,
    refresh_token: Option<String>,
    renew_at: Option<Time>,
}

pub enum Refresh {
    IfDue,
    /// The upstream has refused the token.
    Now,
}

enum Turn {
    Ours(Lease),
    Theirs,
    /// The grant has been replaced or removed.
    Changed(Option<Secret>),
}

pub async fn flow(vault: &Arc<Vault>, name: &str, upstream: &Upstream) -> Result<CodeFlow> {
    let found = match &upstream.credential {
        Some(CredentialSource::Oauth(Some(source))) => {
            CodeFlow::find(source, &source.issuer, Secrets::default().client_secret(source)?.as_ref()).await
        }
        Some(CredentialSource::Oauth(None)) => {
            let (vault, place) = (Arc::clone(vault), CredentialPlace::of_sign_in(name));
            let pinned = blocking(move || vault.get(&place))
                .await?
                .map(|stored| Registration::read(&stored))
                .transpose()?;
            let pinned = pinned.filter(|it| upstream.url().is_some_and(|url| url.as_str() == it.server));
            pinned
                .ok_or_else(|| {
                    Error::unavailable(format!("the operator must first run `animus upstream pin {name}`"))
                })?
                .flow()
                .await
        }
        _ => return Err(Error::not_found("an upstream that is connected by OAuth", name)),
    };
    found.map_err(|error| Error::unavailable("the upstream's issuer cannot be reached").because(error))
}

impl Grant {
    /// `earlier` is the refresh token to keep if the issuer gave no new one.
    pub fn stored(tokens: Tokens, earlier: Option<String>) -> Result<Secret> {
        let grant = Self {
            access_token: tokens.access.expose().to_owned(),
            refresh_token: tokens.refresh.map(|token| token.expose().to_owned()).or(earlier),
            renew_at: tokens.life.map(|life| Time::now().after(until_renewal(life))),
        };
        json::text(&grant).map(Secret::from)
    }

    /// Whether it can still give a token.
    pub fn is_usable(stored: &Secret) -> bool {
        Self::read(stored)
            .is_ok_and(|it| it.refresh_token.is_some() || it.renew_at.is_none_or(|time| Time::now() < time))
    }

    fn read(stored: &Secret) -> Result<Self> {
        serde_json::from_str(stored.expose())
            .map_err(|_| Error::unavailable("the stored grant cannot be read; connect again"))
    }

    fn credential(self, place: CredentialPlace) -> Arc<Credential> {
        let left = self.renew_at.map_or(LONG, |time| time.since(Time::now()).min(LONG));
        Credential::stored(self.access_token.into(), place, Some(Instant::now() + left))
    }
}

/// The grant's access token. A `conflict` says that the user must connect again.
pub async fn current(
    vault: Arc<Vault>,
    upstream: &Upstream,
    place: CredentialPlace,
    stored: Secret,
    refresh: Refresh,
) -> Result<Arc<Credential>> {
    let (grant, gone) = (Grant::read(&stored)?, || Error::conflict("the grant has ended"));
    if matches!(refresh, Refresh::IfDue) && grant.renew_at.is_none_or(|time| Time::now() < time) {
        return Ok(grant.credential(place));
    }
    let refresh_token = grant.refresh_token.ok_or_else(gone)?;
    let flow = flow(&vault, place.upstream(), upstream).await?;
    // An issuer that sees one refresh token twice may end the whole grant.
    let began = Instant::now();
    let lease = loop {
        let (vault, at, stored) = (Arc::clone(&vault), place.clone(), stored.clone());
        match blocking(move || take_turn(&vault, &at, &stored)).await? {
            Turn::Ours(lease) => break lease,
            Turn::Changed(now) => return Ok(Grant::read(&now.ok_or_else(gone)?)?.credential(place)),
            Turn::Theirs if began.elapsed() > LONGEST_WAIT => {
                return Err(Error::unavailable("the grant is still being refreshed"));
            }
            Turn::Theirs => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    };
    let renewed =
        flow.refresh(&refresh_token).await.and_then(|tokens| Grant::stored(tokens, Some(refresh_token)));
    let (at, result) = (place.clone(), renewed.clone());
    blocking(move || {
        vault.store().change(Lock::of(at.owner.account()), |store| {
            // Its user may have disconnected meanwhile.
            if vault.get_in(store, &at)?.as_ref() == Some(&stored) {
                match &result {
                    Ok(renewed) => vault.put(store, &at, renewed)?,
                    Err(error) if error.code() == ErrorCode::Conflict => _ = store.remove_credential(&at)?,
                    Err(_) => {}
                }
            }
            store.release(&lease)
        })
    })
    .await?;
    Ok(Grant::read(&renewed?)?.credential(place))
}

/// Tells the issuer that the grant is no longer needed.
pub async fn revoke(vault: &Arc<Vault>, name: &str, upstream: &Upstream, stored: &Secret) -> Result<()> {
    let grant = Grant::read(stored)?;
    flow(vault, name, upstream).await?.revoke(&grant.refresh_token.unwrap_or(grant.access_token)).await
}

fn take_turn(vault: &Vault, place: &CredentialPlace, stored: &Secret) -> Result<Turn> {
    vault.store().change(Lock::of(place.owner.account()), |store| {
        Ok(match vault.get_in(store, place)? {
            now if now.as_ref() != Some(stored) => Turn::Changed(now),
            _ if store.is_leased(&place.id())? => Turn::Theirs,
            _ => Turn::Ours(store.grant_lease(&place.id())?),
        })
    })
}
