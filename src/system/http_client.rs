//! The settings of every HTTP request that the gateway makes with a secret in it.

use reqwest::{Client, ClientBuilder, Url, redirect, retry};

use crate::model::config::web::is_loopback;

pub const USER_AGENT: &str = concat!("animus-gate/", env!("CARGO_PKG_VERSION"));

/// Each request is sent once. A redirect would take its headers to an address that the settings do
/// not name, and perhaps from https to http.
pub fn builder(url: &Url) -> ClientBuilder {
    let builder =
        Client::builder().user_agent(USER_AGENT).redirect(redirect::Policy::none()).retry(retry::never());
    if is_direct(url) { builder.no_proxy() } else { builder }
}

/// A proxy's loopback is not ours, and it would read the secrets in a plain HTTP request.
pub fn is_direct(url: &Url) -> bool {
    url.scheme() == "http" || url.host_str().is_some_and(is_loopback)
}
