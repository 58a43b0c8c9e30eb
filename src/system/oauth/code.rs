//! The authorization code flow with PKCE, for signing a person in and for connecting their accounts.

use futures::future::BoxFuture;
use oauth2::basic::{
    BasicErrorResponse, BasicErrorResponseType, BasicRevocationErrorResponse,
    BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AsyncHttpClient, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, ExtraTokenFields, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardRevocableToken, StandardTokenResponse,
    TokenResponse, TokenUrl,
};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::newtypes::clip;
use crate::base::secret::Secret;
use crate::model::config::credential::TokenSource;
use crate::model::config::web::SecureUrl;

type Answer = StandardTokenResponse<IdToken, BasicTokenType>;
type Client<Urls = EndpointSet> = oauth2::Client<
    BasicErrorResponse,
    Answer,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    Urls,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    Urls,
>;

#[derive(Debug, Serialize, Deserialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

/// One client at one issuer.
pub struct CodeFlow {
    client: Client,
    http: Http,
    scopes: Vec<String>,
    /// `audience` and `resource`, where they are set.
    target: Vec<(&'static str, String)>,
}

pub struct Tokens {
    pub access: Secret,
    pub refresh: Option<Secret>,
    pub id: Option<Secret>,
    pub life: Option<std::time::Duration>,
}

struct Http(reqwest::Client);

impl CodeFlow {
    /// `server` has the discovery document, which is read unless the settings give both endpoints.
    pub async fn find(source: &TokenSource, server: &str, secret: Option<&Secret>) -> Result<Self> {
        let (SecureUrl(authorize), SecureUrl(token)) =
            match (source.authorize_url.clone(), source.token_url.clone()) {
                (Some(authorize), Some(token)) => (authorize, token),
                (authorize, token) => {
                    let SecureUrl(server) = server.to_owned().try_into()?;
                    let found = super::discover(&super::client(&server)?, &server, &source.issuer).await?;
                    let named = |url: Option<String>| {
                        url.ok_or_else(|| {
                            Error::unavailable("the issuer's discovery document lacks an endpoint")
                        })?
                        .try_into()
                    };
                    (
                        authorize.map_or_else(|| named(found.authorization_endpoint), Ok)?,
                        token.map_or_else(|| named(found.token_endpoint), Ok)?,
                    )
                }
            };
        let mut client = Client::<EndpointNotSet>::new(ClientId::new(source.client_id.to_string()));
        if let Some(secret) = secret {
            client = client.set_client_secret(ClientSecret::new(secret.expose().to_owned()));
        }
        let target = [("audience", source.audience.as_deref()), ("resource", source.resource.as_deref())];
        Ok(Self {
            http: Http(super::client(&token)?),
            client: client
                .set_auth_uri(AuthUrl::from_url(authorize))
                .set_token_uri(TokenUrl::from_url(token)),
            scopes: source.scopes.iter().map(ToString::to_string).collect(),
            target: target.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned()))).collect(),
        })
    }

    /// Where to send the person. The verifier has 43 to 128 characters.
    pub fn begin(&self, redirect: &str, state: &str, verifier: &Secret, nonce: Option<&str>) -> Result<Url> {
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
            verifier.expose().to_owned(),
        ));
        let request =
            self.client.authorize_url(|| CsrfToken::new(state.to_owned())).set_pkce_challenge(challenge);
        let request = request
            .set_redirect_uri(redirect_uri(redirect)?)
            .add_scopes(self.scopes.iter().cloned().map(Scope::new));
        // OpenID Connect gives a refresh token only with that prompt.
        let prompt =
            self.scopes.iter().any(|scope| scope == "offline_access").then_some(("prompt", "consent"));
        let more = self.target().chain(prompt).chain(nonce.map(|nonce| ("nonce", nonce)));
        Ok(more.fold(request, |request, (name, value)| request.add_extra_param(name, value)).url().0)
    }

    pub async fn finish(&self, redirect: &str, code: &Secret, verifier: &Secret) -> Result<Tokens> {
        let request = self.client.exchange_code(AuthorizationCode::new(code.expose().to_owned()));
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(verifier.expose().to_owned()));
        let request =
            self.target().fold(request, |request, (name, value)| request.add_extra_param(name, value));
        tokens(request.set_redirect_uri(redirect_uri(redirect)?).request_async(&self.http).await)
    }

    /// A grant that the issuer no longer honours is a `conflict`.
    pub async fn refresh(&self, token: &str) -> Result<Tokens> {
        let token = RefreshToken::new(token.to_owned());
        let request = self.client.exchange_refresh_token(&token);
        let request =
            self.target().fold(request, |request, (name, value)| request.add_extra_param(name, value));
        tokens(request.request_async(&self.http).await)
    }

    fn target(&self) -> impl Iterator<Item = (&str, &str)> {
        self.target.iter().map(|(name, value)| (*name, value.as_str()))
    }
}

fn redirect_uri(text: &str) -> Result<std::borrow::Cow<'static, RedirectUrl>> {
    RedirectUrl::new(text.to_owned())
        .map(std::borrow::Cow::Owned)
        .map_err(|error| Error::invalid(error).within("redirect_uri"))
}

/// No error quotes the answer, which may hold a token.
fn tokens(answer: Result<Answer, RequestTokenError<Error, BasicErrorResponse>>) -> Result<Tokens> {
    let answer = answer.map_err(|error| match error {
        RequestTokenError::ServerResponse(refusal) => {
            let is_final = *refusal.error() == BasicErrorResponseType::InvalidGrant;
            let code = if is_final { ErrorCode::Conflict } else { ErrorCode::Unavailable };
            Error::new(
                code,
                format!("the issuer refused to give a token: {}", clip(refusal.error().as_ref(), 64)),
            )
        }
        RequestTokenError::Request(error) => {
            Error::unavailable("the issuer cannot be asked for a token").because(error)
        }
        _ => Error::unavailable("the issuer answered without a token"),
    })?;
    Ok(Tokens {
        access: answer.access_token().secret().clone().into(),
        refresh: answer.refresh_token().map(|token| token.secret().clone().into()),
        id: answer.extra_fields().id_token.clone().map(Secret::from),
        life: answer.expires_in(),
    })
}

impl<'a> AsyncHttpClient<'a> for Http {
    type Error = Error;
    type Future = BoxFuture<'a, Result<HttpResponse>>;

    fn call(&'a self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let request = reqwest::RequestBuilder::from_parts(
                self.0.clone(),
                request.try_into().map_err(Error::internal)?,
            );
            let (status, text) = super::send(request).await?;
            let mut response = HttpResponse::new(text.into_bytes());
            *response.status_mut() = status;
            Ok(response)
        })
    }
}
