//! A minimal Streamable HTTP server, on a thread of its own. Each tool answers with its message.

use std::net::{Ipv4Addr, SocketAddr};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client::Work;
use super::{Result, on_this_thread};

pub struct Echo {
    pub address: SocketAddr,
    _stop: DropGuard,
}

impl Echo {
    /// `effect` is given each call's message, and is awaited before the call is answered.
    pub fn start<Done: Future<Output = ()> + Send + 'static>(
        effect: impl Fn(&str) -> Done + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let (listening, address) = std::sync::mpsc::channel();
        let handler = move |Json(message): Json<Value>| answer(message, effect.clone());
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

async fn answer<Done: Future<Output = ()>>(message: Value, effect: impl Fn(&str) -> Done) -> Response {
    let Some(id) = message.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let params = &message["params"];
    let result = match (message["method"].as_str(), params["arguments"]["message"].as_str()) {
        (Some("tools/call"), Some(text)) => {
            effect(text).await;
            json!({"content": [{"type": "text", "text": text}]})
        }
        (Some("initialize"), _) => json!({
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        (Some("tools/list"), _) => {
            let schema = json!({"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]});
            let tool = |work: Work| json!({"name": work.tool(), "inputSchema": schema});
            json!({"tools": [tool(Work::ProxiedRead), tool(Work::ProxiedWrite)]})
        }
        _ => return StatusCode::BAD_REQUEST.into_response(),
    };
    let session = result.get("serverInfo").map(|_| [("mcp-session-id", "one")]);
    (session, Json(json!({"jsonrpc": "2.0", "id": id, "result": result}))).into_response()
}
