//! Reads an upstream's whole list of tools. One malformed tool spoils no other.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::connection::{Connection, Failure, Unanswered};
use super::masks::Masks;
use crate::catalog::lock::{Definition, Tools};
use crate::config::upstream::PARTITION_DIR;
use crate::error::{Error, Result};
use crate::newtypes::clip;
use crate::{json, limits};

const ANNOTATIONS: [&str; 5] =
    ["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
const MOST_PAGES: usize = 1000;
/// How long a list of tools is believed, for servers that change it without saying so.
const STANDS: Duration = Duration::from_secs(10);

/// A connection's list of tools, as last read.
#[derive(Default)]
pub struct KeptListing {
    kept: Mutex<Option<(Instant, Arc<Listing>)>>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default, Clone, PartialEq)]
pub struct Listing {
    pub tools: Tools,
    /// Why each of the others cannot be used.
    pub faulty: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Value>,
    next_cursor: Option<String>,
}

impl KeptListing {
    /// The list, unless it must be read again.
    pub fn fresh(&self, connection: &Connection) -> Option<Arc<Listing>> {
        let mut kept = self.kept.lock();
        let changed = connection.inbox.tools_changed().load(Ordering::Relaxed);
        kept.take_if(|(read, _)| changed || read.elapsed() >= STANDS);
        kept.as_ref().map(|(_, listing)| Arc::clone(listing))
    }

    /// The server's tools as it now describes them. `share` may give an equal list that others have.
    pub async fn current(
        &self,
        connection: &Connection,
        share: impl FnOnce(Listing) -> Arc<Listing>,
    ) -> Result<Arc<Listing>> {
        let _one_at_a_time = self.reading.lock().await;
        if let Some(listing) = self.fresh(connection) {
            return Ok(listing);
        }
        connection.inbox.tools_changed().store(false, Ordering::Relaxed);
        let listing = timeout(connection.start_timeout(), Listing::read(connection)).await;
        let listing =
            share(listing.map_err(|_| connection.instance.failure("did not list its tools in time"))??);
        *self.kept.lock() = Some((Instant::now(), Arc::clone(&listing)));
        Ok(listing)
    }
}

impl Listing {
    async fn read(connection: &Connection) -> Result<Self> {
        let instance = &connection.instance;
        // A description that names the server's folder must read the same in every partition.
        let masks = connection.inbox.masks.and(&instance.folder().to_string_lossy(), PARTITION_DIR)?;

        let mut listing = Self::default();
        let mut cursors = HashSet::new();
        let mut params = json!({});
        let mut bytes = 0;
        loop {
            let page = match connection.ask("tools/list", params).await {
                Ok(page) => page,
                Err(Failure::Unanswered(Unanswered::Unauthorized)) => {
                    return Err(instance.refused_credential());
                }
                Err(failure) => {
                    return Err(connection.failure("did not list its tools", &failure.cause()).await);
                }
            };
            bytes += page.bytes();
            let page: Page = page
                .parse()
                .and_then(json::typed)
                .map_err(|_| instance.failure("sent a malformed list of tools"))?;
            page.tools.into_iter().for_each(|tool| listing.add(tool, &masks));
            let Some(next) = page.next_cursor.filter(|next| !next.is_empty()) else { return Ok(listing) };
            if !cursors.insert(next.clone()) || cursors.len() >= MOST_PAGES || bytes > limits::MESSAGE.max {
                return Err(instance.failure("has a list of tools that does not end"));
            }
            params = json!({"cursor": next});
        }
    }

    fn add(&mut self, mut tool: Value, masks: &Masks) {
        masks.value(&mut tool);
        let name = tool.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        let repeated = self.tools.remove(&name).is_some() || self.faulty.contains_key(&name);
        match definition(tool) {
            _ if repeated => drop(self.faulty.insert(name, "it is listed twice".to_owned())),
            Ok(definition) => drop(self.tools.insert(name, definition)),
            Err(error) => drop(self.faulty.insert(name, clip(error.message(), 256).to_owned())),
        }
    }
}

/// Of the annotations, only those that MCP defines are pinned, so a server may add others.
fn definition(tool: Value) -> Result<Definition> {
    json::check_depth(&tool)?;
    if !tool["name"].is_string() {
        return Err(Error::invalid("it has no name"));
    }
    let mut definition: Definition = json::typed(tool)?;
    if let Some(stated) = &mut definition.annotations {
        let known = ANNOTATIONS.iter().filter_map(|name| stated.remove_entry(*name));
        *stated = known.filter(|(_, value)| !value.is_null()).collect();
    }
    Ok(definition)
}
