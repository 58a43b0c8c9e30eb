//! The least that a Streamable HTTP client can be: one connection, one session, one call at a time.
//! A broken connection is an `io::Error`, and a wrong answer is any other error.

use std::io::ErrorKind;
use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Result;

const REVISION: &str = "2025-11-25";

pub struct Connection {
    stream: BufReader<TcpStream>,
    /// All of a request before its `Content-Length`.
    head: String,
    last_id: u64,
    line: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// The upstream's tool in the `read` group.
    ProxiedRead,
    /// Its tool in the `write` group.
    ProxiedWrite,
    CreateSubject,
    /// Gets the first subject that the caller created.
    GetSubject,
}

#[derive(Default)]
pub struct Response {
    status: u16,
    session: Option<String>,
    is_event_stream: bool,
    pub body: Vec<u8>,
}

impl Work {
    pub fn tool(self) -> &'static str {
        match self {
            Self::ProxiedRead => "echo",
            Self::ProxiedWrite => "publish",
            Self::CreateSubject => "animus.subject.create",
            Self::GetSubject => "animus.subject.get",
        }
    }
}

impl Connection {
    pub async fn to(address: SocketAddr, path: &str, token: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\
             Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
        );
        Ok(Self { stream: BufReader::new(stream), head, last_id: 0, line: String::new() })
    }

    pub async fn open(address: SocketAddr, token: &str) -> Result<Self> {
        let mut connection = Self::to(address, "/mcp", token).await?;
        let client = json!({"name": "benchmark", "version": "1"});
        let hello = json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client});
        let response = connection.request("initialize", &hello).await?;
        response.result(connection.last_id)?;
        connection.head += &format!("MCP-Protocol-Version: {REVISION}\r\n");
        connection.head.extend(response.session.map(|session| format!("Mcp-Session-Id: {session}\r\n")));
        match connection.post(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await?.status {
            202 => Ok(connection),
            status => Err(format!("the session did not begin: status {status}").into()),
        }
    }

    /// Does the work with this text as its message or title, and checks the answer.
    pub async fn perform(&mut self, work: Work, text: &str, meta: Option<Value>) -> Result<()> {
        const FIRST: &str = "task:TASK-001";
        let (arguments, place, expected) = match work {
            Work::ProxiedRead | Work::ProxiedWrite => (json!({"message": text}), "/content/0/text", text),
            Work::CreateSubject => (json!({"title": text}), "/structuredContent/result/result/title", text),
            Work::GetSubject => (json!({"id": FIRST}), "/structuredContent/result/result/id", FIRST),
        };
        let result = self.call(work.tool(), arguments, meta).await?;
        if result["isError"] == true || result.pointer(place).is_none_or(|found| found != expected) {
            return Err(format!("expected {expected} from {}, and got {result}", work.tool()).into());
        }
        Ok(())
    }

    /// The result of a `tools/call`.
    pub async fn call(&mut self, tool: &str, arguments: Value, meta: Option<Value>) -> Result<Value> {
        let mut params = json!({"name": tool});
        params["arguments"] = arguments;
        if let Some(meta) = meta {
            params["_meta"] = meta;
        }
        self.request("tools/call", &params).await?.result(self.last_id)
    }

    async fn request(&mut self, method: &str, params: &Value) -> Result<Response> {
        self.last_id += 1;
        let id = self.last_id;
        self.post(&format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)).await
    }

    pub async fn post(&mut self, body: &str) -> Result<Response> {
        let request = format!("{}Content-Length: {}\r\n\r\n{body}", self.head, body.len());
        self.stream.write_all(request.as_bytes()).await?;

        let status =
            self.next_line().await?.split(' ').nth(1).ok_or("the response has no status")?.parse()?;
        let mut response = Response { status, ..Response::default() };
        let mut length = 0;
        let mut is_chunked = false;
        while let Some((name, value)) = self.next_line().await?.split_once(": ") {
            match name.to_ascii_lowercase().as_str() {
                "content-length" => length = value.parse()?,
                "transfer-encoding" => is_chunked = value == "chunked",
                "content-type" => response.is_event_stream = value.starts_with("text/event-stream"),
                "mcp-session-id" => response.session = Some(value.to_owned()),
                _ => {}
            }
        }
        self.append(&mut response.body, length).await?;
        while is_chunked {
            let length = usize::from_str_radix(self.next_line().await?, 16)?;
            self.append(&mut response.body, length).await?;
            self.next_line().await?;
            is_chunked = length > 0;
        }
        Ok(response)
    }

    async fn next_line(&mut self) -> std::io::Result<&str> {
        self.line.clear();
        self.stream.read_line(&mut self.line).await?;
        self.line.strip_suffix("\r\n").ok_or_else(|| ErrorKind::UnexpectedEof.into())
    }

    async fn append(&mut self, body: &mut Vec<u8>, length: usize) -> std::io::Result<()> {
        let start = body.len();
        body.resize(start + length, 0);
        self.stream.read_exact(&mut body[start..]).await.map(drop)
    }
}

impl Response {
    /// The result in the JSON body, or in the last event of the stream.
    fn result(&self, id: u64) -> Result<Value> {
        let text = str::from_utf8(&self.body)?;
        let last_event = || text.lines().rev().find_map(|line| line.strip_prefix("data:"));
        let message = if self.is_event_stream { last_event() } else { Some(text) };
        match message.and_then(|message| serde_json::from_str::<Value>(message).ok()) {
            Some(mut message)
                if self.status == 200 && message["id"] == id && message["result"].is_object() =>
            {
                Ok(message["result"].take())
            }
            _ => Err(format!("request {id} got status {} and {text}", self.status).into()),
        }
    }
}
