//! PostgreSQL on loopback with its default settings, and a relay that counts what goes to and fro.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::Result;

pub struct Postgres {
    pub address: SocketAddr,
    server: Child,
    _folder: tempfile::TempDir,
}

#[derive(Default)]
pub struct Traffic {
    /// How often the server began to answer after the client had sent.
    pub round_trips: AtomicUsize,
    pub bytes: AtomicUsize,
}

pub fn url(address: SocketAddr) -> String {
    format!("postgres://animus:test-password-6d1f@{address}/animus")
}

impl Postgres {
    /// In `/var/tmp`, which is on a disk, and which the server's own user can reach.
    pub fn start() -> Result<Self> {
        let folder =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir_in("/var/tmp")?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres.sh"));
        let server =
            script.arg(folder.path()).arg(address.port().to_string()).stderr(Stdio::null()).spawn()?;
        let mut postgres = Self { address, server, _folder: folder };
        while !Command::new("pg_isready").args(["--quiet", "--dbname", &url(address)]).status()?.success() {
            if let Some(status) = postgres.server.try_wait()? {
                return Err(format!("PostgreSQL did not start: {status}").into());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(postgres)
    }

    /// The relay delays the server's first bytes for a moment, as a network would, so that what a
    /// client sends without waiting counts as one round trip.
    pub fn relay(&self) -> Result<(SocketAddr, Arc<Traffic>)> {
        let (listener, traffic) = (TcpListener::bind("127.0.0.1:0")?, Arc::<Traffic>::default());
        let (own, server, counted) = (listener.local_addr()?, self.address, Arc::clone(&traffic));
        std::thread::spawn(move || {
            listener.incoming().flatten().try_for_each(|client| join(client, server, &counted))
        });
        Ok((own, traffic))
    }
}

fn join(client: TcpStream, server: SocketAddr, traffic: &Arc<Traffic>) -> std::io::Result<()> {
    let server = TcpStream::connect(server)?;
    let is_asked = Arc::new(AtomicBool::new(false));
    for (from, to, is_answer) in [(&client, &server, false), (&server, &client, true)] {
        to.set_nodelay(true)?;
        let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
        let (traffic, is_asked) = (Arc::clone(traffic), Arc::clone(&is_asked));
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                traffic.bytes.fetch_add(count, Ordering::SeqCst);
                if is_answer && is_asked.load(Ordering::SeqCst) {
                    std::thread::sleep(Duration::from_micros(300));
                    traffic.round_trips.fetch_add(1, Ordering::SeqCst);
                }
                is_asked.store(!is_answer, Ordering::SeqCst);
                to.write_all(&buffer[..count])?;
            }
            to.shutdown(Shutdown::Both)
        });
    }
    Ok(())
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.server), Signal::QUIT);
        let _ = self.server.wait();
    }
}
