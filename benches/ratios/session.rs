//! The least that an MCP client can be: one line out, one line back.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::measure::timed;

/// A process that ends with this value.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Session {
    pub server: Running,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    pub last_id: usize,
}

impl Session {
    pub fn start(mut command: Command) -> Result<Self> {
        let mut server =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (stdin, stdout) = server.stdin.take().zip(server.stdout.take()).ok_or("no pipes")?;
        let mut session = Self { server: Running(server), stdin, stdout: BufReader::new(stdout), last_id: 0 };
        let client = json!({"name": "benchmark", "version": "1"});
        session.request(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
            "serverInfo",
        )?;
        session.stdin.write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
        Ok(session)
    }

    pub fn call(&mut self, tool: &str, arguments: Value, expected: &str) -> Result<Duration> {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}), expected)
    }

    /// The time until the answer, which must hold `expected`.
    pub fn request(&mut self, method: &str, params: Value, expected: &str) -> Result<Duration> {
        self.last_id += 1;
        let message = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        let (message, mut line) = (format!("{message}\n"), String::with_capacity(1 << 16));
        let (time, ()) = timed(|| {
            self.stdin.write_all(message.as_bytes())?;
            while self.stdout.read_line(&mut line)? > 0 && line.contains("\"method\":\"notifications/") {
                line.clear();
            }
            Ok(())
        })?;
        if !line.contains(expected) || line.contains("\"isError\":true") {
            return Err(format!("expected {expected} from {message}, and got {line}").into());
        }
        Ok(time)
    }
}
