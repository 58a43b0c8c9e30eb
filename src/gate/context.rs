//! What a handler works with, and its one way to step outside the store's transaction.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Gate;
use super::approval::Given;
use super::call::Call;
use super::operation::Operation;
use super::trail::Trail;
use crate::catalog::Access;
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::json;
use crate::policy::Rulebook;
use crate::records::Time;
use crate::records::audit::Outcome;
use crate::store::{Reach, Remembered, Store};

const POLL: Duration = Duration::from_millis(40);

pub struct Cx<'a> {
    pub gate: &'a Gate,
    pub caller: &'a Caller,
    pub call: &'a Call,
    pub store: &'a Store,
    pub rules: Arc<Rulebook>,
    pub now: Time,
    /// The batch item being run, counted from 1, or 0. Each has an idempotency key of its own.
    pub item: u32,
    pub(super) access: Access,
    pub(super) approval: Option<Given>,
    pub(super) trail: Trail,
    /// Nothing is committed, and the call ends where it would first act outside the store.
    pub(super) rehearsal: bool,
}

impl<'a> Cx<'a> {
    pub fn reach(&self) -> Reach<'a> {
        Reach::of(self.caller)
    }

    /// Acts outside the store: a file, a process, another server. What the call has done so far
    /// is committed first, with its audit record, and no transaction is open meanwhile.
    pub fn outside<T>(&mut self, effect: impl FnOnce() -> Result<T>) -> Result<T> {
        self.trail.has_acted = true;
        if self.rehearsal {
            return Err(Error::internal("the rehearsal ends here").fatal());
        }
        self.consult(effect)
    }

    /// As [`Self::outside`], for work that changes nothing and so may be done twice.
    pub fn consult<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // Earlier items of a batch are committed here, so the call can no longer be run again.
        self.trail.has_acted |= self.item > 1 && !self.rehearsal;
        if self.rehearsal {
            self.store.rollback()?;
        } else {
            self.commit(Outcome::Unknown, None)?;
        }
        let result = work();
        self.store.begin(self.access)?;
        result
    }

    /// Commits what the call has done so far, so that it stays even if the call then fails.
    pub fn keep(&mut self) -> Result<()> {
        self.outside(|| Ok(()))
    }

    /// Waits until `poll` has an answer. Rules and records may have changed by then, so the
    /// handler must decide again before it uses the answer.
    pub fn wait<T>(&mut self, mut poll: impl FnMut(&Store) -> Result<Option<T>>) -> Result<T> {
        let (store, cancel) = (self.store, &self.call.cancel);
        let answer = self.outside(|| {
            loop {
                if let Some(answer) = poll(store)? {
                    return Ok(answer);
                }
                if cancel.is_cancelled() {
                    return Err(Error::unavailable("the call was cancelled"));
                }
                std::thread::sleep(POLL);
            }
        })?;
        (self.rules, self.now) = (self.gate.rules()?, Time::now());
        Ok(answer)
    }

    /// Does the work, unless this call's idempotency key already has a result for this input.
    pub fn once<O: Operation, T: Serialize + DeserializeOwned>(
        &mut self,
        input: &O::Input,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if let Some(first) = self.recall::<O, T>(input)? {
            return Ok(first);
        }
        let result = work(self)?;
        if let Some(asked) = self.remembered::<O>(input)? {
            self.store.remember(&asked, &result)?;
        }
        Ok(result)
    }

    pub fn recall<O: Operation, T: DeserializeOwned>(&self, input: &O::Input) -> Result<Option<T>> {
        self.remembered::<O>(input)?.map_or(Ok(None), |asked| self.store.recall(&asked))
    }

    fn remembered<O: Operation>(&self, input: &O::Input) -> Result<Option<Remembered<'a>>> {
        let Some(key) = &self.call.ids.idempotency_key else {
            return Ok(None);
        };
        let fingerprint = json::fingerprint(json::value(&(O::DECLARATION.name, input))?);
        Ok(Some(Remembered { owner: self.caller.account(), key, item: self.item, fingerprint }))
    }
}
