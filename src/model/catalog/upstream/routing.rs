//! Which upstream a resource belongs to. Its URI is served as the upstream wrote it, with no prefix.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::uri::ResourceUri;
use crate::base::error::{Error, Result};
use crate::model::catalog::Catalog;
use crate::model::catalog::lock::ServerPin;
use crate::model::config::upstream::{Served, Upstream, UpstreamName};

/// The scheme of the gateway's own resources, which no upstream can have.
pub const OWN_SCHEME: &str = "animus";
/// The scheme of the pages that a client shows for a tool's result. Many servers have it.
pub const VIEW_SCHEME: &str = "ui";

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

    /// A tool's view is its server's. Otherwise the longest claim wins.
    /// An upstream that has no rival and no `uris` gets every URI.
    pub fn server_of(&self, uri: &ResourceUri) -> Result<&UpstreamName> {
        let missing = || Error::not_found("resource", uri.sent());
        if uri.scheme() == OWN_SCHEME {
            return Err(missing());
        }
        let mut viewers = BTreeSet::from_iter(self.servers_with_view(uri)).into_iter();
        match (viewers.next(), viewers.next()) {
            (None, _) => {}
            (Some(own), None) => {
                return self
                    .resource_servers()
                    .map(|it| &it.name)
                    .find(|name| *name == own)
                    .ok_or_else(missing);
            }
            _ => return Err(Error::unavailable("tools of two upstreams have this view")),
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

    fn servers_with_view(&self, uri: &ResourceUri) -> impl Iterator<Item = &UpstreamName> {
        let tools = (uri.scheme() == VIEW_SCHEME).then(|| self.tools.values()).into_iter().flatten();
        let is_it = |view: &str| ResourceUri::parse(view).is_ok_and(|view| view.seen() == uri.seen());
        tools.filter(move |tool| tool.pin.view().is_some_and(is_it)).map(|tool| &tool.server)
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
        claims
            .filter(|(_, start)| own.contains(start) && start.strip_suffix(':') != Some(VIEW_SCHEME))
            .map(problem)
            .collect()
    }
}
