//! URLs and origins in the settings.

use std::net::IpAddr;

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::error::{Error, Result};

/// An https URL, or an http URL on loopback.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct SecureUrl(pub Url);

impl TryFrom<String> for SecureUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        secure_url("this", &text).map(Self)
    }
}

/// The URL as it was written, since an audience is compared as text, and as it parses.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct ResourceUrl {
    pub text: String,
    pub url: Url,
}

impl TryFrom<String> for ResourceUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let url = secure_url("`resource`", &text)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(Error::invalid("`resource` cannot have a query or a fragment"));
        }
        Ok(Self { text, url })
    }
}

/// An origin as a browser writes it: lower case, with no path and no default port.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct WebOrigin(pub String);

impl TryFrom<String> for WebOrigin {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let url = Url::parse(&text).ok().filter(|url| url.path() == "/" && !text.contains('*'));
        let origin = url.map(|url| url.origin()).filter(|origin| origin.is_tuple());
        origin.map(|origin| Self(origin.ascii_serialization())).ok_or_else(|| {
            Error::invalid(format!("`{text}` is not an origin such as https://app.example.com"))
        })
    }
}

/// Whether a URL's host can only be this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// Tokens and keys do not cross a network bare.
pub(super) fn secure_url(what: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| Error::invalid(format!("{what} is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::invalid(format!("{what} cannot hold a user name or password")));
    }
    match url.scheme() {
        "https" => Ok(url),
        "http" if url.host_str().is_some_and(is_loopback) => Ok(url),
        _ => Err(Error::invalid(format!("{what} must be an https URL, or an http URL on loopback"))),
    }
}
