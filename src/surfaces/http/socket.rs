//! A connection's socket. It notes what is written, and rations long headers from strangers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::io::InspectWriter;
use tokio_util::sync::PollSemaphore;

use super::connections::Activity;

/// What any connection may send before it has shown a token, or been answered.
const USUAL_HEADERS: usize = 16 * 1024;
/// How many such connections at once may send more. The others wait.
pub const LONG_HEADERS: usize = 64;

struct RationedReader<'a> {
    stream: ReadHalf<'a>,
    activity: &'a Activity,
    long_headers: Arc<Semaphore>,
    /// Once it has sent more than usual: its place in the queue for a permit, and then the permit.
    ration: Option<(PollSemaphore, Option<OwnedSemaphorePermit>)>,
}

pub fn watched<'a>(
    stream: &'a mut TcpStream,
    activity: &'a Activity,
    long_headers: Arc<Semaphore>,
) -> impl AsyncRead + AsyncWrite {
    let (stream, writer) = stream.split();
    let reader = RationedReader { stream, activity, long_headers, ration: None };
    tokio::io::join(reader, InspectWriter::new(writer, |_| activity.note_write()))
}

impl AsyncRead for RationedReader<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, activity, long_headers, ration } = &mut *self;
        let Some(unanswered) = activity.unanswered_bytes_of_stranger() else {
            *ration = None;
            return Pin::new(stream).poll_read(context, buffer);
        };
        if unanswered < USUAL_HEADERS {
            *ration = None;
        } else if let (queue, permit @ None) =
            ration.get_or_insert_with(|| (PollSemaphore::new(Arc::clone(long_headers)), None))
        {
            *permit = ready!(queue.poll_acquire(context));
        }
        let before = buffer.filled().len();
        let read = Pin::new(stream).poll_read(context, buffer);
        activity.note_read(buffer.filled().len() - before);
        read
    }
}
