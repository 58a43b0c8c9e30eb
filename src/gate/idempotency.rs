//! Doing a call's work once for each idempotency key. Each item of a batch has a key of its own.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operation::Operation;
use super::read_only::ReadOnlyCall;
use super::writing::WritingCall;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::store::Remembered;

impl ReadOnlyCall {
    /// The result of the first call with this call's idempotency key, if there was one.
    pub fn first_result<O: Operation, T: DeserializeOwned>(&self, input: &O::Input) -> Result<Option<T>> {
        key::<O>(self, input)?.map_or(Ok(None), |key| self.store()?.recall(&key))
    }
}

impl WritingCall {
    /// Does the work, unless this call's idempotency key already has a result for this input.
    pub fn idempotent<O: Operation, T: Serialize + DeserializeOwned, E: From<Error>>(
        &mut self,
        input: &O::Input,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        if let Some(first) = self.first_result::<O, T>(input)? {
            return Ok(first);
        }
        let result = work(self)?;
        if let Some(key) = key::<O>(self, input)? {
            self.store()?.remember(&key, &result)?;
        }
        Ok(result)
    }
}

fn key<'a, O: Operation>(call: &'a ReadOnlyCall, input: &O::Input) -> Result<Option<Remembered<'a>>> {
    let Some(key) = &call.request_ids().idempotency_key else { return Ok(None) };
    let fingerprint = json::fingerprint(json::value(&(O::DECLARATION.name, input))?);
    Ok(Some(Remembered { owner: call.caller().account(), key, item: call.batch_item(), fingerprint }))
}
