//! The forms of a response: one JSON message, or a stream of events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};

use crate::base::newtypes::clip;
use crate::surfaces::http::{Refusal, with_error_body};
use crate::surfaces::mcp::answer::Answer;
use crate::surfaces::mcp::message::Rejected;
use crate::system::rpc::{Id, RpcCode, RpcError, headers};

/// Well within the minute after which proxies give up on a silent stream.
const BETWEEN_PINGS: Duration = Duration::from_secs(15);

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

/// Gives each refusal a JSON-RPC error as its body.
pub fn describe_refusal(response: Response) -> Response {
    with_error_body(response, |response, error| {
        let code = if response.status().is_server_error() {
            RpcCode::INTERNAL_ERROR
        } else {
            RpcCode::INVALID_REQUEST
        };
        Answer::failure(response.extensions().get(), &RpcError::with_code(code, error)).line
    })
}
