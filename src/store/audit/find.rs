//! Finding records in the trail, sealed or not.

use std::sync::Arc;

use super::chain::{BLOCK_BITS, tenant_key, user_key};
use crate::base::error::Result;
use crate::base::newtypes::ClosedSet;
use crate::model::records::Time;
use crate::model::records::audit::{AuditRecord, Decided, Decision, Outcome};
use crate::store::ReadTx;
use crate::store::transaction::decode;
use crate::store::values::{Row, params};

/// The most sequence numbers that one page looks through. SQLite cannot reuse its log while a
/// snapshot is open, so none is kept for long.
const WINDOW: i64 = 32_768;

/// Which records a query is about. A part that is none matches every record.
#[derive(Debug, Clone, Copy, Default)]
pub struct AuditFilter<'a> {
    pub user: Option<&'a str>,
    /// The empty string is the tenant of actors without one.
    pub tenant: Option<&'a str>,
    /// Any agent of the chain.
    pub agent: Option<&'a str>,
    pub client: Option<&'a str>,
    pub action: Option<&'a str>,
    /// Any part of the resource's Cedar id.
    pub resource: Option<&'a str>,
    /// Any of the deciding policies.
    pub policy: Option<&'a str>,
    pub decision: Option<Decision>,
    pub outcome: Option<Outcome>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub after_seq: Option<i64>,
    pub before_seq: Option<i64>,
    /// Only records whose requests have not been erased.
    pub with_requests: bool,
}

/// Some matches, in the order written. It may be empty and yet not be the last.
pub struct AuditPage<T = AuditRecord> {
    pub items: Vec<T>,
    /// The `after_seq` of the next page, if there is one.
    pub next: Option<i64>,
}

/// The one condition on a record's JSON, which each database reads in its own way.
const MATCHES_ON_SQLITE: &str = "
        (?6 IS NULL OR record ->> 'user_id' = ?6)
    AND (?7 IS NULL OR (coalesce(record ->> 'tenant_id', '') = ?7 AND record ->> 'user_id' IS NOT NULL))
    AND (?8 IS NULL OR record ->> 'action' = ?8)
    AND (?9 IS NULL OR instr(record ->> 'resource', ?9) > 0)
    AND (?10 IS NULL OR record ->> 'decision' = ?10)
    AND (?11 IS NULL OR record ->> 'outcome' = ?11)
    AND (?12 IS NULL OR record ->> '$.identity.client' = ?12)
    AND (?13 IS NULL OR EXISTS (SELECT 1 FROM json_each(record, '$.identity.chain') WHERE value = ?13))
    AND (?14 IS NULL OR EXISTS (SELECT 1 FROM json_each(record, '$.policies') WHERE value = ?14))";
const MATCHES_ON_POSTGRES: &str = "
        (?6 IS NULL OR searchable(record) ->> 'user_id' = ?6)
    AND (?7 IS NULL OR (coalesce(searchable(record) ->> 'tenant_id', '') = ?7
                        AND searchable(record) ->> 'user_id' IS NOT NULL))
    AND (?8 IS NULL OR searchable(record) ->> 'action' = ?8)
    AND (?9 IS NULL OR strpos(searchable(record) ->> 'resource', ?9) > 0)
    AND (?10 IS NULL OR searchable(record) ->> 'decision' = ?10)
    AND (?11 IS NULL OR searchable(record) ->> 'outcome' = ?11)
    AND (?12 IS NULL OR searchable(record) -> 'identity' ->> 'client' = ?12)
    AND (?13 IS NULL OR searchable(record) -> 'identity' -> 'chain' @> to_jsonb(?13))
    AND (?14 IS NULL OR searchable(record) -> 'policies' @> to_jsonb(?14))";

impl AuditFilter<'_> {
    fn index_key(self) -> Option<i64> {
        self.user.map(user_key).or_else(|| self.tenant.map(tenant_key))
    }

    fn bounds(self) -> [i64; 4] {
        [
            self.after_seq.unwrap_or(0),
            self.before_seq.unwrap_or(i64::MAX),
            self.since.map_or(i64::MIN, Time::millis),
            self.until.map_or(i64::MAX, Time::millis),
        ]
    }
}

impl ReadTx {
    /// Up to `limit` matching records in the order written: the first ones, or the last.
    pub fn audit_records(
        &self,
        filter: AuditFilter<'_>,
        limit: Option<u32>,
        last: bool,
    ) -> Result<Vec<AuditRecord>> {
        let order = if last { "DESC" } else { "ASC" };
        let ending = format!("ORDER BY 1 {order} LIMIT {}", limit.map_or(i64::MAX, i64::from));
        let query = |matches| format!("{matches} {ending}");
        let mut records = Vec::new();
        self.each_match(filter, "seq, record", query, |row| record(row).map(|record| records.push(record)))?;
        records.sort_by_key(|record| record.seq);
        Ok(records)
    }

    /// Streams the matching records with their requests, which are none if they were erased.
    pub fn each_audit(
        &self,
        filter: AuditFilter<'_>,
        mut visit: impl FnMut(AuditRecord, Option<Vec<Decided>>) -> Result<()>,
    ) -> Result<()> {
        self.each_match(
            filter,
            "seq, record, requests",
            |matches| matches + " ORDER BY 1",
            |row| {
                let requests = row.get::<Option<String>>(2)?.map(|text| requests(&text)).transpose()?;
                visit(record(row)?, requests)
            },
        )
    }

    pub fn count_audit(&self, filter: AuditFilter<'_>) -> Result<u64> {
        let mut count = 0_i64;
        let query = |matches| format!("SELECT count(*) FROM ({matches}) AS matches");
        self.each_match(filter, "seq", query, |row| row.get(0).map(|found| count = found))?;
        Ok(count.unsigned_abs())
    }

    /// The number of the match that comes before the last `count`, if there are that many.
    pub fn audit_seq_before_last(&self, filter: AuditFilter<'_>, count: u32) -> Result<Option<i64>> {
        let mut seq = None;
        let query = |matches| format!("{matches} ORDER BY 1 DESC LIMIT 1 OFFSET {count}");
        self.each_match(filter, "seq", query, |row| row.get(0).map(|found| seq = found))?;
        Ok(seq)
    }

    /// The first matches, at most `size`, for a reader that takes a new snapshot for each page.
    pub fn audit_page(&self, filter: AuditFilter<'_>, size: u32) -> Result<AuditPage> {
        self.page(filter, size, "seq, record", record)
    }

    /// The numbers from the first record after `after`, as far as one snapshot should look. Both
    /// ends are left out.
    pub(super) fn window_after(&self, after: i64) -> Result<Option<(i64, i64)>> {
        let first =
            self.scalar::<i64>("SELECT seq FROM audit WHERE seq > ?1 ORDER BY seq LIMIT 1", params![after])?;
        Ok(first.map(|first| (first - 1, first.saturating_add(WINDOW))))
    }

    /// As [`Self::audit_page`], with these columns, of which `seq` is the first.
    pub(super) fn page<T>(
        &self,
        filter: AuditFilter<'_>,
        size: u32,
        columns: &str,
        item: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<AuditPage<T>> {
        let [after, before, ..] = filter.bounds();
        let Some((_, end)) = self.window_after(after)? else {
            return Ok(AuditPage { items: Vec::new(), next: None });
        };
        let (mut items, mut last) = (Vec::new(), after);
        let window = AuditFilter { before_seq: Some(end.min(before)), ..filter };
        self.each_match(
            window,
            columns,
            |matches| format!("{matches} ORDER BY 1 LIMIT {size}"),
            |row| {
                last = row.get(0)?;
                item(row).map(|item| items.push(item))
            },
        )?;
        let next = if items.len() == size as usize { Some(last) } else { (end < before).then_some(end - 1) };
        Ok(AuditPage { items, next })
    }

    /// `query` makes the whole statement from the one that selects the matches. Records that are not
    /// sealed yet are in no index, and are few.
    fn each_match(
        &self,
        filter: AuditFilter<'_>,
        columns: &str,
        query: impl FnOnce(String) -> String,
        mut visit: impl FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let [after, before, since, until] = self.narrowed(filter)?.bounds();
        let matches = format!(
            "seq < ?2 AND time >= ?4 AND time < ?5 AND {} {}",
            self.dialect(MATCHES_ON_SQLITE, MATCHES_ON_POSTGRES),
            if filter.with_requests { "AND requests IS NOT NULL" } else { "" }
        );
        let unindexed = format!("SELECT {columns} FROM audit WHERE seq > ?15 AND {matches}");
        let (select, unindexed_after) = match filter.index_key() {
            None => (unindexed, after),
            Some(_) => {
                let [indexed, passed_over] =
                    ["audit_index", "audit_passed_over"].map(|table| self.with_records(table));
                let select = format!(
                    "SELECT {columns} FROM {indexed} WHERE key = ?3 AND seq > ?1 AND {matches}
                     UNION ALL SELECT {columns} FROM {passed_over} WHERE seq > ?1 AND {matches}
                     UNION ALL {unindexed}"
                );
                (select, after.max(self.sealed_through()?))
            }
        };
        self.each_while(
            &query(select),
            params![
                after,
                before,
                filter.index_key(),
                since,
                until,
                filter.user,
                filter.tenant,
                filter.action,
                filter.resource,
                filter.decision.map(ClosedSet::as_str),
                filter.outcome.map(ClosedSet::as_str),
                filter.client,
                filter.agent,
                filter.policy,
                unindexed_after,
            ],
            |row| visit(row).map(|()| true),
        )
    }

    /// Uses the index by time to bound the sequence numbers.
    pub(super) fn narrowed<'a>(&self, mut filter: AuditFilter<'a>) -> Result<AuditFilter<'a>> {
        if filter.since.is_none() && filter.until.is_none() {
            return Ok(filter);
        }
        let sql = format!(
            "SELECT min(first) - 1, max(beyond) FROM (
                 SELECT block << {BLOCK_BITS} AS first, (block + 1) << {BLOCK_BITS} AS beyond FROM audit_times
                 WHERE block >= ?1 >> {BLOCK_BITS} AND block <= ?2 >> {BLOCK_BITS} AND latest >= ?3 AND earliest < ?4
                 UNION ALL
                 SELECT seq, seq + 1 FROM {} WHERE time >= ?3 AND time < ?4
                 UNION ALL
                 SELECT seq, seq + 1 FROM audit WHERE seq > ?5 AND seq < ?2 AND time >= ?3 AND time < ?4
             ) AS ranges",
            self.with_records("audit_passed_over")
        );
        let [after, before, since, until] = filter.bounds();
        let sealed = after.max(self.sealed_through()?);
        let range = self.row(&sql, params![after, before, since, until, sealed], |row| {
            Ok((row.get::<Option<i64>>(0)?, row.get::<Option<i64>>(1)?))
        })?;
        let (first, beyond) = range.unwrap_or_default();
        filter.after_seq = Some(first.map_or(0, |first| first.max(after)));
        filter.before_seq = Some(beyond.map_or(0, |beyond| beyond.min(before)));
        Ok(filter)
    }
}

fn record(row: Row<'_>) -> Result<AuditRecord> {
    Ok(AuditRecord { seq: row.get(0)?, entry: decode(row.text(1)?)? })
}

/// A request that was stored without an input has that of the request before it.
fn requests(text: &str) -> Result<Vec<Decided>> {
    let mut requests: Vec<Decided> = decode(text)?;
    let mut input = Arc::default();
    for Decided { request, .. } in &mut requests {
        if request.input.is_null() {
            request.input = input;
        }
        input = Arc::clone(&request.input);
    }
    Ok(requests)
}
