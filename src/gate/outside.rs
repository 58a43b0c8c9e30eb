//! The gate as a handler of a `read` action has it, once its call is on record.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::call::RunKind;
use super::shared::ReadOnlyGate;
use crate::base::error::Error;
use crate::base::error::Result;
use crate::model::catalog::UpstreamTool;
use crate::model::records::chain::{Mark, Verification};
use crate::model::records::subject::Subject;
use crate::store::Lock;

const TO_COMPARE: Duration = Duration::from_secs(10);

/// Beside reading, it can do the bookkeeping that a read needs. None of that changes a record.
pub struct Outside(pub(super) ReadOnlyGate, pub(super) RunKind);

impl Outside {
    /// Seals every final audit record, and gives the chain's head.
    pub fn seal_audit(&self) -> Result<Mark> {
        let store = self.0.0.store();
        store.check_files()?;
        store.seal_audit()?;
        store.read()?.audit_head()
    }

    pub fn verify_audit(&self, kept_head: Option<Mark>) -> Result<Verification> {
        self.seal_audit()?;
        self.0.0.store().verify_audit(kept_head)
    }

    /// For what is about to be kept elsewhere: a power cut must not take it back.
    pub fn sync_store(&self) -> Result<()> {
        self.0.0.store().sync()
    }

    /// For each server, which of these tools of its own no longer fit their pins. They are asked at once.
    pub fn stale_pins(&self, servers: Vec<Vec<Arc<UpstreamTool>>>) -> Result<Vec<Result<Vec<String>>>> {
        if self.1 == RunKind::Dry || servers.is_empty() {
            return Ok(Vec::new());
        }
        let upstreams = Arc::clone(&self.0.0.0.upstreams);
        self.0.0.block_on(async move {
            let late = || Error::unavailable(format!("it did not answer within {} s", TO_COMPARE.as_secs()));
            let asked = servers.iter().map(|tools| timeout(TO_COMPARE, upstreams.stale_pins(tools)));
            Ok(join_all(asked).await.into_iter().map(|answer| answer.map_err(|_| late())?).collect())
        })
    }

    /// A list cannot ask a backend about the subject of each record, so the store keeps what was
    /// last seen of it. It takes the write lock only for a change.
    pub fn note_backends_subject(&self, subject: &Subject) -> Result<()> {
        let (store, owner, facts) = (self.0.0.store(), subject.owner.as_ref(), subject.facts());
        if self.1 == RunKind::Dry || store.read()?.last_known_subject(owner, &subject.id)? == facts {
            return Ok(());
        }
        store.change(Lock::of(owner), |store| store.note_last_seen(&subject.id, &facts))
    }
}

impl Deref for Outside {
    type Target = ReadOnlyGate;

    fn deref(&self) -> &ReadOnlyGate {
        &self.0
    }
}
