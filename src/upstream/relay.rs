//! Takes one allowed call to its upstream, once, and brings back progress and the answer.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceError;
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, ServerResult};
use rmcp::service::PeerRequestOptions;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::answer;
use super::connection::Connection;
use super::paths::Base;
use super::place::Place;
use super::pool::{Pool, Slot};
use crate::catalog::UpstreamTool;
use crate::error::{Error, ErrorCode, Result};
use crate::gate::Call;
use crate::identity::Caller;
use crate::json::{self, Object};
use crate::limits;

/// The rest of a client's `_meta` stays behind: no policy has seen it.
const TRACING_KEYS: [&str; 2] = ["traceparent", "tracestate"];
/// How long a server that has stopped reading may take to accept a cancellation.
const TO_CANCEL: Duration = Duration::from_secs(1);

pub struct Request {
    tool: Arc<UpstreamTool>,
    place: Place,
    arguments: Value,
    meta: Object,
    cancel: CancellationToken,
    progress: Option<UnboundedSender<Object>>,
}

/// A call that got no answer, so the server may still be at work on it.
enum Unanswered {
    Cancelled,
    Broken(Error),
}

impl Request {
    pub fn new(
        tool: &Arc<UpstreamTool>,
        place: Place,
        arguments: Value,
        caller: &Caller,
        call: &Call,
    ) -> Result<Self> {
        let ids = json::object(json::value(&call.ids)?, "the ids")?;
        let traced = TRACING_KEYS.iter().filter_map(|key| call.meta.get_key_value(*key));
        let meta = traced
            .filter(|(_, value)| value.is_string())
            .map(|(key, value)| (key.clone(), value.clone()))
            .chain(ids.into_iter().map(|(name, id)| (format!("animus/{name}"), id)))
            .chain([("animus/actor".to_owned(), json::value(&caller.actor())?)]);
        Ok(Self {
            tool: Arc::clone(tool),
            place,
            arguments,
            meta: meta.collect(),
            cancel: call.cancel.clone(),
            progress: call.progress.clone(),
        })
    }

    pub async fn send(self, pool: Arc<Pool>) -> Result<Value> {
        let ready = self.cancel.run_until_cancelled(self.prepare(&pool)).await;
        let (turn, slot) = ready.ok_or_else(cancelled)??;
        let outcome = self.exchange(slot.connection().await?).await;
        slot.touch();
        let error = match outcome {
            Ok(answer) => return answer,
            Err(Unanswered::Cancelled) if turn.is_none() => return Err(cancelled()),
            Err(Unanswered::Cancelled) => cancelled(),
            Err(Unanswered::Broken(error)) => error,
        };
        pool.retire(&slot);
        if turn.is_some() {
            // The next turn must not begin while this call may still write.
            slot.end().await;
        }
        Err(error)
    }

    /// Waits for a process and a turn, and checks that what was decided still holds.
    async fn prepare(&self, pool: &Pool) -> Result<(Option<File>, Arc<Slot>)> {
        let (place, upstream) = (&self.place, &self.place.upstream);
        let busy =
            |_| place.failure(format_args!("was busy with other calls for {} s", upstream.timeout.as_secs()));
        let turn = match upstream.serial {
            true => Some(timeout(upstream.timeout, place.turn()).await.map_err(busy)??),
            false => None,
        };
        let slot = loop {
            let slot = timeout(upstream.timeout, pool.slot(place)).await.map_err(busy)?;
            let listing = slot.connection().await?.listing().await.inspect_err(|_| pool.retire(&slot))?;
            if listing.tools.get(&self.tool.name) == Some(self.tool.definition()?) {
                break slot;
            }
            // The server may have been upgraded and pinned again since this process started.
            if !slot.predates(place) {
                return Err(self.stale_pin());
            }
            pool.retire(&slot);
        };
        if let Some(declared) = &upstream.paths {
            let mut again = self.arguments.clone();
            Base::new(place, declared)?.resolve_arguments(&mut again)?;
            if again != self.arguments {
                return Err(Error::conflict(
                    "a path changed its meaning while the call waited; nothing was sent",
                ));
            }
        }
        Ok((turn, slot))
    }

    fn stale_pin(&self) -> Error {
        let action = self.place.upstream.action_name(&self.place.server, &self.tool.name);
        let message = format!(
            "{action} is denied: the server no longer offers it as it was pinned. \
             The operator can review the change with `animus upstream pin`."
        );
        Error::new(ErrorCode::Forbidden, message).with_details(json!({"policies": [], "stale_pin": action}))
    }

    async fn exchange(&self, connection: &Connection) -> Result<Result<Value>, Unanswered> {
        let mut params = CallToolRequestParams::new(self.tool.name.clone());
        params.arguments = self.arguments.as_object().cloned();
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        let options = PeerRequestOptions::no_options().with_meta(self.meta.clone().into());
        let mut pending = match connection.client.send_cancellable_request(request, options).await {
            Ok(pending) => pending,
            Err(error) => return self.answer(connection, Err(error)).await,
        };
        let (listeners, (listener, mut reports)) =
            (&connection.client.service().listeners, unbounded_channel());
        listeners.lock().insert(pending.progress_token.clone(), listener);
        let patience = self.place.upstream.timeout;
        let outcome = loop {
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => break Err(Unanswered::Cancelled),
                Some(report) = reports.recv() => self.report(connection, json!(report)),
                answer = &mut pending.rx => break Ok(answer.unwrap_or(Err(ServiceError::TransportClosed))),
                () = sleep(patience) => {
                    let silence = format!("did not answer within {} s; the call may have taken effect", patience.as_secs());
                    break Err(Unanswered::Broken(self.place.failure(silence)));
                }
            }
        };
        listeners.lock().remove(&pending.progress_token);
        match outcome {
            Ok(answer) => self.answer(connection, answer).await,
            Err(unanswered) => {
                let _ = timeout(TO_CANCEL, pending.cancel(None)).await;
                Err(unanswered)
            }
        }
    }

    fn report(&self, connection: &Connection, mut report: Value) {
        connection.masks.value(&mut report);
        if let (Some(progress), Value::Object(report)) = (&self.progress, report) {
            let _ = progress.send(report);
        }
    }

    async fn answer(
        &self,
        connection: &Connection,
        answer: Result<ServerResult, ServiceError>,
    ) -> Result<Result<Value>, Unanswered> {
        let masked = |mut value: Value| {
            connection.masks.value(&mut value);
            value
        };
        Ok(match answer {
            Ok(ServerResult::CallToolResult(result)) => json::value(&result).map(masked),
            Ok(_) => Err(self.place.failure("answered with something other than a tool's result")),
            Err(ServiceError::McpError(error)) => Err(answer::refusal(&self.place, masked(json!(error)))),
            Err(ServiceError::ResponseTooLarge { .. }) => {
                Err(limits::MESSAGE.exceeded("the upstream's result").with_code(ErrorCode::Unavailable))
            }
            Err(error) => {
                let what = "failed before it answered; the call may have taken effect";
                return Err(Unanswered::Broken(connection.failure(what, &error).await));
            }
        })
    }
}

fn cancelled() -> Error {
    Error::unavailable("the call was cancelled")
}
