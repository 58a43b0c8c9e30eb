//! nginx on loopback as a bare relay: it keeps its connections alive, and checks and logs nothing.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::Result;

/// Debian's, which is not on an ordinary user's `PATH`.
const PACKAGED: &str = "/usr/sbin/nginx";

pub struct Nginx {
    pub address: SocketAddr,
    master: Child,
    folder: tempfile::TempDir,
}

impl Nginx {
    pub fn start(upstream: SocketAddr) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        std::fs::write(folder.path().join("nginx.conf"), settings(address, upstream))?;
        let mut command = Command::new(if Path::new(PACKAGED).exists() { PACKAGED } else { "nginx" });
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]).stdin(Stdio::null());
        let master = command.spawn().map_err(|error| format!("install nginx-light: {error}"))?;
        let mut nginx = Self { address, master, folder };
        // It writes this file once it has the port.
        while !nginx.folder.path().join("nginx.pid").exists() {
            if let Some(status) = nginx.master.try_wait()? {
                return Err(format!("nginx did not start: {status}").into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(nginx)
    }
}

fn settings(address: SocketAddr, upstream: SocketAddr) -> String {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|module| format!("{module}_temp_path {module};"))
        .join(" ");
    format!(
        r#"daemon off;
        pid nginx.pid;
        error_log stderr emerg;
        worker_processes auto;
        events {{}}
        http {{
            {temporary}
            access_log off;
            keepalive_requests 1000000000;
            upstream echo {{ server {upstream}; keepalive 64; keepalive_requests 1000000000; }}
            server {{
                listen {address};
                location / {{ proxy_pass http://echo; proxy_http_version 1.1; proxy_set_header Connection ""; }}
            }}
        }}"#
    )
}

impl Drop for Nginx {
    /// A master that is killed leaves its workers running.
    fn drop(&mut self) {
        if matches!(self.master.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.master), Signal::TERM);
            let _ = self.master.wait();
        }
    }
}
