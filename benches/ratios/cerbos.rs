//! Cerbos on loopback, deciding the ownership rule alone: no record is read and nothing is logged.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::Result;
use crate::measure::timed;
use crate::session::Running;
use crate::site::{Site, installed};

const POLICY: &str = "
apiVersion: api.cerbos.dev/v1
resourcePolicy:
  resource: subject
  version: default
  rules:
    - actions: [get]
      roles: [user]
      effect: EFFECT_ALLOW
      condition:
        match:
          expr: R.attr.owner == P.id && R.attr.tenant == P.attr.tenant
";

pub struct Cerbos {
    _server: Running,
    connection: BufReader<TcpStream>,
}

impl Cerbos {
    pub fn start(site: &Site) -> Result<Self> {
        let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let (http, grpc): (SocketAddr, _) = (listeners[0].local_addr()?, listeners[1].local_addr()?);
        drop(listeners);
        let config = json!({
            "server": {"httpListenAddr": http, "grpcListenAddr": grpc},
            "storage": {"driver": "disk", "disk": {"directory": "cerbos", "watchForChanges": false}},
            "telemetry": {"disabled": true},
        });
        site.write("cerbos.yaml", &config.to_string())?;
        site.write("cerbos/subject.yaml", POLICY)?;
        let mut command = Command::new(installed("@cerbos/cerbos-linux-x64/cerbos-linux-x64")?);
        command.args(["server", "--config=cerbos.yaml", "--log-level=error"]).env("CERBOS_NO_TELEMETRY", "1");
        let server = Running(command.current_dir(site.root()).stdout(Stdio::null()).spawn()?);
        let connect = |_| {
            std::thread::sleep(Duration::from_millis(100));
            TcpStream::connect(http).ok()
        };
        let connection = (0..300).find_map(connect).ok_or("Cerbos did not start")?;
        connection.set_nodelay(true)?;
        Ok(Self { _server: server, connection: BufReader::new(connection) })
    }

    /// One decision on user-0's record, on a connection that is kept open.
    pub fn decide(&mut self, user: &str, expected: &str) -> Result<Duration> {
        let resource =
            json!({"kind": "subject", "id": "TASK-001", "attr": {"owner": "user-0", "tenant": "tenant-0"}});
        let body = json!({
            "principal": {"id": user, "roles": ["user"], "attr": {"tenant": "tenant-0"}},
            "resources": [{"actions": ["get"], "resource": resource}],
        })
        .to_string();
        let request = format!(
            "POST /api/check/resources HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let (time, answer) = timed(|| self.exchange(&request))?;
        if answer.contains(expected) { Ok(time) } else { Err(format!("Cerbos answered {answer}").into()) }
    }

    fn exchange(&mut self, request: &str) -> Result<String> {
        self.connection.get_mut().write_all(request.as_bytes())?;
        let (mut line, mut length) = (String::new(), 0);
        while self.connection.read_line(&mut line)? > "\r\n".len() {
            if let Some(stated) = line.strip_prefix("Content-Length:") {
                length = stated.trim().parse()?;
            }
            line.clear();
        }
        let mut body = vec![0; length];
        self.connection.read_exact(&mut body)?;
        Ok(String::from_utf8(body)?)
    }
}
