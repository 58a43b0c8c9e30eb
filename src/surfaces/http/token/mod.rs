//! The layer that verifies a request's bearer token. Nothing else makes a caller over HTTP.

mod cache;
mod claims;
mod key_set;
mod keys;
mod kind;
mod verifier;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};

pub use cache::Verified;
pub use verifier::Verifier;

use super::connections::Activity;
use super::refusal::{Refusal, single};
use super::resource::ProtectedResource;
use crate::model::identity::{Caller, Surface};

/// The request goes on with an `Arc<Verified>` among its extensions, and without its header.
/// From here on the token is a `Secret`, which cannot be logged or serialized.
pub async fn verify(
    State(state): State<(Arc<Verifier>, Arc<ProtectedResource>, Surface)>,
    mut request: Request,
    next: Next,
) -> Response {
    let (verifier, resource, surface) = state;
    let verified = match bearer(request.headers()) {
        Ok(token) => verifier.verify(token, surface).await,
        Err(refusal) => Err(refusal),
    };
    let verified = verified.and_then(|verified| match &resource.conversation_header {
        // A person's call need not be in any conversation.
        Some(name) if surface != Surface::Api || request.headers().contains_key(name) => {
            in_conversation(&verified, request.headers(), name)
        }
        _ => Ok(verified),
    });
    match verified {
        Ok(verified) => {
            request.headers_mut().remove(AUTHORIZATION);
            if let Some(connection) = request.extensions().get::<Activity>() {
                connection.note_token();
            }
            request.extensions_mut().insert(verified);
            next.run(request).await
        }
        Err(refusal) => {
            // The metadata is the MCP endpoint's, and would lead a client of the API to the wrong token.
            let challenge = resource
                .challenge(&refusal)
                .map(|own| if surface == Surface::Api { "Bearer".to_owned() } else { own });
            let challenge = challenge.map(|challenge| (WWW_AUTHENTICATE, challenge));
            (AppendHeaders(challenge), refusal).into_response()
        }
    }
}

fn in_conversation(
    verified: &Verified,
    headers: &HeaderMap,
    name: &HeaderName,
) -> Result<Arc<Verified>, Refusal> {
    let id = single(headers, name)?.and_then(|id| id.parse().ok()).ok_or_else(|| {
        Refusal::Malformed(format!("the {name} header must name the conversation, in at most 256 bytes"))
    })?;
    let mut caller = Caller::clone(&verified.caller);
    caller.conversation = Some(id);
    Ok(Arc::new(Verified { caller: Arc::new(caller), account: verified.account.clone(), ..*verified }))
}

fn bearer(headers: &HeaderMap) -> Result<&str, Refusal> {
    match single(headers, &AUTHORIZATION)?.and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(Refusal::NoToken),
    }
}
