//! Lists that a model reads: pages bounded by count and by size.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::base::{json, limits};
use crate::gate::ReadOnlyCall;

/// The usual rule of thumb for JSON and English.
const BYTES_PER_TOKEN: usize = 4;

/// A page over MCP, and a plain array on the command line.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Listing<T> {
    Page { schema: &'static str, tool: String, items: Vec<T>, pagination: Pagination, size_guard: SizeGuard },
    Array(Vec<T>),
}

#[derive(Serialize, JsonSchema)]
pub struct Pagination {
    limit: usize,
    offset: usize,
    returned: usize,
    total: usize,
    has_more: bool,
    next_offset: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct SizeGuard {
    max_tokens_hint: usize,
    estimated_tokens: usize,
    /// `full`, or `shortened` for a page with fewer items than its limit allows.
    mode: &'static str,
    truncated: bool,
}

pub fn default_max_tokens() -> u32 {
    3000
}

/// Brings the arguments into their ranges. The command line has no default or largest limit.
pub fn bounded(cx: &ReadOnlyCall, limit: Option<u32>, max_tokens: u32) -> Result<(Option<u32>, u32)> {
    if limit == Some(0) {
        return Err(Error::invalid("limit: it must be at least 1"));
    }
    let limit = if cx.presentation().is_paged() { Some(limit.unwrap_or(25).min(200)) } else { limit };
    Ok((limit, max_tokens.clamp(256, 12_000)))
}

/// Items are never cut, and a page holds at least one, so paging always gets through them all.
pub fn of<T: Serialize>(
    cx: &ReadOnlyCall,
    all: Vec<T>,
    limit: Option<u32>,
    offset: u32,
    max_tokens: u32,
) -> Result<Listing<T>> {
    let (total, offset, limit) =
        (all.len(), offset as usize, limit.map_or(usize::MAX, |limit| limit as usize));
    let wanted = all.into_iter().skip(offset).take(limit);
    if !cx.presentation().is_paged() {
        return Ok(Listing::Array(wanted.collect()));
    }
    let (mut items, mut estimated_tokens, mut truncated) = (Vec::new(), 0, false);
    for item in wanted {
        let tokens = json::text(&item)?.len().div_ceil(BYTES_PER_TOKEN);
        truncated = !items.is_empty() && estimated_tokens + tokens > max_tokens as usize;
        if truncated {
            break;
        }
        estimated_tokens += tokens;
        items.push(item);
    }
    let next_offset = Some(offset + items.len()).filter(|next| *next < total);
    Ok(Listing::Page {
        schema: "animus.mcp.list.result.v1",
        tool: cx.presentation().spell(cx.tool()),
        pagination: Pagination {
            limit,
            offset,
            returned: items.len(),
            total,
            has_more: next_offset.is_some(),
            next_offset,
        },
        size_guard: SizeGuard {
            max_tokens_hint: max_tokens as usize,
            estimated_tokens,
            mode: if truncated { "shortened" } else { "full" },
            truncated,
        },
        items,
    })
}

/// What is left of the bytes that a page may have. The first item always fits.
pub struct Room {
    left: usize,
    is_empty: bool,
}

impl Room {
    pub fn new(cx: &ReadOnlyCall) -> Self {
        Self {
            left: if cx.presentation().is_paged() { limits::MCP_PAGE } else { limits::PAGE },
            is_empty: true,
        }
    }

    pub fn takes(&mut self, item: &impl Serialize) -> Result<bool> {
        let bytes = json::text(item)?.len();
        let fits = std::mem::take(&mut self.is_empty) || bytes <= self.left;
        self.left = self.left.saturating_sub(bytes);
        Ok(fits)
    }
}
