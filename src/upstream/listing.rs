//! Reads all of an upstream that is pinned. One malformed tool or prompt spoils no other.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use parking_lot::RwLock;
use serde_json::Value;
use serde_json::json;
use tokio::time::timeout;

use super::answer::Response;
use super::answer::own_error;
use super::connection::Connection;
use super::pages;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::json::RawObject;
use crate::base::newtypes::clip;
use crate::model::catalog::lock::{Definition, Prompt, Tools};
use crate::model::catalog::{Offer, UpstreamTool};
use crate::model::config::upstream::CompatibleChanges;
use crate::model::config::upstream::{PARTITION_DIR, Served};

const ANNOTATIONS: [&str; 5] =
    ["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
/// What comes before a prompt's name, among those of tools.
pub const PROMPTS: &str = "prompts.";
/// How long a list of tools is believed, for servers that change it without saying so. A server
/// can ask for longer with `ttlMs`.
const FRESH_FOR: Duration = Duration::from_secs(10);
const LONGEST_FRESH: Duration = Duration::from_secs(60 * 60);

/// A connection's list of tools, as last read.
#[derive(Default)]
pub struct ListingCache {
    cached: Mutex<Option<Cached>>,
    reading: tokio::sync::Mutex<()>,
}

struct Cached {
    listing: Arc<Listing>,
    /// None once the server has announced a change.
    fresh_until: Option<Instant>,
    /// Of the text that it was read from, if that was one page of tools.
    digest: Option<blake3::Hash>,
}

/// The pins that a list has been found to match, so that each is compared once.
#[derive(Default)]
struct Matched(RwLock<HashMap<String, Weak<UpstreamTool>>>);

impl PartialEq for Matched {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Clone for Matched {
    fn clone(&self) -> Self {
        Self::default()
    }
}

#[derive(Default, Clone, PartialEq)]
pub struct Listing {
    pub tools: Tools,
    pub prompts: BTreeMap<String, Prompt>,
    pub instructions: Option<String>,
    /// Why each of the others cannot be used.
    pub faulty: BTreeMap<String, String>,
    matched: Matched,
}

/// How a server's tool compares with its pin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    AsPinned,
    /// No policy can see those, so they must not be sent.
    WithNewArguments,
}

impl ListingCache {
    /// The list, unless it must be read again.
    pub fn fresh(&self, connection: &Connection) -> Option<Arc<Listing>> {
        let mut cached = self.cached.lock();
        let Cached { listing, fresh_until, .. } = cached.as_mut()?;
        fresh_until.take_if(|_| connection.inbox.listing_changed().load(Ordering::Relaxed));
        fresh_until.filter(|until| Instant::now() < *until).map(|_| Arc::clone(listing))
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
        let read = timeout(connection.start_timeout(), self.read(connection, share)).await;
        let read = read.map_err(|_| connection.instance.failure("did not list its tools in time"))??;
        Ok(Arc::clone(&self.cached.lock().insert(read).listing))
    }

    /// A list that has not changed by a letter is not parsed again.
    async fn read(
        &self,
        connection: &Connection,
        share: impl FnOnce(Listing) -> Arc<Listing>,
    ) -> Result<Cached> {
        let upstream = &connection.instance.upstream;
        let first = OptionFuture::from(
            upstream.serves(Served::Tools).then(|| connection.ask("tools/list", json!({}))),
        )
        .await;
        let is_whole = |page: &&RawObject| {
            page.get::<String>("nextCursor").is_none() && !upstream.serves(Served::Prompts)
        };
        let whole = first.iter().flatten().find(is_whole);
        let digest = whole.and_then(|page| Some(blake3::hash(page.0.get("tools")?.get().as_bytes())));
        let asked_for =
            whole.and_then(|page| page.get("ttlMs")).map(Duration::from_millis).unwrap_or_default();
        let same = self
            .cached
            .lock()
            .as_ref()
            .filter(|it| digest.is_some() && it.digest == digest)
            .map(|it| Arc::clone(&it.listing));
        let listing = match same {
            Some(same) => same,
            None => share(Listing::read(connection, first).await?),
        };
        Ok(Cached {
            listing,
            digest,
            fresh_until: Some(Instant::now() + asked_for.clamp(FRESH_FOR, LONGEST_FRESH)),
        })
    }
}

impl Listing {
    /// None if the tool cannot be called.
    pub fn fit(&self, tool: &Arc<UpstreamTool>) -> Option<Fit> {
        if self.offers(tool) {
            return Some(Fit::AsPinned);
        }
        let may_differ =
            tool.offer == Offer::Tool && tool.upstream.compatible_changes == CompatibleChanges::Allow;
        let live = self.tools.get(&tool.name).filter(|_| may_differ)?;
        tool.definition().ok()?.covers_but_for_new_arguments(live).then_some(Fit::WithNewArguments)
    }

    /// Whether the server offers it as it was pinned.
    fn offers(&self, tool: &Arc<UpstreamTool>) -> bool {
        match tool.offer {
            Offer::Tool
                if self
                    .matched
                    .0
                    .read()
                    .get(&tool.name)
                    .is_some_and(|it| it.as_ptr() == Arc::as_ptr(tool)) =>
            {
                true
            }
            Offer::Tool => {
                let matches = self
                    .tools
                    .get(&tool.name)
                    .zip(tool.definition().ok())
                    .is_some_and(|(live, pin)| pin.covers(live));
                self.matched.0.write().extend(matches.then(|| (tool.name.clone(), Arc::downgrade(tool))));
                matches
            }
            Offer::Prompt => self.prompts.get(&tool.name) == tool.prompt.as_ref(),
            _ => true,
        }
    }

    /// `first` is the first page of tools, if they are served.
    async fn read(connection: &Connection, first: Option<Response>) -> Result<Self> {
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
        if first.is_some() {
            let tools = all_from(first, connection, "tools/list", "tools").await?;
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
    all_from(None, connection, method, member).await
}

async fn all_from(
    mut first: Option<Response>,
    connection: &Connection,
    method: &'static str,
    member: &'static str,
) -> Result<Vec<Value>> {
    let instance = &connection.instance;
    let capabilities = &connection.greeting.capabilities;
    let is_promised = capabilities.contains(member) || (member == "tools" && capabilities.is_empty());
    let page = |params| {
        first
            .take()
            .map_or_else(|| connection.ask(method, params).left_future(), |first| ready(first).right_future())
    };
    match pages::read_all(instance, member, page).await {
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
