//! Keeps an upstream telling of a resource for as long as a client listens.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::answer::Response;
use super::connection::{Connection, Exchange};
use super::inbox::Listener;
use super::outgoing::Outgoing;
use crate::base::error::Error;
use crate::base::json::RawObject;
use crate::gate::{Delivery, Progress, Updates};
use crate::model::catalog::ResourceUri;

/// A stream is opened again after this long.
const LONGEST_STREAM: Duration = Duration::from_secs(86_400);

/// Dropping it ends the updates.
struct Subscriber {
    connection: Connection,
    uri: ResourceUri,
    updates: Updates,
}

pub async fn open(call: &Outgoing<'_>) -> Response {
    let connection = call.connection;
    let (Ok(uri), Some(updates)) = (ResourceUri::of(call.cleared.arguments()), call.cleared.updates()) else {
        return Err(Delivery::NotSent(Error::invalid("only an MCP client can subscribe")));
    };
    connection.inbox.subscribers.add(&uri, updates);
    let subscriber = Subscriber { connection: connection.clone(), uri, updates: updates.clone() };
    if connection.has_session() { subscriber.subscribe(call).await } else { subscriber.listen(call).await }
}

impl Subscriber {
    async fn subscribe(self, call: &Outgoing<'_>) -> Response {
        let params = json!({"uri": self.uri.sent()});
        let result = call.send(&params).await?;
        tokio::spawn(async move {
            self.unwanted().await;
            let subscribers = &self.connection.inbox.subscribers;
            if !subscribers.remove(&self.uri, &self.updates) && !subscribers.have_ended() {
                let _ = self.connection.ask("resources/unsubscribe", params).await;
            }
        });
        Ok(result)
    }

    /// Without a session, a subscription is a request that stays open.
    async fn listen(self, call: &Outgoing<'_>) -> Response {
        let (acknowledged, cancel) = (Progress::default(), CancellationToken::new());
        let exchange_cancel = cancel.clone();
        let unless_accepted = cancel.drop_guard();
        let listener = Listener { progress: Some(acknowledged.clone()), asker: None };
        let (meta, credential) = (call.cleared.meta().clone(), call.credential.cloned());
        let mut listening = tokio::spawn(async move {
            let cancel = exchange_cancel.clone();
            let listened = self.connection.exchange(Exchange {
                method: "subscriptions/listen",
                params: json!({"notifications": {"resourceSubscriptions": [self.uri.sent()]}}),
                meta,
                routing: &HeaderMap::new,
                credential: credential.as_ref(),
                listener,
                cancel: exchange_cancel,
                silence: LONGEST_STREAM,
                longest: LONGEST_STREAM,
            });
            let mut listened = std::pin::pin!(listened);
            tokio::select! {
                ended = &mut listened => return ended,
                () = self.unwanted() => cancel.cancel(),
            }
            listened.await
        });
        let limit = call.cleared.tool().upstream.timeout;
        let accepted = tokio::select! {
            biased;
            accepted = acknowledged.next() => Value::Object(accepted),
            ended = &mut listening => return ended.map_err(Error::internal)?,
            () = call.cleared.cancel().cancelled() => return Err(Error::cancelled().into()),
            () = tokio::time::sleep(limit) => return Err(call.connection.late(limit).into()),
        };
        if accepted["notifications"]["resourceSubscriptions"].as_array().is_none_or(Vec::is_empty) {
            return Err(call.connection.instance.failure("takes no subscription to this resource").into());
        }
        unless_accepted.disarm();
        Ok(RawObject::default())
    }

    async fn unwanted(&self) {
        tokio::select! {
            () = self.updates.closed() => {}
            () = self.connection.inbox.subscribers.ended() => {}
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.connection.inbox.subscribers.remove(&self.uri, &self.updates);
    }
}
