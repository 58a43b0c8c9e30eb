//! Verifies a request's bearer token. Nothing else makes a caller over HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use jsonwebtoken::errors::{Error as JwtError, ErrorKind};
use jsonwebtoken::{AlgorithmFamily, Header, Validation};

use super::claims::Claims;
use super::keys::Keys;
use super::refusal::{Refusal, single};
use crate::config::Project;
use crate::config::http::{HttpConfig, IdentityClaims, OAuthScope};
use crate::error::{Error, Result};
use crate::identity::{Account, Caller};
use crate::limits::Limit;

/// Seconds by which the issuer's clock may differ from ours.
const LEEWAY: u64 = 30;
const TOKEN: Limit = Limit::new(64 * 1024, "64 KiB");

pub struct Verifier {
    keys: Arc<Keys>,
    /// All but the algorithm, which is settled for each token and key.
    validation: Validation,
    scopes: Vec<OAuthScope>,
    identity: IdentityClaims,
}

pub struct Verified {
    pub caller: Arc<Caller>,
    pub account: Account,
    /// How much longer the token will be accepted.
    pub lifetime: Duration,
}

impl Verifier {
    pub async fn start(config: &HttpConfig, project: &Project) -> Result<Self> {
        let audience =
            config.audience.as_deref().or(config.resource.as_ref().map(|resource| &*resource.text));
        let audience = audience.ok_or_else(|| {
            Error::invalid("`http` needs `resource` or `audience`, or a token for any service would do")
                .within(Project::GATE_CONFIG)
        })?;
        let mut validation = Validation::default();
        validation.set_issuer(&[&config.issuer]);
        validation.set_audience(&[audience]);
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        (validation.validate_nbf, validation.leeway) = (true, LEEWAY);
        let keys = Keys::start(config, project).await?;
        Ok(Self { keys, validation, scopes: config.scopes.clone(), identity: config.identity.clone() })
    }

    pub fn has_keys(&self) -> bool {
        self.keys.current().is_some_and(|keys| !keys.is_empty())
    }

    pub async fn verify(&self, headers: &HeaderMap) -> Result<Verified, Refusal> {
        let invalid = |error: Error| Refusal::InvalidToken(error.to_string());
        let token = bearer(headers)?;
        TOKEN.check("the token", token.len()).map_err(invalid)?;
        let header = jsonwebtoken::decode_header(token).map_err(refusal)?;
        // An HMAC made with a public key as its secret proves nothing.
        if AlgorithmFamily::Hmac.algorithms().contains(&header.alg) {
            return Err(Refusal::InvalidToken(
                "the token must be signed with a public-key algorithm".to_owned(),
            ));
        }
        let claims = self.signed_claims(token, &header).await?;
        let (caller, account) = claims.caller(&self.identity).map_err(invalid)?;
        if let Some(missing) = self.scopes.iter().find(|scope| !claims.has_scope(scope)) {
            return Err(Refusal::MissingScope(missing.to_string()));
        }
        let left =
            claims.expiry().saturating_add(LEEWAY + 1).saturating_sub(jsonwebtoken::get_current_timestamp());
        Ok(Verified { caller: Arc::new(caller), account, lifetime: Duration::from_secs(left) })
    }

    /// Keys come from the configured source alone, whatever the header's `jwk` or `jku` offer.
    async fn signed_claims(&self, token: &str, header: &Header) -> Result<Claims, Refusal> {
        let keys = self.keys.for_token(header).await.ok_or(Refusal::NoKeys)?;
        let mut validation = self.validation.clone();
        validation.algorithms = vec![header.alg];
        let mut failure =
            Refusal::InvalidToken("the issuer has no key for the token's `kid` and `alg`".to_owned());
        for key in keys.matching(header) {
            match jsonwebtoken::decode(token, key, &validation) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => failure = refusal(error),
                Err(error) => return Err(refusal(error)),
            }
        }
        Err(failure)
    }
}

fn bearer(headers: &HeaderMap) -> Result<&str, Refusal> {
    match single(headers, AUTHORIZATION.as_str())?.and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(Refusal::NoToken),
    }
}

/// In our own words: the library's can quote the token.
fn refusal(error: JwtError) -> Refusal {
    Refusal::InvalidToken(match error.kind() {
        ErrorKind::ExpiredSignature => "the token has expired".to_owned(),
        ErrorKind::ImmatureSignature => "the token is not valid yet".to_owned(),
        ErrorKind::InvalidIssuer => "the token is from another issuer".to_owned(),
        ErrorKind::InvalidAudience => "the token is for another audience".to_owned(),
        ErrorKind::InvalidSignature => "the token's signature is wrong".to_owned(),
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            format!("the token has no valid `{name}` claim")
        }
        _ => "the token is not a JWT signed with a supported algorithm".to_owned(),
    })
}
