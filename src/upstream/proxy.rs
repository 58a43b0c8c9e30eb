//! Reserves a connection for a call, and sends the call once the gate has cleared it.

use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::header::HeaderMap;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::connection::{Connection, Exchange, Unanswered};
use super::credential::Credential;
use super::instance::{Host, UpstreamInstance};
use super::listing::Listing;
use super::pool::{InUse, Pool};
use super::serial_lock::{SerialLock, SerialLocks};
use super::{answer, arguments};
use crate::catalog::{Catalog, UpstreamTool};
use crate::config::Project;
use crate::error::{Error, ErrorCode, Result};
use crate::gate::{Cleared, Delivery, Reservation, UpstreamRequest, Upstreams};
use crate::identity::{Account, Caller};
use crate::json::Object;
use crate::rpc::headers;
use crate::telemetry::Gauges;
use crate::vault::Vault;

/// It starts nothing until a call has passed the gate's screening.
pub struct Proxy {
    host: Arc<Host>,
    pool: Arc<Pool>,
    serial_locks: SerialLocks,
}

struct Reserved {
    connection: InUse,
    credential: Option<Arc<Credential>>,
    serial_lock: Option<SerialLock>,
}

#[derive(Serialize)]
struct CallParams<'a> {
    name: &'a str,
    arguments: &'a Value,
}

impl Proxy {
    /// `program` is the `animus` binary.
    pub fn new(project: Project, program: &Path, vault: Arc<Vault>) -> Self {
        Self {
            host: Host::new(project, program, vault),
            pool: Arc::default(),
            serial_locks: SerialLocks::default(),
        }
    }

    fn instance(&self, tool: &UpstreamTool, owner: Option<&Account>) -> UpstreamInstance {
        UpstreamInstance::new(&self.host, &tool.server, &tool.upstream, owner)
    }

    async fn wait_for(&self, tool: &UpstreamTool, caller: &Caller) -> Result<Reserved> {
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
            if offers(&listing, tool) {
                // The waits may have outlasted a token, and a remote server can be sent a newer one.
                let credential = match tool.upstream.program() {
                    None if credential.as_ref().is_some_and(|it| it.is_due()) => {
                        credentials.get(&tool.server, &tool.upstream, caller).await?
                    }
                    _ => credential,
                };
                return Ok(Reserved { connection: pooled, credential, serial_lock });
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
            instance.credential =
                Some(self.host.credentials.at_hand(&tool.server, &tool.upstream, caller)?);
        }
        let pooled = self.pool.existing(&instance).filter(|_| !tool.upstream.serial)?;
        let listing = pooled.listing.fresh(pooled.connected()?)?;
        offers(&listing, tool).then(|| {
            Box::new(Reserved { connection: pooled, credential: instance.credential, serial_lock: None }) as _
        })
    }

    fn reserve<'a>(
        &'a self,
        tool: &'a Arc<UpstreamTool>,
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<Box<dyn Reservation>>> {
        self.wait_for(tool, caller).map(|reserved| Ok(Box::new(reserved?) as _)).boxed()
    }

    fn measure(&self, gauges: &mut Gauges) {
        self.pool.measure(gauges);
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.pool.close().boxed()
    }
}

impl Reservation for Reserved {
    fn send(self: Box<Self>, cleared: Cleared) -> BoxFuture<'static, Delivery> {
        Box::pin(async move {
            match self.connection.connected() {
                Some(connection) if !cleared.cancel().is_cancelled() => {
                    self.deliver(connection, cleared).await
                }
                _ => Delivery::NotSent(Error::cancelled()),
            }
        })
    }
}

impl Reserved {
    async fn deliver(&self, connection: &Connection, cleared: Cleared) -> Delivery {
        let (tool, instance) = (cleared.tool(), &connection.instance);
        let exchange = Exchange {
            method: "tools/call",
            params: CallParams { name: &tool.name, arguments: cleared.arguments() },
            meta: cleared.meta().clone(),
            routing: &|| routing_headers(tool, cleared.arguments()),
            credential: self.credential.as_ref(),
            progress: cleared.progress().cloned(),
            cancel: cleared.cancel().clone(),
            silence: tool.upstream.timeout,
            longest: tool.upstream.longest_call,
        };
        let late = |limit: std::time::Duration| {
            instance.failure(format_args!(
                "did not answer within {} s; the call may have taken effect",
                limit.as_secs()
            ))
        };
        let delivery = match connection.exchange(exchange).await {
            Ok(response) => return Delivery::Sent(answer::reply(instance, response, cleared.presentation())),
            Err(Unanswered::Cancelled) if self.serial_lock.is_none() => {
                return Delivery::Sent(Err(Error::cancelled()));
            }
            Err(Unanswered::Cancelled) => Delivery::Sent(Err(Error::cancelled())),
            Err(Unanswered::Silent) => Delivery::Sent(Err(late(tool.upstream.timeout))),
            Err(Unanswered::TookTooLong) => Delivery::Sent(Err(late(tool.upstream.longest_call))),
            Err(Unanswered::Unauthorized) => return Delivery::NotSent(instance.refused_credential()),
            Err(Unanswered::SessionLost) => {
                self.connection.retire();
                return Delivery::SessionLost(
                    instance.failure("keeps forgetting our session; nothing was done"),
                );
            }
            Err(Unanswered::NotSent(cause)) => {
                self.connection.retire();
                Delivery::NotSent(connection.failure("did not take the call; nothing was done", &cause).await)
            }
            Err(Unanswered::Broken(cause)) => {
                self.connection.retire();
                let what = "failed before it answered; the call may have taken effect";
                Delivery::Sent(Err(connection.failure(what, &cause).await))
            }
        };
        self.connection.retire();
        if self.serial_lock.is_some() {
            // The next call must not begin while this one may still write.
            self.connection.end().await;
        }
        delivery
    }
}

fn offers(listing: &Listing, tool: &UpstreamTool) -> bool {
    tool.definition().is_ok_and(|pinned| listing.tools.get(&tool.name) == Some(pinned))
}

fn routing_headers(tool: &UpstreamTool, arguments: &Value) -> HeaderMap {
    let parameters = tool.definition().map(|pinned| headers::parameters(&pinned.input_schema, arguments));
    let parameters = parameters
        .into_iter()
        .flatten()
        .filter_map(|each| Some((each.header, headers::encode(each.value?)?)));
    parameters.chain(headers::encode(&json!(tool.name)).map(|name| (headers::NAME, name))).collect()
}

fn stale_pin(tool: &UpstreamTool) -> Error {
    let action = tool.upstream.action_name(&tool.server, &tool.name);
    let message = format!(
        "{action} is denied: the server no longer offers it as it was pinned. \
         The operator can review the change with `animus upstream pin`."
    );
    Error::new(ErrorCode::Forbidden, message).with_details(json!({"policies": [], "stale_pin": action}))
}
