//! Reserves a connection for a call, and sends the call once the gate has cleared it.

use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use super::arguments;
use super::delivery::Reserved;
use super::facts::FactsClient;
use super::instance::{Host, UpstreamInstance};
use super::masks::Variables;
use super::pool::Pool;
use super::serial_lock::SerialLocks;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::Object;
use crate::gate::FetchedFacts;
use crate::gate::{Reservation, UpstreamRequest, Upstreams};
use crate::model::catalog::{Catalog, UpstreamTool};
use crate::model::config::Project;
use crate::model::config::facts::FactsConfig;
use crate::model::identity::{Account, Caller};
use crate::store::vault::Vault;
use crate::system::telemetry::Gauges;

/// It starts nothing until a call has passed the gate's screening.
pub struct Proxy {
    host: Arc<Host>,
    pool: Arc<Pool>,
    serial_locks: SerialLocks,
    facts: FactsClient,
}

impl Proxy {
    /// `program` is the `animus` binary.
    pub fn new(project: Project, program: &Path, vault: Arc<Vault>) -> Self {
        Self {
            facts: FactsClient::new(project.clone(), Arc::clone(&vault)),
            host: Host::new(project, program, vault, Variables::new()),
            pool: Arc::default(),
            serial_locks: SerialLocks::default(),
        }
    }

    fn instance(&self, tool: &UpstreamTool, owner: Option<&Account>) -> UpstreamInstance {
        UpstreamInstance::new(&self.host, &tool.server, &tool.upstream, owner)
    }

    async fn wait_for(&self, tool: &Arc<UpstreamTool>, caller: &Caller) -> Result<Reserved> {
        let instance = self.instance(tool, caller.account());
        let limit = tool.upstream.timeout;
        let busy = |_| instance.failure(format_args!("was busy with other calls for {} s", limit.as_secs()));
        let serial_lock = match tool.upstream.serial {
            true => Some(timeout(limit, self.serial_locks.lock(&instance)).await.map_err(busy)??),
            false => None,
        };
        let credentials = &self.host.credentials;
        let mut may_reconnect = true;
        loop {
            let credential = credentials.get(&tool.server, &tool.upstream, caller).await?;
            let instance = UpstreamInstance { credential: credential.clone(), ..instance.clone() };
            let pooled = timeout(limit, self.pool.acquire(&instance)).await.map_err(busy)?;
            let was_open = pooled.connected().is_some();
            let listing = match pooled.current_listing(&instance).await {
                // A remote server may have forgotten the session since it was last used.
                Err(_)
                    if was_open
                        && tool.upstream.program().is_none()
                        && std::mem::take(&mut may_reconnect) =>
                {
                    continue;
                }
                listing => listing?,
            };
            if let Some(credential) = &credential
                && credentials.is_withdrawn(credential).await
            {
                continue;
            }
            if let Some(fit) = listing.fit(tool) {
                // The waits may have outlasted a token, and a remote server can be sent a newer one.
                let credential = match tool.upstream.program() {
                    None if credential.as_ref().is_some_and(|it| it.is_due()) => {
                        credentials.get(&tool.server, &tool.upstream, caller).await?
                    }
                    _ => credential,
                };
                return Ok(Reserved { connection: pooled, credential, serial_lock, fit });
            }
            // The server may have been upgraded and pinned again since this process started.
            if !pooled.predates(&instance) {
                return Err(stale_pin(tool));
            }
            pooled.retire();
        }
    }
}

impl Upstreams for Proxy {
    fn request(
        &self,
        catalog: &Catalog,
        tool: &Arc<UpstreamTool>,
        owner: Option<&Account>,
        arguments: Object,
    ) -> Result<UpstreamRequest> {
        arguments::request(catalog, tool, &self.instance(tool, owner), arguments)
    }

    fn ready(&self, tool: &Arc<UpstreamTool>, caller: &Caller) -> Option<Box<dyn Reservation>> {
        let mut instance = self.instance(tool, caller.account());
        if tool.upstream.credential.is_some() {
            instance.credential = Some(self.host.credentials.cached(&tool.server, &tool.upstream, caller)?);
        }
        let pooled = self.pool.existing(&instance).filter(|_| !tool.upstream.serial)?;
        let listing = pooled.listing.fresh(pooled.connected()?)?;
        listing.fit(tool).map(|fit| {
            Box::new(Reserved { connection: pooled, credential: instance.credential, serial_lock: None, fit })
                as _
        })
    }

    fn reserve<'a>(
        &'a self,
        tool: &'a Arc<UpstreamTool>,
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<Box<dyn Reservation>>> {
        self.wait_for(tool, caller).map(|reserved| Ok(Box::new(reserved?) as _)).boxed()
    }

    fn stale_pins<'a>(&'a self, tools: &'a [Arc<UpstreamTool>]) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async move {
            let Some(first) = tools.first() else { return Ok(Vec::new()) };
            let credential = self.host.credentials.for_pinning(&first.server, &first.upstream).await?;
            let instance = UpstreamInstance { credential, ..self.instance(first, None) };
            let listing = self.pool.acquire(&instance).await.current_listing(&instance).await?;
            Ok(tools
                .iter()
                .filter(|tool| listing.fit(tool).is_none())
                .map(|tool| tool.served_name())
                .collect())
        })
    }

    fn cached_facts(&self, config: &Arc<FactsConfig>, account: &Account) -> Option<FetchedFacts> {
        self.facts.cached(config, account)
    }

    fn fetch_facts<'a>(
        &'a self,
        config: &'a Arc<FactsConfig>,
        account: &'a Account,
    ) -> BoxFuture<'a, FetchedFacts> {
        self.facts.fetch(config, account).boxed()
    }

    fn resource_changes(&self, owner: Option<&Account>) -> watch::Receiver<()> {
        self.host.resource_changes(owner)
    }

    fn measure(&self, gauges: &mut Gauges) {
        self.pool.measure(gauges);
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.pool.close().boxed()
    }
}

fn stale_pin(tool: &UpstreamTool) -> Error {
    let action = tool.served_name();
    let message = format!(
        "{action} is denied: the server no longer offers it as it was pinned. \
         The operator can review the change with `animus upstream pin`."
    );
    Error::new(ErrorCode::Forbidden, message).with_details(json!({"policies": [], "stale_pin": action}))
}
