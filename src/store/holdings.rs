//! All that the store holds of an account or a tenant, table by table.

use rusqlite::types::ValueRef;
use serde_json::Value;

use super::transaction::{ReadTx, WriteTx};
use super::values::{Param, Row, damaged, params};
use crate::base::error::Result;
use crate::base::json::Object;
use crate::model::identity::Account;
use crate::model::records::holder::Holder;
use crate::model::records::workflow::Workflow;

/// A holder's accounts have the keys from `?1` up to `?2`. `?3` is a tenant's own key, and `?4` its id.
const OWNED: &str = "owner >= ?1 AND owner < ?2";
const OF_WORKFLOWS: &str = "workflow_id IN (SELECT id FROM workflows WHERE owner >= ?1 AND owner < ?2)";
const OF_RUNS: &str = "run_id IN (SELECT run_id FROM checkpoints JOIN workflows ON id = workflow_id WHERE owner >= ?1 AND owner < ?2)";

/// Each table, its rows that are the holder's, and the columns to export. One that is found through
/// another comes before it. No secret is exported.
#[rustfmt::skip]
const HELD: &[(&str, &str, &str)] = &[
    ("subjects", OWNED, "owner, record"),
    ("subject_numbers", OWNED, "owner, kind, last"),
    ("last_seen_subjects", OWNED, "owner, id, facts"),
    ("idempotency", OWNED, "owner, key, item, result"),
    ("interactions", OWNED, "record"),
    ("inboxes", "(account >= ?1 AND account < ?2) OR id IN (SELECT id FROM inboxes WHERE account >= ?1 AND account < ?2 AND is_owner = 1)", "account, id"),
    ("grants", OWNED, "record"),
    ("events", OF_RUNS, "run_id, seq, record"),
    ("spend", OF_RUNS, "time, run_id, usd"),
    ("checkpoints", OF_WORKFLOWS, "record, output"),
    ("decisions", OF_WORKFLOWS, "workflow_id, record"),
    ("plans", OF_WORKFLOWS, "workflow_id, record"),
    ("leases", "name IN (SELECT id FROM workflows WHERE owner >= ?1 AND owner < ?2)", "name, until"),
    ("logs", "EXISTS (SELECT 1 FROM workflows WHERE owner >= ?1 AND owner < ?2 AND logs.record LIKE '%' || id || '%')", "record"),
    ("workflow_turns", OWNED, "id"),
    ("workflows", OWNED, "record"),
    ("sessions", OWNED, "owner, until"),
    ("sign_ins", OWNED, "until, record, name"),
    ("credentials", "(owner >= 'account:' || ?1 AND owner < 'account:' || ?2) OR owner = 'tenant:' || ?4", "owner, name, time"),
    ("conversations", OWNED, "owner, name, last_call, record"),
    ("tallies", "(owner >= ?1 AND owner < ?2) OR owner = ?3", "owner, conversation, counter, total, until"),
    ("destinations", OWNED, "owner, address, time"),
    ("deliveries", OWNED, "id, time, body"),
    ("application_data", "(owner >= ?1 AND owner < ?2) OR owner = ?3", "owner, id, record"),
    ("tenant_rules", "owner = ?3", "tenant, id"),
];

/// The columns that hold JSON.
const JSON: [&str; 5] = ["record", "facts", "result", "output", "body"];

struct Keys {
    from: String,
    to: String,
    tenant: Option<(String, String)>,
}

impl Keys {
    /// No id holds a control character, and `0` follows `/`.
    fn of(holder: &Holder) -> Self {
        match holder {
            Holder::Account(account) => {
                Self { from: account.key(), to: account.key() + "\u{1}", tenant: None }
            }
            Holder::Tenant(id) => {
                let key = Account::escape(id);
                Self { from: format!("{key}/"), to: format!("{key}0"), tenant: Some((key, id.to_string())) }
            }
        }
    }

    fn params(&self) -> [Param<'_>; 4] {
        let (key, id) = self.tenant.as_ref().map(|(key, id)| (key, id)).unzip();
        [Param::of(&self.from), Param::of(&self.to), Param::optional(key), Param::optional(id)]
    }
}

/// A statement must name its last parameter.
fn rows(table: &str, condition: &str) -> String {
    format!("FROM {table} WHERE ({condition}) AND (?3 IS NULL) = (?4 IS NULL)")
}

impl ReadTx {
    pub fn workflows_of(&self, holder: &Holder) -> Result<Vec<Workflow>> {
        let Keys { from, to, .. } = Keys::of(holder);
        self.records(&format!("SELECT record FROM workflows WHERE {OWNED}"), params![from, to])
    }

    /// What their records take, without indexes and the audit trail.
    pub fn bytes_of(&self, holder: &Holder) -> Result<u64> {
        let (keys, mut total) = (Keys::of(holder), 0);
        // The log has its own bound, and no index by owner.
        for (table, condition, columns) in HELD.iter().filter(|(table, ..)| *table != "logs") {
            let length = |column| format!("coalesce(octet_length(CAST({column} AS TEXT)), 0)");
            let of_text = |column| format!("coalesce(octet_length({column}), 0)");
            let lengths =
                columns.split(", ").map(|it| if JSON.contains(&it) { of_text(it) } else { length(it) });
            let sum = Vec::from_iter(lengths).join(" + ");
            let sql = format!("SELECT CAST(coalesce(sum({sum}), 0) AS BIGINT) {}", rows(table, condition));
            total += self.scalar::<i64>(&sql, &keys.params())?.unwrap_or_default().unsigned_abs();
        }
        Ok(total)
    }

    /// Visits each row with the name of its table.
    pub fn each_holding(
        &self,
        holder: &Holder,
        mut visit: impl FnMut(&'static str, Object) -> Result<()>,
    ) -> Result<()> {
        let keys = Keys::of(holder);
        for (table, condition, columns) in HELD {
            let sql = format!("SELECT {columns} {}", rows(table, condition));
            self.each_while(&sql, &keys.params(), |row| {
                visit(table, as_object(row, columns)?).map(|()| true)
            })?;
        }
        Ok(())
    }
}

fn as_object(row: Row<'_>, columns: &str) -> Result<Object> {
    let cell = |(position, name): (usize, &str)| {
        let value: Value = match row.value(position)? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(text) if JSON.contains(&name) => serde_json::from_slice(text).map_err(damaged)?,
            ValueRef::Text(text) | ValueRef::Blob(text) => String::from_utf8_lossy(text).into(),
        };
        Ok((name.to_owned(), value))
    };
    columns.split(", ").enumerate().map(cell).collect()
}

impl WriteTx {
    /// Gives the number of rows. It leaves the audit trail to a prune.
    pub fn erase_holdings(&self, holder: &Holder) -> Result<usize> {
        let keys = Keys::of(holder);
        HELD.iter()
            .map(|(table, condition, _)| {
                self.count_changed(&format!("DELETE {}", rows(table, condition)), &keys.params())
            })
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    /// The operator's own, and those that hold only hashes.
    const NOBODYS: &str =
        "blocks daemon journals queue rule_periods rule_sets rule_texts session_signals store_format volumes";
    /// Exported as records, and erased by a prune.
    const AUDIT: &str = "audit audit_chain audit_index audit_passed_over audit_times";

    #[test]
    fn every_table_has_a_stated_bound_and_is_exported_and_erased_unless_it_holds_nobodys_data() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/migrations")).unwrap();
        let schema =
            String::from_iter(folder.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
        let tables = BTreeSet::from_iter(
            schema.split("CREATE TABLE ").skip(1).map(|rest| rest.split(' ').next().unwrap()),
        );
        let placed =
            super::HELD.iter().map(|(table, ..)| *table).chain(NOBODYS.split(' ')).chain(AUDIT.split(' '));
        assert_eq!(tables, placed.collect());
        let page = include_str!("../../docs/reference/limits.md").split("## Tables").nth(1).unwrap();
        for table in tables {
            assert!(
                page.contains(&format!("`{table}`")),
                "docs/reference/limits.md states no bound for `{table}`"
            );
        }
    }
}
