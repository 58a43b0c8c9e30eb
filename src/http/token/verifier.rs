//! Checks a token's signature and claims.

use std::sync::Arc;

use jsonwebtoken::errors::{Error as JwtError, ErrorKind};
use jsonwebtoken::{AlgorithmFamily, Header, Validation};

use super::cache::{Cache, Verified};
use super::claims::Claims;
use super::key_set::KeySet;
use super::keys::Keys;
use crate::config::Project;
use crate::config::http::{HttpConfig, IdentityClaims, OAuthScope};
use crate::error::{Error, Result};
use crate::http::refusal::Refusal;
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
    cache: Cache,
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
        Ok(Self {
            keys,
            validation,
            scopes: config.scopes.clone(),
            identity: config.identity.clone(),
            cache: Cache::default(),
        })
    }

    pub fn has_keys(&self) -> bool {
        self.keys.current().is_some_and(|keys| !keys.is_empty())
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Arc<Verified>, Refusal> {
        if let Some(verified) = self.keys.current().and_then(|keys| self.cache.get(token, &keys)) {
            return Ok(verified);
        }
        let invalid = |error: Error| Refusal::InvalidToken(error.to_string());
        TOKEN.check("the token", token.len()).map_err(invalid)?;
        let header = jsonwebtoken::decode_header(token).map_err(refusal)?;
        // An HMAC made with a public key as its secret proves nothing.
        if AlgorithmFamily::Hmac.algorithms().contains(&header.alg) {
            return Err(Refusal::InvalidToken(
                "the token must be signed with a public-key algorithm".to_owned(),
            ));
        }
        let keys = self.keys.for_token(&header).await.ok_or(Refusal::NoKeys)?;
        let claims = self.signed_claims(token, &header, &keys)?;
        claims.require_access_token(&header).map_err(invalid)?;
        let (caller, account) = claims.caller(&self.identity).map_err(invalid)?;
        if let Some(missing) = self.scopes.iter().find(|scope| !claims.has_scope(scope)) {
            return Err(Refusal::MissingScope(missing.to_string()));
        }
        let refused_from = claims.expiry().saturating_add(LEEWAY + 1);
        let verified = Arc::new(Verified { caller: Arc::new(caller), account, refused_from });
        self.cache.insert(token, &keys, Arc::clone(&verified));
        Ok(verified)
    }

    /// Keys come from the configured source alone, whatever the header's `jwk` or `jku` offer.
    fn signed_claims(&self, token: &str, header: &Header, keys: &KeySet) -> Result<Claims, Refusal> {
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
