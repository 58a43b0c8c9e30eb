//! Stdin and stdout for the runtime. tokio's own hand each read and write to another thread, which
//! takes longer than a call does. A pipe or a socket can be watched directly.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::OpenOptions;

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

enum Kind {
    /// Opened again by this path, it can be made non-blocking for this process alone.
    Pipe(String),
    /// Node.js gives its children these.
    Socket,
    Other,
}

pub fn input() -> Input {
    let stdin = io::stdin();
    let direct = match kind(stdin.as_fd()) {
        Kind::Pipe(path) => OpenOptions::new().open_receiver(path).ok().map(|pipe| Box::new(pipe) as Input),
        Kind::Socket => socket(stdin.as_fd()).ok().map(|socket| Box::new(socket) as Input),
        Kind::Other => None,
    };
    direct.unwrap_or_else(|| Box::new(tokio::io::stdin()))
}

pub fn output() -> Output {
    let stdout = io::stdout();
    let direct = match kind(stdout.as_fd()) {
        Kind::Pipe(path) => OpenOptions::new().open_sender(path).ok().map(|pipe| Box::new(pipe) as Output),
        Kind::Socket => socket(stdout.as_fd()).ok().map(|socket| Box::new(socket) as Output),
        Kind::Other => None,
    };
    direct.unwrap_or_else(|| Box::new(tokio::io::stdout()))
}

fn kind(stream: BorrowedFd<'_>) -> Kind {
    let path = format!("/proc/self/fd/{}", stream.as_raw_fd());
    match std::fs::read_link(&path).unwrap_or_default().to_string_lossy().split_once(':') {
        Some(("pipe", _)) => Kind::Pipe(path),
        Some(("socket", _)) => Kind::Socket,
        _ => Kind::Other,
    }
}

fn socket(stream: BorrowedFd<'_>) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(stream.try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}
