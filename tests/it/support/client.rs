use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rmcp::model::{CallToolRequestParams, ClientConfig, ProtocolVersion, Tool};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};

use super::{Outcome, Site, Who, catalog};

/// `subject.get` as `animus.subject.get`. Any other name stays as it is.
pub fn full_name(tool: &str) -> String {
    static BUILTIN: std::sync::LazyLock<Vec<String>> =
        std::sync::LazyLock::new(|| super::each(&catalog().into(), "name"));
    Some(format!("animus.{tool}")).filter(|name| BUILTIN.contains(name)).unwrap_or_else(|| tool.to_owned())
}

/// rmcp's client on `mcp serve`. Each result is checked against the tool's advertised schema.
pub struct Client {
    pub service: RunningService<RoleClient, ClientConfig>,
    output_schemas: HashMap<String, Value>,
    _server: tokio::process::Child,
    pub runtime: tokio::runtime::Runtime,
}

impl Client {
    /// `flags` go after `mcp serve`.
    pub fn start(site: &Site, flags: Who) -> Self {
        Self::speaking(site, flags, ProtocolVersion::V_2025_11_25)
    }

    pub fn speaking(site: &Site, flags: Who, version: ProtocolVersion) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (service, server) = runtime.block_on(async {
            let mut command = tokio::process::Command::from(site.command(&["mcp", "serve"], flags));
            let mut server = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .unwrap();
            let pipes = (server.stdout.take().unwrap(), server.stdin.take().unwrap());
            let lifecycle = if version == ProtocolVersion::V_2026_07_28 {
                ClientLifecycleMode::Discover { preferred_versions: vec![version.clone()] }
            } else {
                ClientLifecycleMode::Initialize
            };
            let mut config = ClientConfig::default();
            config.protocol_version = version;
            (config.serve_with_lifecycle(pipes, lifecycle).await.unwrap(), server)
        });
        let tools = runtime.block_on(service.list_all_tools()).unwrap_or_default();
        let output_schemas = tools
            .into_iter()
            .filter_map(|tool| Some((tool.name.into_owned(), json!(*tool.output_schema?))))
            .collect();
        Self { service, output_schemas, _server: server, runtime }
    }

    pub fn tools(&self) -> Vec<Tool> {
        self.runtime.block_on(self.service.list_all_tools()).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.tools().into_iter().map(|tool| tool.name.into_owned()).collect();
        names.sort();
        names
    }

    /// The whole `tools/call` result, or the protocol error.
    pub fn raw(&self, tool: &str, arguments: Value) -> Result<Value, ServiceError> {
        let mut request = CallToolRequestParams::new(full_name(tool));
        request.arguments = arguments.as_object().cloned();
        self.runtime.block_on(self.service.call_tool(request)).map(|result| json!(result))
    }

    /// A call that is answered in the gateway's own envelope.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Outcome {
        let result = self.raw(tool, arguments).unwrap();
        let mut content = result["structuredContent"].clone();
        assert_eq!(content["tool"], full_name(tool));
        assert_eq!(
            serde_json::from_str::<Value>(result["content"][0]["text"].as_str().unwrap()).unwrap(),
            content
        );
        if let Some(schema) = self.output_schemas.get(&full_name(tool)) {
            jsonschema::validate(schema, &content).unwrap();
        }
        if result["isError"] == true {
            assert_eq!(content["exit_code"], content["error"]["exit_code"]);
            return Outcome(Err(content["error"].take()));
        }
        Outcome(Ok(content["result"].take()))
    }
}

/// A session in which the test writes the lines, for what a well-behaved client would not send.
pub struct Wire {
    pub server: Child,
    stdin: Option<ChildStdin>,
    messages: Receiver<Value>,
}

impl Wire {
    /// The server's stderr goes to the site's `server.log`.
    pub fn start(site: &Site, flags: Who) -> Self {
        let mut command = site.command(&["mcp", "serve"], flags);
        command.stderr(std::fs::File::create(site.path("server.log")).unwrap());
        Self::on(command, json!({}))
    }

    pub fn on(mut command: std::process::Command, capabilities: Value) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, messages) = channel();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines().map_while(Result::ok);
        let parsed =
            |line: String| serde_json::from_str(&line).unwrap_or_else(|_| json!({"not_protocol": line}));
        std::thread::spawn(move || lines.map(parsed).try_for_each(|message| sender.send(message)));
        let mut wire = Self { stdin: server.stdin.take(), server, messages };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}});
        wire.request(0, "initialize", hello);
        wire.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        wire
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        self.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The response to a request. Messages that come before it are dropped.
    pub fn request(&mut self, id: u64, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        self.until(|message| message["id"] == id && message.get("method").is_none())
    }

    /// A call that is answered in the gateway's own envelope.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Outcome {
        let mut result = self.request(
            u32::MAX.into(),
            "tools/call",
            json!({"name": full_name(tool), "arguments": arguments}),
        )["result"]
            .take();
        let mut content = result["structuredContent"].take();
        Outcome(if result["isError"] == false {
            Ok(content["result"].take())
        } else {
            Err(content["error"].take())
        })
    }

    #[track_caller]
    pub fn until(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message =
                self.messages.recv_timeout(Duration::from_secs(60)).expect("the server stopped answering");
            assert_eq!(message["jsonrpc"], "2.0", "{message}");
            if wanted(&message) {
                return message;
            }
        }
    }

    /// Closes the server's stdin, and waits for it to exit.
    pub fn close(&mut self) -> std::process::ExitStatus {
        self.stdin = None;
        super::eventually("the server to exit", || self.server.try_wait().unwrap())
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
