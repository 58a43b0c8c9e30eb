//! Reads one message a line, keeping no more than a message may have.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::envelope::Envelope;
use crate::base::limits;

pub struct Lines<R>(BufReader<R>);

pub enum Line {
    Whole(Vec<u8>),
    TooLong(Envelope),
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self(BufReader::with_capacity(32 * 1024, reader))
    }

    /// The next line that is not blank, or none at the end. If this is cancelled, a line is lost.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        let mut line = Line::Whole(Vec::new());
        loop {
            let buffered = self.0.fill_buf().await?;
            let at_end = buffered.is_empty();
            let length = memchr::memchr(b'\n', buffered);
            line.extend(&buffered[..length.unwrap_or(buffered.len())]);
            let used = length.map_or(buffered.len(), |length| length + 1);
            self.0.consume(used);
            match &mut line {
                _ if length.is_none() && !at_end => {}
                Line::Whole(bytes) if bytes.trim_ascii().is_empty() && at_end => return Ok(None),
                Line::Whole(bytes) if bytes.trim_ascii().is_empty() => bytes.clear(),
                _ => return Ok(Some(line)),
            }
        }
    }
}

impl Line {
    pub fn extend(&mut self, piece: &[u8]) {
        match self {
            Self::Whole(bytes) if bytes.len() + piece.len() <= limits::MESSAGE.max => {
                bytes.extend_from_slice(piece)
            }
            Self::Whole(bytes) => {
                let mut envelope = Envelope::of(bytes);
                envelope.read(piece);
                *self = Self::TooLong(envelope);
            }
            Self::TooLong(envelope) => envelope.read(piece),
        }
    }
}
