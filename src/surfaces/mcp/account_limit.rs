//! Bounds how much each account has waiting on a server beyond its requests in flight.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::error::{ErrorCode, Result};
use crate::base::limits::Limit;
use crate::model::identity::{Account, Caller};

pub struct AccountLimit {
    limit: Limit,
    taken: Mutex<HashMap<Option<Account>, Arc<()>>>,
}

/// It is given back when this is dropped.
pub struct AccountSlot {
    _counted: Arc<()>,
}

impl AccountLimit {
    pub fn new(limit: Limit) -> Self {
        Self { limit, taken: Mutex::default() }
    }

    pub fn take(&self, caller: &Caller) -> Result<AccountSlot> {
        let mut taken = self.taken.lock();
        taken.retain(|_, slots| Arc::strong_count(slots) > 1);
        let slots = taken.entry(caller.account().cloned()).or_default();
        let checked = self.limit.check("the account", Arc::strong_count(slots));
        checked.map_err(|error| error.with_code(ErrorCode::Unavailable))?;
        Ok(AccountSlot { _counted: Arc::clone(slots) })
    }
}
