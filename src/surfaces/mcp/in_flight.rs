//! One client's requests that have no answer yet, so that it can cancel them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::system::rpc::Id;

#[derive(Clone, Default)]
pub struct InFlight(Arc<Mutex<HashMap<Id, CancellationToken>>>);

/// A request's entry, which is removed when this is dropped.
pub struct Entry {
    requests: InFlight,
    id: Id,
    cancel: CancellationToken,
}

impl InFlight {
    /// If a client uses one id twice at once, it can cancel only the later request.
    pub fn add(&self, id: &Id, cancel: &CancellationToken) -> Entry {
        self.0.lock().insert(id.clone(), cancel.clone());
        Entry { requests: self.clone(), id: id.clone(), cancel: cancel.clone() }
    }

    /// Says whether there was such a request.
    pub fn cancel(&self, id: &Id) -> bool {
        self.0.lock().get(id).map(CancellationToken::cancel).is_some()
    }

    pub fn cancel_all(&self) {
        self.0.lock().values().for_each(CancellationToken::cancel);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut requests = self.requests.0.lock();
        if requests.get(&self.id) == Some(&self.cancel) {
            requests.remove(&self.id);
        }
    }
}
