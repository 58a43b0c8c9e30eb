//! Reads an upstream's whole list of tools. One malformed tool spoils no other.

use std::collections::{BTreeMap, HashSet};

use rmcp::model::{ClientRequest, ListToolsRequest, PaginatedRequestParams, Tool};
use serde::Deserialize;
use serde_json::Value;

use super::connection::Connection;
use super::credentials::Masks;
use crate::catalog::lock::{Definition, Tools};
use crate::config::upstream::PARTITION_DIR;
use crate::error::Result;
use crate::newtypes::clip;
use crate::{json, limits};

const MOST_PAGES: usize = 1000;

#[derive(Default, Clone)]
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

impl Listing {
    pub async fn read(connection: &Connection) -> Result<Self> {
        let place = &connection.place;
        // A description that names the server's folder must read the same in every partition.
        let mut masks = connection.masks.clone();
        masks.add(&place.folder().to_string_lossy(), PARTITION_DIR);

        let (mut listing, mut cursors, mut cursor, mut bytes) = (Self::default(), HashSet::new(), None, 0);
        loop {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let page = match connection.client.send_request(ClientRequest::ListToolsRequest(request)).await {
                Ok(page) => json::value(&page)?,
                Err(error) => return Err(connection.failure("did not list its tools", &error).await),
            };
            bytes += page.to_string().len();
            let page: Page =
                json::typed(page).map_err(|_| place.failure("sent a malformed list of tools"))?;
            page.tools.into_iter().for_each(|tool| listing.add(tool, &masks));
            let Some(next) = page.next_cursor.filter(|next| !next.is_empty()) else { return Ok(listing) };
            if !cursors.insert(next.clone()) || cursors.len() >= MOST_PAGES || bytes > limits::MESSAGE.max {
                return Err(place.failure("has a list of tools that does not end"));
            }
            cursor = Some(next);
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

/// By way of the client's own type, so that a tool reads the same whether its page did or not.
fn definition(tool: Value) -> Result<Definition> {
    json::check_depth(&tool)?;
    json::typed(json::value(&json::typed::<Tool>(tool)?)?)
}
