//! Messages from one request of a client to another, which may be at another server.
//!
//! A message for a box on this server stays in memory. Any other goes through the store, encrypted
//! with a key that only those who know the box's address have.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::Gate;
use crate::model::identity::{Caller, Surface};
use crate::store::{Awaited, Lock, SessionKey, SessionSignal};

/// A box that has this many messages unread takes no more.
const MOST_UNREAD: usize = 64;
const BETWEEN_ROUNDS: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Mailboxes {
    gate: Gate,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Of several at one address, the newest gets the messages.
    open: HashMap<SessionKey, Vec<Slot>>,
    /// The last signal that has been read. None while no task follows them.
    signal: Option<i64>,
}

struct Slot {
    key: [u8; 32],
    /// The newest signal when it was opened.
    after: i64,
    messages: mpsc::Sender<Vec<u8>>,
}

/// Only requests of the same caller, with the same secret, have the same one.
pub struct Address<Message> {
    name: SessionKey,
    key: [u8; 32],
    caller: Arc<Caller>,
    _message: PhantomData<fn(Message)>,
}

pub struct Mailbox<Message> {
    all: Arc<Mailboxes>,
    name: SessionKey,
    messages: mpsc::Receiver<Vec<u8>>,
    _message: PhantomData<fn() -> Message>,
}

impl<Message> Address<Message> {
    pub fn new(caller: &Arc<Caller>, secret: &impl Serialize) -> Result<Self> {
        let material = json::text(&(secret, holder(caller)))?;
        let name = blake3::Hash::from(blake3::derive_key("animus-gate mailbox name", material.as_bytes()));
        let key = blake3::derive_key("animus-gate mailbox key", material.as_bytes());
        Ok(Self { name: name.to_hex().parse()?, key, caller: Arc::clone(caller), _message: PhantomData })
    }

    /// A client on stdio has one server.
    fn is_local(&self) -> bool {
        self.caller.surface != Surface::Http
    }
}

/// Even an account's own agents are apart. Claims are left out: they may change when a token is renewed.
pub fn holder(caller: &Caller) -> impl Serialize {
    let via = caller.via();
    (caller.account().cloned(), via.chain.clone(), via.origin, via.grant_scope.clone(), caller.client.clone())
}

/// A secret for an address.
pub fn token() -> Result<String> {
    let random = || getrandom::u64().map_err(Error::internal);
    Ok(format!("{:016x}{:016x}", random()?, random()?))
}

impl Mailboxes {
    pub fn new(gate: Gate) -> Arc<Self> {
        Arc::new(Self { gate, state: Mutex::default() })
    }

    /// It gets what is posted from now on.
    pub async fn open<Message>(self: &Arc<Self>, address: &Address<Message>) -> Result<Mailbox<Message>> {
        let store = self.gate.store().clone();
        let newest = move || store.read()?.newest_session_signal();
        let after = match address.is_local() {
            true => None,
            false => Some(self.gate.on_handler_thread(&address.caller, newest).await??),
        };
        let (sender, messages) = mpsc::channel(MOST_UNREAD);
        let mut state = self.state.lock();
        if let Some(after) = after {
            if state.signal.is_none() {
                tokio::spawn(Arc::clone(self).follow());
            }
            state.signal = Some(state.signal.map_or(after, |seen| seen.min(after)));
        }
        let slot = Slot { key: address.key, after: after.unwrap_or_default(), messages: sender };
        state.open.entry(address.name.clone()).or_default().push(slot);
        Ok(Mailbox { all: Arc::clone(self), name: address.name.clone(), messages, _message: PhantomData })
    }

    /// Says whether there may be a box to get it.
    pub async fn post<Message: Serialize>(
        &self,
        address: &Address<Message>,
        message: &Message,
    ) -> Result<bool> {
        let mut text = json::text(message)?.into_bytes();
        if let Some(slot) = self.state.lock().open.get(&address.name).and_then(|slots| slots.last()) {
            return Ok(slot.messages.try_send(text).is_ok());
        }
        if address.is_local() {
            return Ok(false);
        }
        let (store, name, key) = (self.gate.store().clone(), address.name.clone(), address.key);
        let signal = move || {
            let nonce =
                cipher(&key)?.seal_in_place_append_tag(Aad::empty(), &mut text).map_err(Error::internal)?;
            let sealed = BASE64_STANDARD.encode([&nonce.as_ref()[..], &text].concat());
            store.change(Lock::Sessions, |store| store.signal_session(&name, Some(&sealed)))
        };
        self.gate.on_handler_thread(&address.caller, signal).await?.map(|()| true)
    }

    async fn follow(self: Arc<Self>) {
        while let Some(after) = self.next_round() {
            let waited =
                self.gate.wait_for(Awaited::SessionSignal { after }, Instant::now() + BETWEEN_ROUNDS).await;
            let all = Arc::clone(&self);
            let read = tokio::task::spawn_blocking(move || all.read_signals(after)).await;
            if let Err(error) = waited.and(read.map_err(Error::internal).flatten()) {
                tracing::debug!("other servers' messages cannot be read: {error}");
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        }
    }

    fn next_round(&self) -> Option<i64> {
        let mut state = self.state.lock();
        state.signal = state.signal.filter(|_| !state.open.is_empty());
        state.signal
    }

    fn read_signals(&self, after: i64) -> Result<()> {
        let signals = self.gate.store().read()?.session_signals(after)?;
        let mut state = self.state.lock();
        for SessionSignal { number, session, request } in &signals {
            let slot = state.open.get_mut(session).and_then(|slots| slots.last_mut());
            if let Some((slot, sealed)) = slot.filter(|slot| slot.after < *number).zip(request.as_ref()) {
                slot.after = *number;
                let _ = unseal(&slot.key, sealed).map(|text| slot.messages.try_send(text));
            }
        }
        // A box that was opened meanwhile may need earlier signals.
        let newest = signals.last().map_or(after, |signal| signal.number);
        state.signal = state.signal.map(|seen| if seen == after { newest } else { seen });
        Ok(())
    }
}

impl<Message: DeserializeOwned> Mailbox<Message> {
    pub async fn next(&mut self) -> Message {
        while let Some(text) = self.messages.recv().await {
            if let Ok(message) = serde_json::from_slice(&text) {
                return message;
            }
        }
        std::future::pending().await
    }
}

impl<Message> Drop for Mailbox<Message> {
    fn drop(&mut self) {
        self.messages.close();
        let open = &mut self.all.state.lock().open;
        if let Some(slots) = open.get_mut(&self.name) {
            slots.retain(|slot| !slot.messages.is_closed());
            if slots.is_empty() {
                open.remove(&self.name);
            }
        }
    }
}

fn cipher(key: &[u8; 32]) -> Result<RandomizedNonceKey> {
    RandomizedNonceKey::new(&AES_256_GCM, key).map_err(Error::internal)
}

fn unseal(key: &[u8; 32], sealed: &str) -> Option<Vec<u8>> {
    let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
    let (nonce, text) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    Some(cipher(key).ok()?.open_in_place(Nonce::from(&*nonce), Aad::empty(), text).ok()?.to_vec())
}
