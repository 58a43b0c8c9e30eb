//! One cleared call on its way. It may take several requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::header::HeaderMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::answer::Response;
use super::connection::{Connection, Exchange};
use super::credential::Credential;
use super::inbox::Listener;
use crate::gate::Cleared;
use crate::model::catalog::UpstreamTool;
use crate::system::rpc::headers;

pub struct Outgoing<'a> {
    pub connection: &'a Connection,
    pub cleared: &'a Cleared,
    pub credential: Option<&'a Arc<Credential>>,
    /// Once one request has gone out, no later failure makes the call one that was not sent.
    pub has_begun: AtomicBool,
}

impl Outgoing<'_> {
    pub async fn send(&self, params: impl Serialize) -> Response {
        let Self { connection, cleared, credential, .. } = *self;
        let tool = cleared.tool();
        let exchange = Exchange {
            method: tool.offer.method(),
            params,
            meta: cleared.meta().clone(),
            routing: &|| routing_headers(tool, cleared.arguments()),
            credential,
            listener: Listener { progress: cleared.progress().cloned(), asker: cleared.asker().cloned() },
            cancel: cleared.cancel().clone(),
            silence: tool.upstream.timeout,
            longest: tool.upstream.longest_call,
        };
        let is_later = self.has_begun.swap(true, Ordering::Relaxed);
        connection
            .exchange(exchange)
            .await
            .map_err(|failed| if is_later { failed.after_sending() } else { failed })
    }
}

fn routing_headers(tool: &UpstreamTool, arguments: &Value) -> HeaderMap {
    let parameters = tool.definition().map(|pinned| headers::parameters(&pinned.input_schema, arguments));
    let parameters = parameters
        .into_iter()
        .flatten()
        .filter_map(|each| Some((each.header, headers::encode(each.value?)?)));
    let name = if tool.offer.is_pinned() { Some(json!(tool.name)) } else { arguments.get("uri").cloned() };
    parameters.chain(name.as_ref().and_then(headers::encode).map(|name| (headers::NAME, name))).collect()
}
