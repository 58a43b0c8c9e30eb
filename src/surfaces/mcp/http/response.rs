//! The forms of a response: one JSON message, or a stream of events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};

use crate::base::error::Error;
use crate::base::limits::SMALL_MESSAGE;
use crate::base::newtypes::clip;
use crate::surfaces::http::{Refusal, Share};
use crate::surfaces::mcp::answer::Answer;
use crate::surfaces::mcp::message::Rejected;
use crate::system::rpc::{Id, RpcCode, RpcError, headers};

/// Well within the minute after which proxies give up on a silent stream.
const BETWEEN_PINGS: Duration = Duration::from_secs(15);

/// A request's shares of the calls and of the bytes in flight.
pub type Shares = Box<[Share; 2]>;

/// Bytes to write, with the shares that are theirs until they have been written.
struct Unsent {
    bytes: Vec<u8>,
    _shares: Shares,
}

pub fn json(status: StatusCode, line: impl Into<Bytes>) -> Response {
    (status, [(CONTENT_TYPE, HeaderValue::from_static(headers::JSON))], Body::from(line.into()))
        .into_response()
}

/// `held` is kept for as long as the stream is open.
pub fn events(events: impl Stream<Item = Bytes> + Send + 'static, held: impl Send + 'static) -> Response {
    let with_pings = stream::unfold((Box::pin(events), held), |(mut events, held)| async move {
        let next = tokio::time::timeout(BETWEEN_PINGS, events.next()).await;
        let event = next.unwrap_or(Some(Bytes::from_static(b":\n\n")))?;
        Some((Ok::<_, Infallible>(event), (events, held)))
    });
    let headers = [
        (CONTENT_TYPE, headers::EVENT_STREAM),
        (CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(with_pings)).into_response()
}

pub fn event(line: &[u8]) -> Vec<u8> {
    [b"data: ", line, b"\n"].concat()
}

/// A large answer counts against its caller until it is written, so that a client which does not
/// read cannot pile them up. The kernel takes a small one at once.
pub fn counted(bytes: Vec<u8>, shares: Shares) -> Bytes {
    if bytes.len() > SMALL_MESSAGE {
        Bytes::from_owner(Unsent { bytes, _shares: shares })
    } else {
        bytes.into()
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// For a message that breaks the protocol.
pub fn rejected(Rejected { id, error }: Rejected) -> Response {
    tracing::warn!(cause = ?clip(&error.message, 512), "refused a message");
    json(StatusCode::BAD_REQUEST, Answer::failure(id.as_ref(), &error).line)
}

/// For a request whose id is known.
pub fn refused(id: Option<Id>, refusal: Refusal) -> Response {
    let mut response = refusal.into_response();
    id.map(|id| response.extensions_mut().insert(id));
    response
}

/// The layer that gives each refusal a JSON-RPC error as its body.
pub async fn describe_refusal(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let Some(error) = response.extensions_mut().remove::<Error>() else { return response };
    let code =
        if response.status().is_server_error() { RpcCode::INTERNAL_ERROR } else { RpcCode::INVALID_REQUEST };
    let line = Answer::failure(response.extensions().get(), &RpcError::with_code(code, &error)).line;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(headers::JSON));
    response.headers_mut().insert(CONTENT_LENGTH, line.len().into());
    response.map(|_| line.into())
}
