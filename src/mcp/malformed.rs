//! A `tools/call` whose parameters do not parse. rmcp would refuse it before any handler ran,
//! leaving no audit record, so each transport first makes it a call that the gate refuses.

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json;

/// The `_meta` key that marks such a call. A client that sets it only has its own call refused.
pub const MARK: &str = "animus/malformed";

/// Whether the message had to be changed. A null parameter is only taken as absent.
pub fn mend(message: &mut Value) -> bool {
    let parses = |params: &Value| CallToolRequestParams::deserialize(params).is_ok();
    if message["method"] != "tools/call" || parses(&message["params"]) {
        return false;
    }
    let params = &mut message["params"];
    if let Value::Object(members) = params {
        members.retain(|_, value| !value.is_null());
    }
    if !parses(params) {
        let mut meta = params["_meta"].as_object().cloned().unwrap_or_default();
        meta.insert(MARK.to_owned(), true.into());
        *params = json!({"name": params["name"].as_str().unwrap_or_default(), "_meta": meta});
    }
    true
}

/// A transport that mends what it receives.
pub struct Mending<T>(pub T);

impl<T: Transport<RoleServer>> Transport<RoleServer> for Mending<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        item: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        self.0.send(item)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.0.receive().await?;
        let JsonRpcMessage::Request(request) = &message else { return Some(message) };
        let ClientRequest::CustomRequest(_) = request.request else { return Some(message) };
        let mended = json::value(&message).ok().and_then(|mut value| mend(&mut value).then_some(value));
        Some(mended.and_then(|value| json::typed(value).ok()).unwrap_or(message))
    }

    fn close(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send {
        self.0.close()
    }
}
