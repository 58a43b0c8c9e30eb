//! Reads all of an upstream that is pinned. One malformed tool or prompt spoils no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;

use super::answer::own_error;
use super::connection::Connection;
use super::pages;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::newtypes::clip;
use crate::model::catalog::lock::{Definition, Prompt, Tools};
use crate::model::config::upstream::{PARTITION_DIR, Served};

const ANNOTATIONS: [&str; 5] =
    ["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
/// What comes before a prompt's name, among those of tools.
pub const PROMPTS: &str = "prompts.";
/// How long a list of tools is believed, for servers that change it without saying so.
const FRESH_FOR: Duration = Duration::from_secs(10);

/// A connection's list of tools, as last read.
#[derive(Default)]
pub struct ListingCache {
    cached: Mutex<Option<(Instant, Arc<Listing>)>>,
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default, Clone, PartialEq)]
pub struct Listing {
    pub tools: Tools,
    pub prompts: BTreeMap<String, Prompt>,
    pub instructions: Option<String>,
    /// Why each of the others cannot be used.
    pub faulty: BTreeMap<String, String>,
}

impl ListingCache {
    /// The list, unless it must be read again.
    pub fn fresh(&self, connection: &Connection) -> Option<Arc<Listing>> {
        let mut cached = self.cached.lock();
        let changed = connection.inbox.listing_changed().load(Ordering::Relaxed);
        cached.take_if(|(read, _)| changed || read.elapsed() >= FRESH_FOR);
        cached.as_ref().map(|(_, listing)| Arc::clone(listing))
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
        connection.inbox.listing_changed().store(false, Ordering::Relaxed);
        let listing = timeout(connection.start_timeout(), Listing::read(connection)).await;
        let listing =
            share(listing.map_err(|_| connection.instance.failure("did not list its tools in time"))??);
        *self.cached.lock() = Some((Instant::now(), Arc::clone(&listing)));
        Ok(listing)
    }
}

impl Listing {
    async fn read(connection: &Connection) -> Result<Self> {
        let instance = &connection.instance;
        // A description that names the server's folder must read the same in every partition.
        let masks = connection.inbox.masks.and(&instance.folder().to_string_lossy(), PARTITION_DIR)?;

        let mut listing = Self {
            instructions: connection.greeting.instructions.as_ref().map(|text| masks.text(text)),
            ..Self::default()
        };
        let masked = |mut item: Value| {
            masks.value(&mut item);
            item
        };
        if instance.upstream.serves(Served::Tools) {
            let tools = all(connection, "tools/list", "tools").await?;
            listing.tools = listing.by_name(tools.into_iter().map(masked), "", definition);
        }
        if instance.upstream.serves(Served::Prompts) {
            let prompts = all(connection, "prompts/list", "prompts").await?;
            listing.prompts = listing.by_name(prompts.into_iter().map(masked), PROMPTS, json::typed);
        }
        Ok(listing)
    }

    fn by_name<T>(
        &mut self,
        items: impl Iterator<Item = Value>,
        kind: &str,
        read: fn(Value) -> Result<T>,
    ) -> BTreeMap<String, T> {
        let mut usable = BTreeMap::new();
        for item in items {
            let name = item["name"].as_str().unwrap_or_default().to_owned();
            let shown = format!("{kind}{name}");
            let read = match json::check_depth(&item) {
                _ if usable.remove(&name).is_some() || self.faulty.contains_key(&shown) => {
                    Err(Error::invalid("it is listed twice"))
                }
                Ok(()) if !item["name"].is_string() => Err(Error::invalid("it has no name")),
                checked => checked.and_then(|()| read(item)),
            };
            match read {
                Ok(item) => drop(usable.insert(name, item)),
                Err(error) => drop(self.faulty.insert(shown, clip(error.message(), 256).to_owned())),
            }
        }
        usable
    }
}

/// A server may refuse a list that it did not say it has.
pub async fn all(connection: &Connection, method: &'static str, member: &'static str) -> Result<Vec<Value>> {
    let instance = &connection.instance;
    let capabilities = &connection.greeting.capabilities;
    let is_promised = capabilities.contains(member) || (member == "tools" && capabilities.is_empty());
    match pages::read_all(instance, member, |params| connection.ask(method, params)).await {
        Ok(items) => Ok(items),
        Err(failed) if !is_promised && own_error(failed.error()).is_some() => Ok(Vec::new()),
        Err(failed) => Err(connection.own_failure(&format!("did not list its {member}"), &failed).await),
    }
}

/// Of the annotations, only those that MCP defines are pinned, so a server may add others.
fn definition(tool: Value) -> Result<Definition> {
    if tool["execution"]["taskSupport"] == "required" {
        return Err(Error::invalid("it runs only as a task, and the gateway does not offer tasks"));
    }
    let mut definition: Definition = json::typed(tool)?;
    if let Some(stated) = &mut definition.annotations {
        let known = ANNOTATIONS.iter().filter_map(|name| stated.remove_entry(*name));
        *stated = known.filter(|(_, value)| !value.is_null()).collect();
    }
    Ok(definition)
}
