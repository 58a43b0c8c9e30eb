//! Bounds the open connections, and closes those on which nothing is being answered.
//!
//! axum's server has no timeouts, so without this a peer with no token could hold sockets for ever.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::task::TaskTracker;

/// Longer than the gap between an event stream's pings, and than proxies keep an idle connection.
const SILENCE: Duration = Duration::from_secs(120);

pub struct Connections {
    listener: TcpListener,
    room: Arc<Semaphore>,
    silence: Duration,
}

pub struct Connection {
    stream: TcpStream,
    /// Put off by what is written, never by what is read: a trickle of header bytes earns no time.
    deadline: Pin<Box<Sleep>>,
    silence: Duration,
    activity: Activity,
    _place: Option<OwnedSemaphorePermit>,
}

/// Lets a request tell its connection that an answer is being worked on.
#[derive(Clone, Default)]
pub struct Activity(TaskTracker);

impl Activity {
    /// The connection stays open, however silent, until this is dropped.
    pub fn busy(&self) -> impl Send + use<> {
        self.0.token()
    }

    fn is_busy(&self) -> bool {
        !self.0.is_empty()
    }
}

impl Connected<IncomingStream<'_, Connections>> for Activity {
    fn connect_info(incoming: IncomingStream<'_, Connections>) -> Self {
        incoming.io().activity.clone()
    }
}

impl Connections {
    pub fn new(listener: TcpListener, most: NonZeroU32) -> Self {
        let most = (most.get() as usize).min(Semaphore::MAX_PERMITS);
        Self { listener, room: Arc::new(Semaphore::new(most)), silence: SILENCE }
    }
}

impl Listener for Connections {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let place = Arc::clone(&self.room).acquire_owned().await.ok();
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        // An answer is several small writes, each of which would wait for the last one's ACK.
        let _ = stream.set_nodelay(true);
        let (silence, activity) = (self.silence, Activity::default());
        (Connection { stream, deadline: Box::pin(sleep(silence)), silence, activity, _place: place }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Connection {
    fn put_off_deadline(&mut self) {
        self.deadline.as_mut().reset(Instant::now() + self.silence);
    }

    fn poll_deadline<T>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        loop {
            ready!(self.deadline.as_mut().poll(context));
            if !self.activity.is_busy() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.put_off_deadline();
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.stream).poll_read(context, buffer) {
            Poll::Pending => self.poll_deadline(context),
            read => read,
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match Pin::new(&mut self.stream).poll_write(context, bytes) {
            Poll::Pending => self.poll_deadline(context),
            written => {
                self.put_off_deadline();
                written
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_silent_connection_is_closed_unless_busy_and_then_makes_room() {
        let mut connections =
            Connections::new(TcpListener::bind("127.0.0.1:0").await.unwrap(), NonZeroU32::MIN);
        connections.silence = Duration::from_millis(5);
        let address = connections.local_addr().unwrap();
        let _peers = (TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap());
        let (mut first, _) = connections.accept().await;
        let (busy, while_longer) = (first.activity.busy(), connections.silence * 10);
        tokio::time::timeout(while_longer, first.read_u8()).await.unwrap_err();
        assert!(tokio::time::timeout(while_longer, connections.accept()).await.is_err());

        drop(busy);
        assert_eq!(first.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        drop(first);
        connections.accept().await;
    }
}
