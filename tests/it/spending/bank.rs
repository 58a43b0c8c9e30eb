//! A remote upstream that makes payments, and can go wrong at each point of a call.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;
use crate::upstream::mock::tool;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    /// It takes no session, so nothing can be sent.
    Down,
    /// It refuses the call unread.
    Unauthorized,
    /// It has forgotten the session, once or every time.
    LosesSession,
    LosesEverySession,
    /// It pays, and then answers with this status.
    PaysThenAnswers(u16),
    PaysThenHangsUp,
}

#[derive(Default)]
pub struct State {
    pub fault: Fault,
    /// The request id of each call that it acted on.
    pub payments: Vec<String>,
    /// Runs after a payment, before its answer.
    pub on_payment: Option<Box<dyn Fn() + Send>>,
}

#[derive(Clone)]
pub struct Bank {
    port: u16,
    pub state: Arc<Mutex<State>>,
}

impl Bank {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bank = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let served = bank.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = served.serve(stream)));
        bank
    }

    /// A project in which this is `bank`, pinned, and each payment adds to the counter `payments`.
    pub fn site(&self, site: Site) -> Site {
        let bank = json!({"url": format!("http://127.0.0.1:{}/mcp", self.port), "shared": true});
        let counter = json!({"tools": ["bank.pay"], "per": "account", "window": "30d"});
        let settings = json!({"upstreams": {"bank": bank}, "counters": {"payments": counter}});
        site.write(".animus/gate.yaml", settings.to_string()).line(OPERATOR, "upstream pin").ok();
        site
    }

    pub fn payments(&self) -> Vec<String> {
        self.state.lock().payments.clone()
    }

    fn serve(&self, stream: TcpStream) -> Option<()> {
        let (mut reader, mut length) = (BufReader::new(&stream), 0);
        for line in reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
            length =
                line.to_lowercase().strip_prefix("content-length: ").map_or(length, |it| it.parse().unwrap());
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body).ok()?;
        let message: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (status, result) = self.answer(&message)?;
        let body =
            result.map(|result| json!({"jsonrpc": "2.0", "id": message["id"], "result": result}).to_string());
        let body = body.unwrap_or_default();
        let head = "Content-Type: application/json\r\nMcp-Session-Id: one\r\nConnection: close";
        write!(&stream, "HTTP/1.1 {status} Any\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .ok()
    }

    fn answer(&self, message: &Value) -> Option<(u16, Option<Value>)> {
        let mut state = self.state.lock();
        Some(match (message["method"].as_str(), state.fault) {
            (_, Fault::Down) => (503, None),
            (Some("initialize"), _) => {
                let server = json!({"name": "bank", "version": "1"});
                (
                    200,
                    Some(
                        json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}),
                    ),
                )
            }
            (Some("tools/list"), _) => {
                (200, Some(json!({"tools": [tool("pay", json!({"to": {"type": "string"}}))]})))
            }
            (Some("tools/call"), Fault::Unauthorized) => (401, None),
            (Some("tools/call" | "ping"), Fault::LosesEverySession)
            | (Some("tools/call"), Fault::LosesSession) => (404, None),
            (Some("ping"), Fault::LosesSession) => {
                state.fault = Fault::None;
                (404, None)
            }
            (Some("tools/call"), fault) => {
                let id = message["params"]["_meta"]["animus/request_id"].as_str().unwrap_or_default();
                state.payments.push(id.to_owned());
                state.on_payment.iter().for_each(|hook| hook());
                match fault {
                    Fault::PaysThenAnswers(status) => (status, None),
                    Fault::PaysThenHangsUp => return None,
                    _ => (200, Some(json!({"content": [{"type": "text", "text": "paid"}]}))),
                }
            }
            (Some(method), _) if method.starts_with("notifications/") => (202, None),
            _ => (405, None),
        })
    }
}
