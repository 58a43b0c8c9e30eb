//! Who is to hear of which resources, on one connection.

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::gate::{Update, Updates};
use crate::model::catalog::ResourceUri;

#[derive(Default)]
pub struct Subscribers {
    all: Mutex<Vec<(ResourceUri, Updates)>>,
    ended: CancellationToken,
}

impl Subscribers {
    pub fn add(&self, uri: &ResourceUri, updates: &Updates) {
        self.all.lock().push((uri.clone(), updates.clone()));
    }

    /// Says whether the server should go on telling of the resource.
    pub fn remove(&self, uri: &ResourceUri, updates: &Updates) -> bool {
        let mut all = self.all.lock();
        all.retain(|(_, other)| !other.same_channel(updates));
        all.iter().any(|(other, _)| other.sent() == uri.sent())
    }

    pub fn is_empty(&self) -> bool {
        self.all.lock().is_empty()
    }

    /// A subscriber that has many updates unread misses this one.
    pub fn notify(&self, changed: &str) {
        let Ok(uri) = ResourceUri::parse(changed) else { return };
        for (wanted, updates) in self.all.lock().iter() {
            if uri.seen() == wanted.seen() {
                let _ = updates.try_send(Update::Whole);
            } else if uri.is_below(wanted) {
                let _ = updates.try_send(Update::Part(changed.to_owned()));
            }
        }
    }

    /// Nothing more will be heard on this connection.
    pub fn end(&self) {
        self.ended.cancel();
    }

    pub fn have_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}
