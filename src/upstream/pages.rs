//! The pages of one of a server's lists, as one list.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::instance::UpstreamInstance;
use crate::base::error::Result;
use crate::base::json::RawObject;
use crate::base::limits;

const MOST_PAGES: usize = 1000;

pub struct Pages<'a> {
    instance: &'a UpstreamInstance,
    /// The member of each page that holds its items.
    member: &'static str,
    pub items: Vec<Value>,
    cursors: HashSet<String>,
    bytes: usize,
    cursor: Option<String>,
    has_ended: bool,
}

impl<'a> Pages<'a> {
    pub fn new(instance: &'a UpstreamInstance, member: &'static str) -> Self {
        Self {
            instance,
            member,
            items: Vec::new(),
            cursors: HashSet::new(),
            bytes: 0,
            cursor: None,
            has_ended: false,
        }
    }

    /// The parameters that ask for the next page, if there is one.
    pub fn next(&self) -> Option<Value> {
        (!self.has_ended)
            .then(|| self.cursor.as_ref().map_or_else(|| json!({}), |cursor| json!({"cursor": cursor})))
    }

    /// An empty cursor is a cursor. But some servers mean the end by it, and then refuse it or begin again.
    pub fn may_have_ended(&self) -> bool {
        self.cursor.as_deref() == Some("")
    }

    pub fn add(&mut self, page: &RawObject) -> Result<()> {
        let items: Vec<Value> = page
            .get(self.member)
            .ok_or_else(|| self.instance.failure(format_args!("sent a malformed list of {}", self.member)))?;
        if self.may_have_ended()
            && self.items.starts_with(&items)
            && page.get::<String>("nextCursor").is_some_and(|next| self.cursors.contains(&next))
        {
            self.has_ended = true;
            return Ok(());
        }
        self.items.extend(items);
        self.bytes += page.bytes();
        self.cursor = page.get("nextCursor");
        self.has_ended = self.cursor.is_none();
        let is_repeated = self.cursor.clone().is_some_and(|cursor| !self.cursors.insert(cursor));
        if is_repeated && self.may_have_ended() {
            self.has_ended = true;
        } else if is_repeated || self.cursors.len() >= MOST_PAGES || self.bytes > limits::MESSAGE.max {
            return Err(self
                .instance
                .failure(format_args!("has a list of {} that does not end", self.member)));
        }
        Ok(())
    }
}
