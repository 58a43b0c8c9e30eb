//! The binary serving HTTP on a free loopback port, and requests to it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, ClientConfig, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Value, json};

use super::issuer::{AUDIENCE, ISSUER, Key, jwks};
use crate::support::*;

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub struct Served {
    pub site: Arc<Site>,
    pub key: Arc<Key>,
    /// `http://127.0.0.1:<port>`
    pub base: String,
    /// Where its metrics are, if it has any.
    metrics: Option<String>,
    server: Child,
    client: reqwest::Client,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// A project whose `http` section has `changes` laid over working settings.
pub fn configured(key: &Key, changes: Value) -> Site {
    let site = Site::new();
    configure(&site, key, changes);
    site
}

pub fn configure(site: &Site, key: &Key, changes: Value) {
    let mut http =
        json!({"issuer": ISSUER, "audience": AUDIENCE, "jwks": "keys.json", "identity": {"tenant": "org"}});
    http.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    site.write(".animus/gate.yaml", format!("http: {http}\n")).write("keys.json", jwks(&[key]));
}

/// Adds these upstreams to a configured site, permits them and pins them.
pub fn add_upstreams(site: &Site, upstreams: Value) {
    site.write(".animus/gate.yaml", format!("{}upstreams: {upstreams}\n", site.read(".animus/gate.yaml")));
    site.write(".animus/policies/upstreams.cedar", crate::upstream::PERMIT_UPSTREAMS);
    site.line(OPERATOR, "upstream pin").ok();
}

pub fn message(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

pub fn hello(version: &str) -> Value {
    let client = json!({"name": "test", "version": "1"});
    message(0, "initialize", json!({"protocolVersion": version, "capabilities": {}, "clientInfo": client}))
}

pub fn create(id: u64) -> Value {
    message(id, "tools/call", json!({"name": "animus.subject.create", "arguments": {"title": "t"}}))
}

impl Served {
    pub fn start(changes: Value) -> Self {
        let key = Key::new("first");
        Self::on(configured(&key, changes), key)
    }

    /// The server's stderr, with everything logged, goes to the site's `server.log`.
    pub fn on(site: Site, key: Key) -> Self {
        Self::under(&["env"], site, key)
    }

    /// `wrapper` is a command that ends by running its other arguments in its own place.
    pub fn under(wrapper: &[&str], site: Site, key: Key) -> Self {
        Self::launch(wrapper, site.into(), key.into(), &["--http", "localhost:0", "--log", "trace"])
    }

    /// Another server of the same project.
    pub fn replica(&self) -> Self {
        self.replica_with(&["--http", "localhost:0"])
    }

    pub fn replica_with(&self, flags: &[&str]) -> Self {
        Self::launch(&["env"], Arc::clone(&self.site), Arc::clone(&self.key), flags)
    }

    pub fn launch(wrapper: &[&str], site: Arc<Site>, key: Arc<Key>, flags: &[&str]) -> Self {
        let own = site.command(&["mcp", "serve", "--json"], flags);
        let log = std::fs::File::options().create(true).append(true).open(site.path("server.log")).unwrap();
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).arg(own.get_program()).args(own.get_args()).current_dir(site.root());
        command.env_remove("ANIMUS_PIN").envs(site.environment()).stdin(Stdio::null());
        command.stdout(Stdio::piped()).stderr(log);
        let mut server = command.spawn().unwrap();
        let line = BufReader::new(server.stdout.take().unwrap()).lines().next();
        let line = line.unwrap_or_else(|| panic!("the server did not start: {}", site.read("server.log")));
        let said: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let base = format!("http://{}", said["data"]["address"].as_str().unwrap());
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(120)).build().unwrap();
        let metrics = said["data"]["metrics"].as_str().map(|address| format!("http://{address}/metrics"));
        Self { site, key, base, metrics, server, client }
    }

    pub fn health(&self) -> Answer {
        self.request(Method::GET, "/health").answer()
    }

    pub fn metrics(&self) -> Answer {
        self.client.get(self.metrics.as_ref().unwrap()).answer()
    }

    /// What a tool gave, or the gateway's refusal.
    #[track_caller]
    pub fn outcome(&self, token: &str, tool: &str, arguments: Value) -> Outcome {
        let mut result = self.call(token, tool, arguments).json()["result"].take();
        match tool.starts_with("animus.") && result["isError"] == false {
            true => Outcome(Ok(result["structuredContent"]["result"].take())),
            false => crate::upstream::outcome(result),
        }
    }

    pub fn kill(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }

    pub fn token(&self, user: &str) -> String {
        self.key.token(json!({"sub": user}))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.base));
        request.header("Accept", "application/json, text/event-stream")
    }

    pub fn post(&self, token: &str, message: &Value) -> RequestBuilder {
        self.request(Method::POST, "/mcp").bearer_auth(token).json(message)
    }

    pub fn in_session(&self, method: Method, token: &str, session: &str) -> RequestBuilder {
        let request = self.request(method, "/mcp").bearer_auth(token);
        request.header("Mcp-Session-Id", session).header("MCP-Protocol-Version", "2025-11-25")
    }

    /// A request of the protocol version that has no sessions, less its `Mcp-Name` header.
    pub fn stateless(&self, token: &str, mut message: Value) -> RequestBuilder {
        let meta = &mut message["params"]["_meta"];
        meta["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
        meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
        meta["io.modelcontextprotocol/clientInfo"] = json!({"name": "test", "version": "1"});
        let request = self.post(token, &message).header("MCP-Protocol-Version", "2026-07-28");
        request.header("Mcp-Method", message["method"].as_str().unwrap())
    }

    pub fn call(&self, token: &str, tool: &str, arguments: Value) -> Answer {
        let call = message(1, "tools/call", json!({"name": tool, "arguments": arguments}));
        self.stateless(token, call).header("Mcp-Name", tool).answer()
    }

    /// The answer to a call that any valid token may make.
    pub fn try_token(&self, token: &str) -> Answer {
        self.call(token, "animus.subject.list", json!({}))
    }

    #[track_caller]
    pub fn session(&self, token: &str) -> String {
        let answer = self.post(token, &hello("2025-11-25")).answer();
        answer.result();
        let session = answer.header("Mcp-Session-Id").to_owned();
        let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        assert_eq!(self.in_session(Method::POST, token, &session).json(&ready).answer().status, 202);
        session
    }

    /// rmcp's client.
    pub async fn connect(
        &self,
        token: &str,
        version: ProtocolVersion,
    ) -> RunningService<RoleClient, ClientConfig> {
        let settings =
            StreamableHttpClientTransportConfig::with_uri(format!("{}/mcp", self.base)).auth_header(token);
        let transport = StreamableHttpClientTransport::with_client(self.client.clone(), settings);
        let lifecycle = if version == ProtocolVersion::V_2026_07_28 {
            ClientLifecycleMode::Discover { preferred_versions: vec![version.clone()] }
        } else {
            ClientLifecycleMode::Initialize
        };
        let mut config = ClientConfig::default();
        config.protocol_version = version;
        config.serve_with_lifecycle(transport, lifecycle).await.unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.server.id()
    }

    pub fn terminate(&self) {
        let pid = rustix::process::Pid::from_child(&self.server);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    }

    pub fn exit(&mut self) -> ExitStatus {
        eventually("the server to exit", || self.server.try_wait().unwrap())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The envelope that a built-in tool answers with.
pub async fn call(client: &RunningService<RoleClient, ClientConfig>, tool: &str, arguments: Value) -> Value {
    let mut request = CallToolRequestParams::new(format!("animus.{tool}"));
    request.arguments = arguments.as_object().cloned();
    client.call_tool(request).await.unwrap().structured_content.unwrap()
}

pub trait Sending: Sized {
    /// The response as soon as its headers have come.
    fn open(self) -> Response;

    fn answer(self) -> Answer {
        Answer::of(self.open())
    }
}

impl Sending for RequestBuilder {
    fn open(self) -> Response {
        RUNTIME.block_on(async { self.send().await }).unwrap()
    }
}

impl Answer {
    /// Waits for the response to end.
    pub fn of(response: Response) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: RUNTIME.block_on(response.text()).unwrap() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The JSON body, or the last event of a stream.
    #[track_caller]
    pub fn json(&self) -> Value {
        let last_event = self.text.lines().filter_map(|line| line.strip_prefix("data:")).next_back();
        serde_json::from_str(last_event.unwrap_or(&self.text)).unwrap_or_else(|_| panic!("{}", self.text))
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        let result = self.json()["result"].take();
        assert!(self.status == 200 && result.is_object() && result["isError"] != true, "{}", self.text);
        result
    }

    #[track_caller]
    pub fn refused(&self, status: u16, cause: &str) -> &Self {
        let said = self.json()["error"]["message"].as_str().unwrap_or_default().to_owned();
        assert!(
            self.status == status && said.contains(cause),
            "expected {status} `{cause}`: {} {}",
            self.status,
            self.text
        );
        self
    }
}
