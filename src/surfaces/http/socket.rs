//! A connection's socket. It notes what is written, and rations long headers from strangers.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;

use super::connections::Activity;

/// What any connection may send before it has shown a token, or been answered.
const USUAL_HEADERS: usize = 16 * 1024;
/// How many such connections at once may send more. The others wait.
pub const LONG_HEADERS: usize = 64;

pub struct Socket {
    stream: TcpStream,
    activity: Activity,
    unanswered_bytes: usize,
    long_headers: PollSemaphore,
    may_send_long_headers: Option<OwnedSemaphorePermit>,
}

impl Socket {
    pub fn new(stream: TcpStream, activity: Activity, long_headers: Arc<Semaphore>) -> Self {
        let long_headers = PollSemaphore::new(long_headers);
        Self { stream, activity, unanswered_bytes: 0, long_headers, may_send_long_headers: None }
    }

    fn note(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.activity.note_write();
            self.end_rationing();
        }
        written
    }

    fn end_rationing(&mut self) {
        if std::mem::take(&mut self.unanswered_bytes) >= USUAL_HEADERS {
            self.may_send_long_headers = None;
            // A copy has no place in the queue for a permit.
            self.long_headers = self.long_headers.clone();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.activity.has_shown_token() {
            self.end_rationing();
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        if self.unanswered_bytes >= USUAL_HEADERS && self.may_send_long_headers.is_none() {
            self.may_send_long_headers = ready!(self.long_headers.poll_acquire(context));
        }
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.unanswered_bytes += buffer.filled().len() - before;
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, pieces);
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
