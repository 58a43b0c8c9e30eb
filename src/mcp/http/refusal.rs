//! Why a request never reached the gate, as an HTTP status and a JSON-RPC error.

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use rmcp::model::{ErrorCode as RpcCode, JsonRpcError, RequestId};

use super::resource::Resource;
use crate::error::{Error, ErrorCode};
use crate::limits::Limit;
use crate::mcp::server::protocol_error;
use crate::newtypes::clip;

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
    Unparsable(Error),
    Malformed(String),
    HeaderMismatch(&'static str, Option<RequestId>),
    TooLarge(&'static str, Limit),
    TooSlow,
    /// The caller has this many of these already.
    ActorFull(usize, &'static str),
    ServerFull(usize, &'static str),
    Fault(Error),
}

impl Refusal {
    pub fn response(self, resource: &Resource) -> Response {
        let (status, error) = self.describe();
        let cause = clip(error.message(), 512);
        match self {
            // Every client's first request has no token.
            Self::NoToken | Self::NoRoute => {
                tracing::info!(status = status.as_u16(), ?cause, "refused a request")
            }
            _ => tracing::warn!(status = status.as_u16(), ?cause, "refused a request"),
        }
        let challenge = |error| Some((WWW_AUTHENTICATE, resource.challenge(error)));
        let header = match self {
            Self::NoToken => challenge(None),
            Self::InvalidToken(_) => challenge(Some(("invalid_token", cause))),
            Self::MissingScope(_) => challenge(Some(("insufficient_scope", cause))),
            Self::ActorFull(..) | Self::ServerFull(..) | Self::NoKeys => Some((RETRY_AFTER, "1".to_owned())),
            _ => None,
        };
        let (code, id) = match self {
            Self::HeaderMismatch(_, id) => (RpcCode::HEADER_MISMATCH, id),
            Self::Unparsable(_) => (RpcCode::PARSE_ERROR, None),
            _ if status.is_server_error() => (RpcCode::INTERNAL_ERROR, None),
            _ => (RpcCode::INVALID_REQUEST, None),
        };
        let mut error = protocol_error(error);
        error.code = code;
        (status, AppendHeaders(header), Json(JsonRpcError::new(id, error))).into_response()
    }

    fn describe(&self) -> (StatusCode, Error) {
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
            Self::Unparsable(error) => (Status::BAD_REQUEST, error.clone()),
            Self::Malformed(why) => (Status::BAD_REQUEST, Error::invalid(why)),
            Self::HeaderMismatch(name, _) => {
                (Status::BAD_REQUEST, Error::invalid(format!("the {name} header does not match the body")))
            }
            Self::TooLarge(what, limit) => (Status::PAYLOAD_TOO_LARGE, limit.exceeded(what)),
            Self::TooSlow => (Status::REQUEST_TIMEOUT, Error::invalid("the body did not arrive in time")),
            Self::ActorFull(most, what) => (
                Status::TOO_MANY_REQUESTS,
                Error::unavailable(format!("this account is at its limit of {most} {what}")),
            ),
            Self::ServerFull(most, what) => (
                Status::SERVICE_UNAVAILABLE,
                Error::unavailable(format!("the server is at its limit of {most} {what}")),
            ),
            Self::Fault(error) => (Status::INTERNAL_SERVER_ERROR, error.clone()),
        }
    }
}

/// A header's one value. With two, a proxy in front might have gone by the other.
pub fn single<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Refusal> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(|value| value.to_str()), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value)),
        _ => Err(Refusal::Malformed(format!("the {name} header must be given once, in ASCII"))),
    }
}
