//! The gateway as an MCP client. It offers an upstream nothing: no roots, sampling or elicitation.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    ClientConfig, ClientResult, ErrorCode, Implementation, ProgressNotificationParam, ProgressToken,
    ProtocolVersion, ServerNotification, ServerRequest,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ErrorData, RoleClient, Service};
use tokio::sync::mpsc::UnboundedSender;

use super::credentials::Masks;
use crate::config::upstream::Remote;
use crate::error::{Error, Result};
use crate::limits;

#[derive(Default)]
pub struct Session {
    /// Where the progress of each call in flight goes.
    pub listeners: Mutex<HashMap<ProgressToken, UnboundedSender<ProgressNotificationParam>>>,
    pub tools_changed: AtomicBool,
}

impl Service<RoleClient> for Session {
    async fn handle_request(
        &self,
        request: ServerRequest,
        _: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        match request {
            ServerRequest::PingRequest(_) => Ok(ClientResult::empty(())),
            _ => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "this client only calls tools", None)),
        }
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        match notification {
            ServerNotification::ToolListChangedNotification(_) => {
                self.tools_changed.store(true, Ordering::Relaxed)
            }
            ServerNotification::ProgressNotification(report) => {
                if let Some(listener) = self.listeners.lock().get(&report.params.progress_token) {
                    let _ = listener.send(report.params);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.protocol_version = ProtocolVersion::V_2025_11_25;
        config.client_info = Implementation::new("animus-gate", env!("CARGO_PKG_VERSION"));
        config
    }
}

pub fn http(remote: &Remote, masks: &mut Masks) -> Result<StreamableHttpClientTransport<reqwest::Client>> {
    let mut headers = HashMap::new();
    for (name, template) in &remote.headers {
        let unfit = || Error::unavailable(format!("the header {name:?} has a character that no header can"));
        let value = masks.expand(template, |text| Ok(text.to_owned()))?;
        let mut value = HeaderValue::try_from(value.trim()).map_err(|_| unfit())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| unfit())?, value);
    }
    let config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str())
        .custom_headers(headers)
        .max_concurrent_requests(1024)
        .max_sse_event_size(limits::MESSAGE.max)
        .max_json_response_size(limits::MESSAGE.max)
        // Recovering a session would send the call again.
        .reinit_on_expired_session(false);
    // A redirect would take the headers to an address that the config does not name.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build();
    Ok(StreamableHttpClientTransport::with_client(client.map_err(Error::unavailable)?, config))
}
