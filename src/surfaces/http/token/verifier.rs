//! Checks a token's signature and claims.

use std::sync::Arc;

use futures::future::try_join_all;

use super::cache::{TokenCache, Verified};
use super::claims::Claims;
use super::key_set::{Key, KeySet};
use super::keys::Keys;
use super::signed::{Header, Unverified};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::limits::Limit;
use crate::model::config::Project;
use crate::model::config::claims::IdentityClaims;
use crate::model::config::http::HttpConfig;
use crate::model::config::issuer::{Issuer, IssuerConfig, KeySource};
use crate::model::config::people::ApiConfig;
use crate::model::identity::{BearerToken, Caller, ClientId, Surface};
use crate::model::records::Title;
use crate::surfaces::http::refusal::Refusal;

/// Seconds by which the issuer's clock may differ from ours.
const LEEWAY: u64 = 30;
const TOKEN: Limit = Limit::new(64 * 1024, "64 KiB");

pub struct Verifier {
    /// Those with `{tenantid}` come last, so that one directory can have settings of its own.
    issuers: Vec<TrustedIssuer>,
    api: Option<ApiConfig>,
    cache: TokenCache,
}

struct TrustedIssuer {
    config: IssuerConfig,
    audience: String,
    /// The server's own URL, which an issuer that puts the audience in another claim may add as `aud`.
    resource: Option<String>,
    keys: Arc<Keys>,
}

#[derive(Clone, Copy)]
enum Addressee<'a> {
    Mcp,
    Api(&'a str),
    /// An ID token is for the client that asked for it.
    Client(&'a str),
}

/// A token whose signature, issuer, audience and times are right.
struct Signed<'a> {
    issuer: &'a TrustedIssuer,
    keys: Arc<KeySet>,
    header: Header,
    claims: Claims,
}

impl Verifier {
    /// A server that could verify nobody does not start. One issuer's outage alone does not keep it
    /// from serving the others' tenants.
    pub async fn start(config: &HttpConfig, api: Option<&ApiConfig>, project: &Project) -> Result<Self> {
        let started = config.issuers.iter().map(|issuer| TrustedIssuer::start(issuer, config, project));
        let (mut issuers, readings): (Vec<_>, Vec<_>) = try_join_all(started).await?.into_iter().unzip();
        let has_any = readings.iter().any(Result::is_ok);
        for (issuer, reading) in issuers.iter().zip(readings) {
            let is_remote = !matches!(issuer.config.jwks, Some(KeySource::File(_)));
            match reading {
                Err(error) if has_any && is_remote && error.code() == ErrorCode::Unavailable => {
                    tracing::warn!("{error}")
                }
                reading => reading?,
            }
        }
        issuers.sort_by_key(|issuer| issuer.config.has_many_directories());
        let is_taken = |api: &ApiConfig| {
            issuers.iter().flat_map(TrustedIssuer::mcp_audiences).any(|own| own == &*api.audience)
        };
        if api.is_some_and(|api| is_taken(api) || api.clients.is_empty()) {
            let fault = "`api` needs `clients`, and an audience other than the MCP endpoint's, or a model's token could approve";
            return Err(Error::invalid(fault).within(Project::GATE_CONFIG));
        }
        Ok(Self { issuers, api: api.cloned(), cache: TokenCache::new() })
    }

    pub fn has_keys(&self) -> bool {
        self.issuers.iter().any(|issuer| issuer.keys.current().is_some_and(|keys| !keys.is_empty()))
    }

    /// An access token for the MCP endpoint, or for the API.
    pub(super) async fn verify(&self, token: &str, surface: Surface) -> Result<Arc<Verified>, Refusal> {
        let api = self.api.as_ref().filter(|_| surface == Surface::Api);
        let surface = if api.is_some() { Surface::Api } else { Surface::Http };
        if let Some(verified) = self.cache.get(token, surface) {
            return Ok(verified);
        }
        let Signed { issuer, keys, header, claims } =
            self.signed(token, api.map_or(Addressee::Mcp, |api| Addressee::Api(&api.audience))).await?;
        claims.require_access_token(&header).map_err(invalid)?;
        let is_for_the_other_too = match api {
            Some(_) => issuer.mcp_audiences().any(|audience| issuer.is_addressed(&claims, audience)),
            None => self.api.as_ref().is_some_and(|api| issuer.is_addressed(&claims, &api.audience)),
        };
        if is_for_the_other_too {
            return Err(Refusal::InvalidToken(
                "the token is for both the MCP endpoint and the API, and may be for only one".to_owned(),
            ));
        }
        let (mut caller, account) = claims.caller(&issuer.config, surface).map_err(invalid)?;
        if api.is_some_and(|api| !caller.client.as_ref().is_some_and(|client| api.clients.contains(client))) {
            return Err(Refusal::InvalidToken("the token's client is not among `api.clients`".to_owned()));
        }
        let (text, issuers_name) = (token.to_owned().into(), issuer.config.issuer.to_string());
        caller.token = Some(Arc::new(BearerToken { text, issuer: issuers_name, expires: claims.expiry() }));
        if let Some(missing) =
            api.map_or(&issuer.config.scopes, |api| &api.scopes).iter().find(|scope| !claims.has_scope(scope))
        {
            return Err(Refusal::MissingScope(missing.to_string()));
        }
        let refused_from = claims.expiry().saturating_add(LEEWAY + 1);
        let verified = Arc::new(Verified { caller: Arc::new(caller), account, refused_from });
        self.cache.insert(token, &issuer.keys, &keys, Arc::clone(&verified));
        Ok(verified)
    }

    /// The person whom an ID token names. It must have come straight from this issuer's token endpoint.
    pub async fn signed_in(
        &self,
        id_token: &str,
        from: &Issuer,
        client: &ClientId,
        nonce: &str,
        identity: Option<&IdentityClaims>,
    ) -> Result<(Caller, Option<Title>)> {
        let signed = self.signed(id_token, Addressee::Client(client)).await;
        let Signed { issuer, claims, .. } = signed.map_err(|refusal| refusal.describe().1)?;
        if issuer.config.issuer != *from || claims.nonce() != Some(nonce) {
            return Err(Error::invalid("the ID token is from another sign-in"));
        }
        let identity = identity.unwrap_or(&issuer.config.identity).clone();
        let (mut caller, _) =
            claims.caller(&IssuerConfig { identity, ..issuer.config.clone() }, Surface::Api)?;
        caller.client = Some(client.clone());
        Ok((caller, claims.name().and_then(|name| name.parse().ok())))
    }

    async fn signed(&self, token: &str, addressee: Addressee<'_>) -> Result<Signed<'_>, Refusal> {
        TOKEN.check("the token", token.len()).map_err(invalid)?;
        let refusal = |why: &str| Refusal::InvalidToken(why.to_owned());
        let unreadable = || refusal("the token is not a JWT signed with a supported algorithm");
        let Unverified { header, claims, message, signature } =
            Unverified::<Claims>::parse(token).ok_or_else(unreadable)?;
        // An HMAC made with a public key as its secret proves nothing.
        if header.alg.starts_with("HS") {
            return Err(refusal("the token must be signed with a public-key algorithm"));
        }
        claims.issuer().map_err(invalid)?;
        let issuer = self.issuers.iter().find(|issuer| claims.is_from(&issuer.config.issuer));
        let issuer = issuer.ok_or_else(|| refusal("the token is from another issuer"))?;

        // Keys come from the configured source alone, whatever the header's `jwk` or `jku` offer.
        let keys = issuer.keys.for_token(&header).await.ok_or(Refusal::NoKeys)?;
        let is_its_own = |key: &&Key| {
            let stated = key.issuer.as_deref().filter(|_| issuer.config.has_many_directories());
            stated.is_none_or(|stated| claims.is_from(stated))
        };
        let candidates = Vec::from_iter(keys.matching(&header).filter(is_its_own));
        if candidates.is_empty() {
            return Err(refusal("the issuer has no key for the token's `kid` and `alg`"));
        }
        if !candidates.iter().any(|key| key.has_signed(&header, message, signature)) {
            return Err(refusal("the token's signature is wrong"));
        }
        claims.require_current(jsonwebtoken::get_current_timestamp(), LEEWAY).map_err(invalid)?;
        issuer.require_addressee(&claims, addressee).map_err(refusal)?;
        Ok(Signed { issuer, keys, header, claims })
    }
}

fn invalid(error: Error) -> Refusal {
    Refusal::InvalidToken(error.to_string())
}

impl TrustedIssuer {
    /// With the result of reading its keys.
    async fn start(
        config: &IssuerConfig,
        http: &HttpConfig,
        project: &Project,
    ) -> Result<(Self, Result<()>)> {
        let resource = http.resource.as_ref().map(|resource| resource.text.clone());
        let audience = config.audience.as_deref().map(str::to_owned).or_else(|| resource.clone());
        let audience = audience.ok_or_else(|| {
            Error::invalid("`http` needs `resource` or `audience`, or a token for any service would do")
                .within(Project::GATE_CONFIG)
        })?;
        let (keys, reading) = Keys::start(config, project).await?;
        Ok((Self { config: config.clone(), audience, resource, keys }, reading))
    }

    fn mcp_audiences(&self) -> impl Iterator<Item = &str> {
        self.resource.iter().chain([&self.audience]).map(String::as_str)
    }

    fn is_addressed(&self, claims: &Claims, audience: &str) -> bool {
        let names = self.config.audience_claim.iter().cloned().chain("aud".parse().ok());
        names.into_iter().any(|name| claims.holds(&name, audience))
    }

    fn require_addressee(&self, claims: &Claims, addressee: Addressee<'_>) -> Result<(), &'static str> {
        let (audience, in_claim) = match addressee {
            Addressee::Mcp => (&*self.audience, self.config.audience_claim.as_ref()),
            Addressee::Api(audience) => (audience, self.config.audience_claim.as_ref()),
            Addressee::Client(client) => (client, None),
        };
        let is_for_us = match in_claim {
            None => claims.has_audience(&[audience]).ok_or("the token has no valid `aud` claim")?,
            Some(name) => {
                let ours = Vec::from_iter(self.resource.as_deref().into_iter().chain([audience]));
                claims.holds(name, audience) && claims.has_audience(&ours) != Some(false)
            }
        };
        if is_for_us { Ok(()) } else { Err("the token is for another audience") }
    }
}
