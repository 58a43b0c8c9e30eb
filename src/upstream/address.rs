//! A remote upstream's URL and headers, with their secrets filled in.

use std::sync::Arc;

use percent_encoding::AsciiSet;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::credential::Credential;
use super::instance::UpstreamInstance;
use super::masks::{Masks, Secrets};
use crate::base::error::{Error, Result};
use crate::model::config::upstream::Endpoint;
use crate::system::http_pool::Target;
use crate::system::rpc::headers;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a request goes and with which headers, for one credential.
pub struct Address {
    pub url: Url,
    pub target: Target,
    pub credential: Option<Arc<Credential>>,
    pub masks: Arc<Masks>,
}

impl Address {
    pub fn new(instance: &UpstreamInstance, credential: Option<&Arc<Credential>>) -> Result<Arc<Self>> {
        let Endpoint::Remote(remote) = &instance.upstream.endpoint else {
            return Err(Error::internal("the upstream is not remote"));
        };
        let mut secrets = Secrets::with(
            credential.map(|credential| &**credential),
            &instance.host.variables,
            &instance.host.vault,
        );
        let as_written = |text: &str| Ok(text.to_owned());
        let mut headers = HeaderMap::from_iter([
            (ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
            (CONTENT_TYPE, HeaderValue::from_static(headers::JSON)),
        ]);
        for (name, template) in &remote.headers {
            let unfit =
                || Error::unavailable(format!("the header {name:?} has a character that no header can"));
            let value = secrets.expand(template, as_written, str::to_owned)?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| unfit())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| unfit())?, value);
        }
        let mut url = remote.url.clone();
        let encode = |secret: &str| utf8_percent_encode(secret, RESERVED).to_string();
        url.set_query(
            remote
                .query
                .as_ref()
                .map(|query| secrets.expand(query, as_written, encode))
                .transpose()?
                .as_deref(),
        );
        let target = instance.host.connections.target(&url, headers)?;
        Ok(Arc::new(Self { url, target, credential: credential.cloned(), masks: secrets.masks()?.into() }))
    }
}
