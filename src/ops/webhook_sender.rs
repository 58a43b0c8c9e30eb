//! Sends stored webhook messages, signed as the Standard Webhooks specification says.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::join_all;
use reqwest::Client;
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use reqwest::header::RETRY_AFTER;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::task::JoinSet;

use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::config::people::Webhook;
use crate::model::records::Time;
use crate::store::{Delivery, Lock, Store};
use crate::system::http_client;
use crate::system::oauth;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
const AT_ONCE: u32 = 16;
const TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than a request may take. A process that dies with a message gives it up after this.
const CLAIMED_MILLIS: i64 = 18_000;
/// Seconds before each further attempt, about three days in all.
const RETRIES: [i64; 9] = [5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];

/// What a receiver made of a message.
enum Receipt {
    Taken,
    /// It answered 410, and wants no more.
    Gone,
    Failed {
        retry_after_secs: i64,
    },
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Sent {
    pub delivered: usize,
    /// They will be tried again.
    pub failed: usize,
}

/// For a server: sends what any process stores, until the runtime ends.
pub async fn keep_delivering(gate: Gate) {
    // Each receiver has a task of its own, so that a slow one delays no other.
    let (mut senders, mut under_way, mut last_fault) = (JoinSet::new(), HashSet::new(), None);
    loop {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        while let Some(Ok((key, sent))) = senders.try_join_next() {
            under_way.remove(&key);
            let fault = Result::err(sent).map(|error: Error| error.to_string());
            if let Some(fault) = fault.filter(|fault| last_fault.as_ref() != Some(fault)) {
                tracing::warn!("webhooks are not being delivered: {fault}");
                last_fault = Some(fault);
            }
        }
        let Ok(rules) = gate.rules() else { continue };
        for webhook in rules.config.webhooks.iter().filter(|webhook| under_way.insert(webhook.key())) {
            let (store, webhook) = (gate.store().clone(), webhook.clone());
            senders.spawn(async move { (webhook.key(), deliver_to(&store, &webhook).await) });
        }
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
            None => client.insert(
                http_client::builder(&webhook.url.0).timeout(TIMEOUT).build().map_err(Error::internal)?,
            ),
        };
        let receipts = join_all(claimed.iter().map(|delivery| send(client, webhook, &key, delivery))).await;
        let taken = receipts.iter().filter(|receipt| matches!(receipt, Receipt::Taken)).count();
        sent = Sent { delivered: sent.delivered + taken, failed: receipts.len() - taken };
        let name = webhook.key();
        in_store(store, move |store| settle(store, &name, &claimed, &receipts)).await?;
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

fn settle(store: &Store, webhook: &str, claimed: &[Delivery], receipts: &[Receipt]) -> Result<()> {
    store.change(Lock::Rows, |store| {
        claimed.iter().zip(receipts).try_for_each(|(delivery, receipt)| {
            match (receipt, RETRIES.get(delivery.attempts as usize)) {
                (Receipt::Taken, _) => store.remove_delivery(delivery),
                (Receipt::Gone, _) => store.remove_deliveries_to(webhook),
                (Receipt::Failed { retry_after_secs }, Some(secs)) => {
                    // Up to a tenth more, so that the messages of one outage do not all come back at once.
                    let per_second = 1000 + i64::from(getrandom::u32().map_err(Error::internal)? % 100);
                    store.put_off_delivery(delivery, secs.max(retry_after_secs) * per_second)
                }
                (Receipt::Failed { .. }, None) => {
                    tracing::error!(id = delivery.id, "a webhook was given up after ten attempts");
                    store.remove_delivery(delivery)
                }
            }
        })
    })
}

async fn send(
    client: &Client,
    webhook: &Webhook,
    key: &hmac::Key,
    Delivery { id, body, .. }: &Delivery,
) -> Receipt {
    let now = Time::now().millis() / 1000;
    let signature = BASE64_STANDARD.encode(hmac::sign(key, format!("{id}.{now}.{body}").as_bytes()));
    let request =
        client.post(webhook.url.0.clone()).header(CONTENT_TYPE, "application/json").body(body.clone());
    let request = request.header("webhook-id", id).header("webhook-timestamp", now);
    let (host, answer) = (
        webhook.url.0.host_str(),
        request.header("webhook-signature", format!("v1,{signature}")).send().await,
    );
    match answer {
        Ok(answer) if answer.status().is_success() => Receipt::Taken,
        Ok(answer) if answer.status() == StatusCode::GONE => {
            tracing::error!(
                host,
                "a webhook answered 410, so its messages are dropped; take it out of the settings"
            );
            Receipt::Gone
        }
        Ok(answer) => {
            tracing::warn!(host, "a webhook will be tried again: it answered {}", answer.status());
            let asked = answer.headers().get(RETRY_AFTER).and_then(|secs| secs.to_str().ok()?.parse().ok());
            Receipt::Failed { retry_after_secs: asked.unwrap_or(0).min(86_400) }
        }
        Err(error) => {
            tracing::warn!(host, "a webhook will be tried again: {}", oauth::unreachable(error));
            Receipt::Failed { retry_after_secs: 0 }
        }
    }
}

async fn in_store<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Result<T> {
    let store = store.clone();
    tokio::task::spawn_blocking(move || work(&store)).await.map_err(Error::internal)?
}
