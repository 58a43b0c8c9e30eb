//! What callers may hold of the server, and reading a request's body within it.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use futures::StreamExt;
use tokio::time::timeout;

use super::quota::{Bounds, Quota, Share};
use super::refusal::Refusal;
use crate::base::error::Error;
use crate::base::limits::{MESSAGE, SMALL_MESSAGE};
use crate::model::config::http::HttpLimits;
use crate::model::identity::Account;
use crate::system::telemetry::Gauges;
use crate::system::turns::LARGE_MESSAGES;

const UPLOAD: Duration = Duration::from_secs(60);
/// A client that is still sending when its connection closes never sees why.
const DISCARD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Limits {
    pub calls: Arc<Quota>,
    pub sessions: Arc<Quota>,
    pub streams: Arc<Quota>,
    bytes: Arc<Quota>,
}

/// A request's body, and its share of the bytes in flight.
pub struct Upload {
    pub bytes: Vec<u8>,
    share: Share,
}

/// A request's shares of the calls and of the bytes in flight.
pub type Shares = Box<[Share; 2]>;

struct Unsent {
    bytes: Vec<u8>,
    _shares: Shares,
}

impl Limits {
    pub fn new(set: &HttpLimits) -> Self {
        let count = |count: NonZeroU32| count.get() as usize;
        let bounds = |account, tenant: Option<_>, server| Bounds {
            account: count(account),
            tenant: tenant.map(count),
            server: count(server),
        };
        let sessions = || bounds(set.sessions_per_actor, set.sessions_per_tenant, set.sessions);
        let bytes = Bounds { account: 4 * MESSAGE.max, tenant: None, server: 32 * MESSAGE.max };
        Self {
            calls: Quota::new(
                "calls in flight",
                bounds(set.calls_per_actor, set.calls_per_tenant, set.calls),
            ),
            sessions: Quota::new("sessions", sessions()),
            streams: Quota::new("notification streams", sessions()),
            bytes: Quota::new("bytes in flight", bytes),
        }
    }

    pub(super) fn measure(&self, gauges: &mut Gauges) {
        let quotas = [
            ("calls", &self.calls),
            ("sessions", &self.sessions),
            ("streams", &self.streams),
            ("bytes", &self.bytes),
        ];
        let each = |read: fn(&Quota) -> usize| quotas.map(|(name, quota)| (name, read(quota)));
        gauges.add_each(
            "http_used",
            "How much of each of the server's limits is in use",
            "limit",
            each(Quota::used),
        );
        gauges.add_each(
            "http_limit",
            "The server's limits, less their reserves",
            "limit",
            each(Quota::limit),
        );
    }

    /// Counts the bytes as they arrive. If there is no room for them, `discarded` sees them go by.
    pub async fn upload(
        &self,
        account: &Account,
        body: Body,
        mut discarded: impl FnMut(&[u8]),
    ) -> Result<Upload, Refusal> {
        let mut upload = Upload { bytes: Vec::new(), share: self.bytes.take(account, 0)? };
        let mut chunks = body.into_data_stream();
        let Err(refusal) = timeout(UPLOAD, upload.fill(&mut chunks)).await.map_err(|_| Refusal::TooSlow)?
        else {
            return Ok(upload);
        };
        for piece in std::mem::take(&mut upload.bytes).chunks(SMALL_MESSAGE) {
            discarded(piece);
            tokio::task::yield_now().await;
        }
        drop(upload);
        let rest = async {
            while let Some(Ok(chunk)) = chunks.next().await {
                discarded(&chunk);
            }
        };
        let _ = timeout(DISCARD, rest).await;
        Err(refusal)
    }
}

/// Counts a large answer among the bytes in flight. It must be dropped if the server has no room.
pub fn make_room_for(answer: &[u8], size: &mut Share) -> Result<(), Error> {
    size.grow_past_accounts_bound(if answer.len() > SMALL_MESSAGE { answer.len() } else { 0 }).map_err(|_| {
        Error::unavailable(
            "the call has run, but its result was dropped: the server is at its limit of 256 MiB in flight",
        )
    })
}

/// A large answer counts against its caller until it is written, so that a client which does not
/// read cannot pile them up. The kernel takes a small one at once.
pub fn counted(bytes: Vec<u8>, shares: Shares) -> Bytes {
    if bytes.len() > SMALL_MESSAGE {
        Bytes::from_owner(Unsent { bytes, _shares: shares })
    } else {
        bytes.into()
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Upload {
    /// A large body is parsed on another thread, which keeps the share even if the client hangs up.
    pub async fn parse<T: Send + 'static>(self, parse: fn(&[u8]) -> T) -> Result<(T, Share), Refusal> {
        let (is_small, party) = (self.bytes.len() <= SMALL_MESSAGE, self.share.party().clone());
        let work = move || (parse(&self.bytes), self.share);
        if is_small {
            Ok(work())
        } else {
            LARGE_MESSAGES.on_a_thread(&party, |_turn| work()).await.map_err(Refusal::Fault)
        }
    }

    async fn fill(&mut self, chunks: &mut BodyDataStream) -> Result<(), Refusal> {
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Refusal::Malformed("the body was cut short".to_owned()))?;
            self.bytes.extend_from_slice(&chunk);
            if self.bytes.len() > MESSAGE.max {
                return Err(Refusal::TooLarge("the message", MESSAGE));
            }
            self.share.grow(chunk.len())?;
        }
        Ok(())
    }
}
