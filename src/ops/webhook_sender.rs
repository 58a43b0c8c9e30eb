//! Sends stored webhook messages, signed as the Standard Webhooks specification says.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::join_all;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::config::people::Webhook;
use crate::model::records::Time;
use crate::store::{Delivery, Lock, Store};
use crate::system::oauth;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
const AT_ONCE: u32 = 16;
/// Longer than a request may take. A process that dies with a message gives it up after this.
const CLAIMED_MILLIS: i64 = 8_000;
const LONGEST_WAIT_MILLIS: i64 = 60 * 60 * 1000;
const GIVEN_UP_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Default, Serialize, JsonSchema)]
pub struct Sent {
    pub delivered: usize,
    /// They will be tried again.
    pub failed: usize,
}

/// For a server: sends what any process stores, until the runtime ends.
pub async fn keep_delivering(gate: Gate) {
    let mut last_fault = None;
    loop {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let Ok(rules) = gate.rules() else { continue };
        let fault = deliver(gate.store(), &rules.config.webhooks).await.err().map(|error| error.to_string());
        if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
            tracing::warn!("webhooks are not being delivered: {fault}");
        }
        last_fault = fault;
    }
}

/// Sends all that is due. A receiver that fails is left until next time.
pub async fn deliver(store: &Store, webhooks: &[Webhook]) -> Result<Sent> {
    let mut all = Sent::default();
    for sent in join_all(webhooks.iter().map(|webhook| deliver_to(store, webhook))).await {
        let Sent { delivered, failed } = sent?;
        all = Sent { delivered: all.delivered + delivered, failed: all.failed + failed };
    }
    Ok(all)
}

async fn deliver_to(store: &Store, webhook: &Webhook) -> Result<Sent> {
    let (key, mut sent, mut client) = (signing_key(webhook)?, Sent::default(), None);
    while sent.failed == 0 {
        let name = webhook.key();
        let claimed = Arc::new(in_store(store, move |store| claim(store, &name)).await?);
        if claimed.is_empty() {
            break;
        }
        let client = match &client {
            Some(client) => client,
            None => client.insert(oauth::client(&webhook.url.0)?),
        };
        let answers = join_all(claimed.iter().map(|delivery| send(client, webhook, &key, delivery))).await;
        if let Some(error) = answers.iter().find_map(|answer| answer.as_ref().err()) {
            tracing::warn!(host = webhook.url.0.host_str(), "a webhook will be tried again: {error}");
        }
        let taken: Vec<_> = answers.iter().map(Result::is_ok).collect();
        sent.delivered += taken.iter().filter(|taken| **taken).count();
        sent.failed += taken.iter().filter(|taken| !**taken).count();
        in_store(store, move |store| settle(store, &claimed, &taken)).await?;
    }
    Ok(sent)
}

fn signing_key(webhook: &Webhook) -> Result<hmac::Key> {
    let secret = webhook.secret.read()?;
    let bytes = BASE64_STANDARD.decode(secret.expose().trim().trim_start_matches("whsec_")).ok();
    let key = bytes.filter(|bytes| bytes.len() >= 24).map(|bytes| hmac::Key::new(hmac::HMAC_SHA256, &bytes));
    key.ok_or_else(|| {
        Error::unavailable("a webhook's secret must be `whsec_` and at least 24 bytes in base64")
    })
}

fn claim(store: &Store, webhook: &str) -> Result<Vec<Delivery>> {
    let mut due = store.read()?.due_deliveries(webhook, AT_ONCE)?;
    if due.is_empty() {
        return Ok(due);
    }
    // In one order, so that two processes cannot each wait for a row that the other has.
    due.sort_by(|one, other| one.id.cmp(&other.id));
    store.change(Lock::Rows, |store| {
        let claim = |delivery| {
            store.claim_delivery(&delivery, CLAIMED_MILLIS).map(|won| won.then_some(delivery)).transpose()
        };
        due.into_iter().filter_map(claim).collect()
    })
}

fn settle(store: &Store, claimed: &[Delivery], taken: &[bool]) -> Result<()> {
    store.change(Lock::Rows, |store| {
        claimed.iter().zip(taken).try_for_each(|(delivery, taken)| {
            let is_too_old = !taken && Time::now().since(delivery.time) > GIVEN_UP_AFTER;
            if is_too_old {
                tracing::error!(id = delivery.id, "a webhook was given up after a week");
            }
            match *taken || is_too_old {
                true => store.remove_delivery(delivery),
                false => store
                    .put_off_delivery(delivery, (1000 << delivery.attempts.min(12)).min(LONGEST_WAIT_MILLIS)),
            }
        })
    })
}

async fn send(
    client: &Client,
    webhook: &Webhook,
    key: &hmac::Key,
    Delivery { id, body, .. }: &Delivery,
) -> Result<()> {
    let now = Time::now().millis() / 1000;
    let signature = BASE64_STANDARD.encode(hmac::sign(key, format!("{id}.{now}.{body}").as_bytes()));
    let request =
        client.post(webhook.url.0.clone()).header(CONTENT_TYPE, "application/json").body(body.clone());
    let request = request.header("webhook-id", id).header("webhook-timestamp", now);
    oauth::status_of(request.header("webhook-signature", format!("v1,{signature}"))).await
}

async fn in_store<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Result<T> {
    let store = store.clone();
    tokio::task::spawn_blocking(move || work(&store)).await.map_err(Error::internal)?
}
