//! The layer that verifies a request's bearer token. Nothing else makes a caller over HTTP.

mod cache;
mod claims;
mod key_set;
mod keys;
mod kind;
mod signed;
mod verifier;

use std::sync::Arc;

use axum::Extension;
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

/// The request goes on with an `Arc<Verified>` among its extensions.
pub async fn verify(
    State((verifier, resource, surface)): State<(Arc<Verifier>, Arc<ProtectedResource>, Surface)>,
    Extension(connection): Extension<Activity>,
    mut request: Request,
    next: Next,
) -> Response {
    match verified(&verifier, &resource, surface, request.headers_mut(), &connection).await {
        Ok(verified) => {
            request.extensions_mut().insert(verified);
            next.run(request).await
        }
        Err(refusal) => challenge(&resource, surface, refusal),
    }
}

/// It takes the header away. From here on the token is a `Secret`, which cannot be logged or serialized.
pub async fn verified(
    verifier: &Verifier,
    resource: &ProtectedResource,
    surface: Surface,
    headers: &mut HeaderMap,
    connection: &Activity,
) -> Result<Arc<Verified>, Refusal> {
    let mut verified = verifier.verify(bearer(headers)?, surface).await?;
    // A person's call need not be in any conversation.
    if let Some(name) = &resource.conversation_header
        && (surface != Surface::Api || headers.contains_key(name))
    {
        verified = in_conversation(&verified, headers, name)?;
    }
    headers.remove(AUTHORIZATION);
    connection.note_token();
    Ok(verified)
}

pub fn challenge(resource: &ProtectedResource, surface: Surface, refusal: Refusal) -> Response {
    // The metadata is the MCP endpoint's, and would lead a client of the API to the wrong token.
    let challenge = resource
        .challenge(&refusal)
        .map(|own| if surface == Surface::Api { "Bearer".to_owned() } else { own });
    (AppendHeaders(challenge.map(|challenge| (WWW_AUTHENTICATE, challenge))), refusal).into_response()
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
