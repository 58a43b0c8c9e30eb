//! An upstream that lives in the test, so that the test sees all that reaches it. The gateway
//! starts a real process for it: a shell that joins its stdio to the mock's loopback socket.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

/// Its arguments are the port, the folder and a word that makes it ignore stdin's end and TERM.
const BRIDGE: &str = r#"
[ -n "$3" ] && trap '' TERM HUP
exec 3<>"/dev/tcp/127.0.0.1/$1"
printf '%s\t%s\t%s\n' $$ "$2" "$(env | tr '\n' ' ')" >&3
echo "Mock server 1.0, with token ${TOKEN:-none}"
echo "starting with token ${TOKEN:-none}" >&2
cat <&3 &
cat >&3
[ -z "$3" ] || sleep 600
"#;

/// The messages that answer one, in place of the mock's own. A string is sent as the line that it is.
pub type Script = Arc<dyn Fn(&Value) -> Option<Vec<Value>> + Send + Sync>;

#[derive(Default)]
pub struct State {
    pub script: Option<Script>,
    pub tools: Vec<Value>,
    pub endless: bool,
    /// It knows only the protocol that has no `initialize`.
    pub newest_only: bool,
    pub received: Vec<Value>,
    /// A socket closes once the shell and everything that it started are gone.
    pub running: BTreeMap<i32, Arc<Mutex<TcpStream>>>,
    pub starts: usize,
    pub tally: u64,
}

#[derive(Clone)]
pub struct Mock {
    port: u16,
    pub state: Arc<Mutex<State>>,
}

pub fn tool(name: &str, properties: Value) -> Value {
    json!({"name": name, "description": "A tool.", "inputSchema": {"type": "object", "properties": properties}})
}

pub fn line_of(message: &Value) -> String {
    message.as_str().map_or_else(|| message.to_string(), str::to_owned)
}

/// The one message that answers a request with this result.
pub fn answer(request: &Value, result: Value) -> Option<Vec<Value>> {
    Some(vec![json!({"jsonrpc": "2.0", "id": request["id"], "result": result})])
}

impl Mock {
    pub fn scripted(script: impl Fn(&Value) -> Option<Vec<Value>> + Send + Sync + 'static) -> Self {
        let mock = Self::new([]);
        mock.state.lock().script = Some(Arc::new(script));
        mock
    }

    /// Any tool that `respond` does not name answers with what it was sent.
    pub fn new(more: impl IntoIterator<Item = Value>) -> Self {
        let own = ["look", "hang", "steps", "huge", "tally"].map(|name| tool(name, json!({})));
        let tools = own.into_iter().chain([tool("say", json!({"answer": {}}))]).chain(more).collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { tools, ..State::default() }));
        let mock = Self { port: listener.local_addr().unwrap().port(), state };
        let served = mock.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mock = served.clone();
                std::thread::spawn(move || mock.serve(stream));
            }
        });
        mock
    }

    /// Its entry in `upstreams`, partitioned unless `settings` says `shared`.
    pub fn entry(&self, settings: Value) -> Value {
        let folder = if settings["shared"] == true { "none" } else { "{partition_dir}" };
        let args = json!(["-c", BRIDGE, "bridge", self.port.to_string(), folder]);
        let mut entry = json!({"command": "bash", "args": args});
        entry.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        entry
    }

    pub fn stubborn_entry(&self, settings: Value) -> Value {
        let mut entry = self.entry(settings);
        entry["args"].as_array_mut().unwrap().push("stubborn".into());
        entry
    }

    /// An entry whose process runs this shell code in the project's root, before it connects.
    pub fn entry_after(&self, code: &str, settings: Value) -> Value {
        let mut entry = self.entry(settings);
        entry["args"][1] = format!("{code}{BRIDGE}").into();
        entry
    }

    /// A project in which this is `mock`, pinned and permitted.
    pub fn site(&self, settings: Value) -> Site {
        let site = super::pinned(json!({"mock": self.entry(settings)}));
        self.until_running(0);
        self.state.lock().starts = 0;
        site
    }

    pub fn received(&self, method: &str) -> Vec<Value> {
        self.state.lock().received.iter().filter(|message| message["method"] == method).cloned().collect()
    }

    pub fn calls(&self) -> Vec<Value> {
        self.received("tools/call")
    }

    #[track_caller]
    pub fn until_running(&self, count: usize) {
        eventually("the number of processes", || (self.state.lock().running.len() == count).then_some(()));
    }

    /// Sends the message from every process. One that is just ending does not get to.
    pub fn tell(&self, message: Value) {
        for stream in self.state.lock().running.values() {
            let _ = stream.lock().write_all(format!("{message}\n").as_bytes());
        }
    }

    fn serve(&self, stream: TcpStream) {
        stream.set_nodelay(true).unwrap();
        let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
        let Some(hello) = lines.next() else { return };
        let [pid, folder, env] = hello.split('\t').collect::<Vec<_>>()[..] else { panic!("{hello}") };
        let (pid, stream) = (pid.parse().unwrap(), Arc::new(Mutex::new(stream)));
        let process = json!({"pid": pid, "folder": folder, "env": env});
        {
            let mut state = self.state.lock();
            state.running.insert(pid, Arc::clone(&stream));
            state.starts += 1;
        }
        for line in lines {
            let message: Value = serde_json::from_str(&line).unwrap();
            self.state.lock().received.push(message.clone());
            let (mock, stream, process) = (self.clone(), Arc::clone(&stream), process.clone());
            std::thread::spawn(move || {
                let text: String =
                    mock.respond(&message, process).iter().map(|out| line_of(out) + "\n").collect();
                let _ = stream.lock().write_all(text.as_bytes());
            });
        }
        self.state.lock().running.remove(&pid);
    }

    /// The messages that answer one message.
    pub fn respond(&self, message: &Value, mut process: Value) -> Vec<Value> {
        let script = self.state.lock().script.clone();
        if let Some(messages) = script.and_then(|script| script(message)) {
            return messages;
        }
        let (Some(id), Some(method)) = (message.get("id"), message["method"].as_str()) else {
            return Vec::new();
        };
        let params = &message["params"];
        let progress = |step: u32| {
            let report = json!({"progressToken": params["_meta"]["progressToken"], "progress": step, "total": 3, "message": format!("step {step}")});
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": report})
        };
        let text = |text: String| json!({"result": {"content": [{"type": "text", "text": text}]}});
        let newest_only = self.state.lock().newest_only;
        let mut messages = Vec::new();
        let mut answer = match (method, params["name"].as_str()) {
            ("initialize", _) if !newest_only => {
                json!({"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "mock", "version": "1"}}})
            }
            ("server/discover", _) if newest_only => {
                json!({"result": {"resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private"}})
            }
            ("tools/list", _) => {
                json!({"result": self.page(params["cursor"].as_str().map_or(0, |at| at.parse().unwrap()))})
            }
            ("tools/call", Some("say")) => params["arguments"]["answer"].clone(),
            ("tools/call", Some("hang")) => return vec![progress(1)],
            ("tools/call", Some("huge")) => text("x".repeat(9 << 20)),
            ("tools/call", Some("steps")) => {
                messages.extend((1..=3).map(progress));
                text("done".to_owned())
            }
            // Loses a count whenever two calls overlap.
            ("tools/call", Some("tally")) => {
                let before = self.state.lock().tally;
                std::thread::sleep(Duration::from_millis(15));
                self.state.lock().tally = before + 1;
                text("counted".to_owned())
            }
            ("tools/call", _) => {
                (process["arguments"], process["meta"]) =
                    (params["arguments"].clone(), params["_meta"].clone());
                json!({"result": {"content": [], "structuredContent": process}})
            }
            _ => json!({"error": {"code": -32601, "message": "no such method"}}),
        };
        (answer["jsonrpc"], answer["id"]) = (json!("2.0"), id.clone());
        messages.push(answer);
        messages
    }

    /// Three tools to a page.
    fn page(&self, start: usize) -> Value {
        let state = self.state.lock();
        let mut page = json!({"tools": state.tools.iter().skip(start).take(3).collect::<Vec<_>>()});
        if state.endless || start + 3 < state.tools.len() {
            page["nextCursor"] = json!((start + 3).to_string());
        }
        page
    }
}
