//! Why a request never reached the gate, as an HTTP status and an error.

use axum::Extension;
use axum::http::header::{ALLOW, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};

use crate::base::error::{Error, ErrorCode};
use crate::base::limits::Limit;
use crate::base::newtypes::clip;

/// No text in one of these comes from a token.
#[derive(Debug)]
pub enum Refusal {
    NoRoute,
    ForeignHost,
    ForeignOrigin,
    NoToken,
    InvalidToken(String),
    MissingScope(String),
    NoKeys,
    /// Another actor's session is unknown too.
    UnknownSession,
    NotJsonType,
    /// The methods that are served.
    WrongMethod(&'static str),
    /// The media types that the client must accept.
    NotAcceptable(&'static str),
    Malformed(String),
    TooLarge(&'static str, Limit),
    TooSlow,
    /// The caller has this many of these already.
    AccountFull(usize, &'static str),
    TenantFull(usize, &'static str),
    ServerFull(usize, &'static str),
    /// The store cannot be used.
    Unavailable(Error),
    Fault(Error),
}

/// The response has no body. Each surface writes its own, from the [`Error`] among the extensions.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, error) = self.describe();
        let cause = clip(error.message(), 512);
        match self {
            // Every client's first request has no token.
            Self::NoToken | Self::NoRoute => {
                tracing::info!(status = status.as_u16(), ?cause, "refused a request")
            }
            _ => tracing::warn!(status = status.as_u16(), ?cause, "refused a request"),
        }
        let header = match self {
            Self::AccountFull(..)
            | Self::TenantFull(..)
            | Self::ServerFull(..)
            | Self::NoKeys
            | Self::Unavailable(_) => Some((RETRY_AFTER, "1")),
            Self::WrongMethod(served) => Some((ALLOW, served)),
            _ => None,
        };
        (status, AppendHeaders(header), Extension(error), ()).into_response()
    }
}

impl Refusal {
    pub fn describe(&self) -> (StatusCode, Error) {
        use StatusCode as Status;
        let forbidden = |message: &str| Error::new(ErrorCode::Forbidden, message);
        let unknown = |message: &str| (Status::NOT_FOUND, Error::new(ErrorCode::NotFound, message));
        match self {
            Self::NoRoute => unknown("nothing is served at this path"),
            Self::ForeignHost => (
                Status::FORBIDDEN,
                forbidden("the Host header is neither loopback nor the host of `http.resource`"),
            ),
            Self::ForeignOrigin => {
                (Status::FORBIDDEN, forbidden("the Origin is not in `http.allowed_origins`"))
            }
            Self::NoToken => {
                (Status::UNAUTHORIZED, forbidden("send a bearer token in the Authorization header"))
            }
            Self::InvalidToken(why) => (Status::UNAUTHORIZED, forbidden(why)),
            Self::MissingScope(scope) => {
                (Status::FORBIDDEN, forbidden(&format!("the token lacks the scope `{scope}`")))
            }
            Self::NoKeys => {
                (Status::SERVICE_UNAVAILABLE, Error::unavailable("the issuer's keys cannot be read"))
            }
            Self::UnknownSession => unknown("session not found; start a new one"),
            Self::NotJsonType => {
                (Status::UNSUPPORTED_MEDIA_TYPE, Error::invalid("the Content-Type must be application/json"))
            }
            Self::WrongMethod(served) => (
                Status::METHOD_NOT_ALLOWED,
                Error::invalid(format!("this request's method must be {served}")),
            ),
            Self::NotAcceptable(types) => {
                (Status::NOT_ACCEPTABLE, Error::invalid(format!("the Accept header must list {types}")))
            }
            Self::Malformed(why) => (Status::BAD_REQUEST, Error::invalid(why)),
            Self::TooLarge(what, limit) => (Status::PAYLOAD_TOO_LARGE, limit.exceeded(what)),
            Self::TooSlow => (Status::REQUEST_TIMEOUT, Error::invalid("the body did not arrive in time")),
            Self::AccountFull(most, what) => (
                Status::TOO_MANY_REQUESTS,
                Error::unavailable(format!("this account is at its limit of {most} {what}")),
            ),
            Self::TenantFull(most, what) => (
                Status::TOO_MANY_REQUESTS,
                Error::unavailable(format!("this tenant is at its limit of {most} {what}")),
            ),
            Self::ServerFull(most, what) => (
                Status::SERVICE_UNAVAILABLE,
                Error::unavailable(format!("the server is at its limit of {most} {what}")),
            ),
            Self::Unavailable(error) => (Status::SERVICE_UNAVAILABLE, error.clone()),
            Self::Fault(error) => (Status::INTERNAL_SERVER_ERROR, error.clone()),
        }
    }
}

/// Gives a response that is a refusal its JSON body.
pub fn with_error_body(mut response: Response, write: impl FnOnce(&Response, &Error) -> Vec<u8>) -> Response {
    let Some(error) = response.extensions_mut().remove::<Error>() else { return response };
    let body = write(&response, &error);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    response.map(|_| body.into())
}

/// A header's one value. With two, a proxy in front might have gone by the other.
pub fn single<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a str>, Refusal> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(|value| value.to_str()), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value)),
        _ => Err(Refusal::Malformed(format!("the {name} header must be given once, in ASCII"))),
    }
}
