//! Webhook messages, from the change that they report until a receiver acknowledges them.

use super::reach::partition;
use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::model::identity::Account;

pub struct Delivery {
    pub id: String,

    pub attempts: u32,
    pub body: String,
}

impl ReadTx {
    pub fn due_deliveries(&self, webhook: &str, most: u32) -> Result<Vec<Delivery>> {
        let sql = "SELECT id, attempts, body FROM deliveries WHERE webhook = ?1 AND due <= now_millis() ORDER BY due, id LIMIT ?2";
        self.rows(sql, params![webhook, most], |row| {
            Ok(Delivery { id: row.get(0)?, attempts: row.get(1)?, body: row.get(2)? })
        })
    }

    pub fn count_deliveries(&self) -> Result<u32> {
        Ok(self.scalar("SELECT count(*) FROM deliveries", &[])?.unwrap_or_default())
    }
}

impl WriteTx {
    pub fn add_delivery(&self, owner: Option<&Account>, webhook: &str, body: &str) -> Result<()> {
        self.execute(
            "INSERT INTO deliveries (id, owner, webhook, time, due, attempts, body) VALUES (?1, ?2, ?3, now_millis(), now_millis(), 0, ?4)",
            params![format!("msg_{}", uuid::Uuid::now_v7().simple()), partition(owner), webhook, body],
        )
    }

    /// Counts an attempt, and keeps others off it for so long. False if another process was first.
    pub fn claim_delivery(&self, delivery: &Delivery, millis: i64) -> Result<bool> {
        let sql = "UPDATE deliveries SET attempts = attempts + 1, due = now_millis() + ?3 WHERE id = ?1 AND attempts = ?2";
        Ok(self.count_changed(sql, params![delivery.id, delivery.attempts, millis])? > 0)
    }

    pub fn put_off_delivery(&self, delivery: &Delivery, millis: i64) -> Result<()> {
        self.execute(
            "UPDATE deliveries SET due = now_millis() + ?2 WHERE id = ?1",
            params![delivery.id, millis],
        )
    }

    pub fn remove_deliveries_to(&self, webhook: &str) -> Result<()> {
        self.execute("DELETE FROM deliveries WHERE webhook = ?1", params![webhook])
    }

    pub fn remove_delivery(&self, delivery: &Delivery) -> Result<()> {
        self.execute("DELETE FROM deliveries WHERE id = ?1", params![delivery.id])
    }
}
