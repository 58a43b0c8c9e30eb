//! The pages of one of a server's lists, as one list.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::answer::{Response, own_error};
use super::failure::Failed;
use super::instance::UpstreamInstance;
use crate::base::limits;

const MOST_PAGES: usize = 1000;

/// `member` holds each page's items, and `ask` gets a page by its parameters.
///
/// An empty cursor is a cursor. But some servers mean the end by it, and then refuse it or begin again.
pub async fn read_all<Page: Future<Output = Response>>(
    instance: &UpstreamInstance,
    member: &str,
    mut ask: impl FnMut(Value) -> Page,
) -> Result<Vec<Value>, Failed> {
    let malformed = || instance.failure(format_args!("sent a malformed list of {member}"));
    let (mut items, mut names, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
    let (mut params, mut bytes) = (json!({}), 0);
    for _ in 0..MOST_PAGES {
        let may_have_ended = params["cursor"] == "";
        let page = match ask(params).await {
            Err(failed) if may_have_ended && own_error(failed.error()).is_some() => return Ok(items),
            page => page?,
        };
        let more: Vec<Value> = page.get(member).ok_or_else(malformed)?;
        let cursor = match page.get("nextCursor").unwrap_or_default() {
            Value::Null => None,
            Value::String(cursor) => Some(cursor),
            _ => return Err(malformed().into()),
        };
        let is_repeated = cursor.as_ref().is_some_and(|cursor| !cursors.insert(cursor.clone()));
        if may_have_ended && more.first().map_or(is_repeated, |first| names.contains(&name(first))) {
            return Ok(items);
        }
        names.extend(cursor.iter().flat_map(|_| more.iter().map(name)));
        items.extend(more);
        bytes += page.bytes();
        match cursor {
            _ if bytes > limits::MESSAGE.max => break,
            None => return Ok(items),
            Some(cursor) if is_repeated && !cursor.is_empty() => break,
            Some(cursor) => params = json!({"cursor": cursor}),
        }
    }
    Err(instance.failure(format_args!("has a list of {member} that does not end")).into())
}

/// What tells an item from the others. The rest of it may differ from one reading to the next.
fn name(item: &Value) -> String {
    item.get("uri").or(item.get("uriTemplate")).unwrap_or(&item["name"]).to_string()
}
