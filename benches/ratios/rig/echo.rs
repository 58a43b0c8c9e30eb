//! A minimal Streamable HTTP server, on a thread of its own. Each tool answers with its message.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client::Work;
use super::{Result, on_this_thread};

/// The answer to this message is 1 MiB long.
pub const LARGE: &str = "sixteen letters.";

/// The answer to this one is 7 MiB long.
pub const HUGE: &str = "seven..";
/// The answers to these are lists of 1,000 and 10,000 records.
pub const LISTS: [&str; 2] = ["1000", "10000"];
static RECORDS: LazyLock<[String; 2]> = LazyLock::new(|| {
    let record =
        |id: usize| json!({"id": id, "region": (["eu", "us"][id % 2]), "salary": id, "ssn": "000-00-0000"});
    [1000, 10_000].map(|count| (0..count).map(record).collect::<Value>().to_string())
});

pub struct Echo {
    pub address: SocketAddr,
    _stop: DropGuard,
}

impl Echo {
    /// `effect` is given each call's message, and is awaited before the call is answered.
    pub fn start<Done: Future<Output = ()> + Send + 'static>(
        effect: impl Fn(&str) -> Done + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_more_tools(0, effect)
    }

    pub fn with_more_tools<Done: Future<Output = ()> + Send + 'static>(
        more: usize,
        effect: impl Fn(&str) -> Done + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let schema =
            json!({"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]});
        let tool = |name: String| json!({"name": name, "description": "Answers with its message. ".repeat(8), "inputSchema": schema});
        let names = [Work::ProxiedRead, Work::ProxiedWrite].map(|work| work.tool().to_owned());
        let tools: Value =
            names.into_iter().chain((0..more).map(|number| format!("tool_{number}"))).map(tool).collect();
        let tools: Arc<str> = tools.to_string().into();
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let (listening, address) = std::sync::mpsc::channel();
        let handler = move |Json(message): Json<Value>| answer(message, Arc::clone(&tools), effect.clone());
        let serve = async move {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            let listener = socket.listen(4096)?;
            listening.send(listener.local_addr()?)?;
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            let server = axum::serve(listener, Router::new().route("/mcp", axum::routing::post(handler)));
            Ok(stopped.run_until_cancelled(server.into_future()).await.transpose()?)
        };
        std::thread::spawn(move || on_this_thread(serve));
        Ok(Self {
            address: address.recv().map_err(|_| "the upstream did not start")?,
            _stop: stop.drop_guard(),
        })
    }
}

async fn answer<Done: Future<Output = ()>>(
    message: Value,
    tools: Arc<str>,
    effect: impl Fn(&str) -> Done,
) -> Response {
    let Some(id) = message.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let params = &message["params"];
    let result = match (message["method"].as_str(), params["arguments"]["message"].as_str()) {
        (Some("tools/call"), Some(text)) => {
            effect(text).await;
            let times = match text {
                LARGE => 1 << 16,
                HUGE => 1 << 20,
                _ => 1,
            };
            let text = LISTS
                .iter()
                .position(|it| *it == text)
                .map_or_else(|| text.repeat(times), |list| RECORDS[list].clone());
            json!({"content": [{"type": "text", "text": text}]})
        }
        (Some("initialize"), _) => json!({
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        (Some("tools/list"), _) => {
            let text = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"tools":{tools}}}}}"#);
            return ([("content-type", "application/json")], text).into_response();
        }
        _ => return StatusCode::BAD_REQUEST.into_response(),
    };
    let session = result.get("serverInfo").map(|_| [("mcp-session-id", "one")]);
    (session, Json(json!({"jsonrpc": "2.0", "id": id, "result": result}))).into_response()
}
