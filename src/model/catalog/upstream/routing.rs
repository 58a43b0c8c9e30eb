//! Which upstream a resource belongs to. Its URI is served as the upstream wrote it, with no prefix.

use std::sync::Arc;

use super::uri::ResourceUri;
use crate::base::error::{Error, Result};
use crate::model::catalog::Catalog;
use crate::model::catalog::lock::ServerPin;
use crate::model::config::upstream::{Served, Upstream, UpstreamName};

/// The scheme of the gateway's own resources, which no upstream can have.
pub const OWN_SCHEME: &str = "animus";

/// A configured upstream. It is a group of actions even before it is pinned.
pub struct Server {
    pub name: UpstreamName,
    pub settings: Arc<Upstream>,
    pub pin: ServerPin,
}

impl Server {
    /// What its URIs start with.
    fn claims(&self) -> Vec<String> {
        if self.settings.uris.is_empty() {
            return self.pin.schemes.iter().map(|scheme| format!("{scheme}:")).collect();
        }
        self.settings.uris.clone()
    }
}

impl Catalog {
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    pub fn resource_servers(&self) -> impl Iterator<Item = &Server> + Clone {
        self.servers.iter().filter(|server| server.settings.serves(Served::Resources))
    }

    /// The longest claim wins. An upstream that has no rival and no `uris` gets every URI.
    pub fn server_of(&self, uri: &ResourceUri) -> Result<&UpstreamName> {
        let missing = || Error::not_found("resource", uri.sent());
        if uri.scheme() == OWN_SCHEME {
            return Err(missing());
        }
        let fit = |server: &Server| match self.resource_servers().count() {
            1 if server.settings.uris.is_empty() => Some(0),
            _ => server.claims().iter().filter(|start| uri.seen().starts_with(*start)).map(String::len).max(),
        };
        let best = self.resource_servers().filter_map(fit).max().ok_or_else(missing)?;
        let mut fitting = self.resource_servers().filter(|server| fit(server) == Some(best));
        match (fitting.next(), fitting.next()) {
            (Some(only), None) => Ok(&only.name),
            _ => Err(Error::unavailable("two upstreams claim this URI; the operator parts them with `uris`")),
        }
    }

    /// A problem for each claim that another upstream makes too.
    pub(super) fn disputed_claims(&self, name: &UpstreamName) -> Vec<String> {
        let own: Vec<_> =
            self.resource_servers().filter(|it| it.name == *name).flat_map(Server::claims).collect();
        let others = self.resource_servers().filter(|other| other.name != *name);
        let claims = others.flat_map(|other| other.claims().into_iter().map(move |start| (other, start)));
        let problem = |(other, start): (&Server, String)| {
            format!("`{}` also has resources that start with `{start}`; part them with `uris`", other.name)
        };
        claims.filter(|(_, start)| own.contains(start)).map(problem).collect()
    }
}
