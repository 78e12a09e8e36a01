//! An end to a line that has none. The transport answers one over 16 MB with an error, but only once it is over.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use afs::{Error, Result};
use tokio::io::{AsyncRead, ReadBuf};

const MAX_LINE_BYTES: usize = 32 << 20;

/// Whether a line ran past the limit. The transport takes a failed read for the client's leaving.
#[derive(Clone, Default)]
pub(super) struct Overrun(Arc<AtomicBool>);

impl Overrun {
    pub(super) fn watch<R>(&self, reader: R) -> Watched<R> {
        Watched { reader, line_bytes: 0, overrun: self.clone() }
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            let limit = MAX_LINE_BYTES >> 20;
            return Err(Error::input(format!("a line of standard input is over the limit of {limit} MB"))
                .with_hint("send one JSON-RPC message of up to 16 MB on each line"));
        }
        Ok(())
    }
}

pub(super) struct Watched<R> {
    reader: R,
    line_bytes: usize,
    overrun: Overrun,
}

impl<R: AsyncRead + Unpin> AsyncRead for Watched<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.line_bytes > MAX_LINE_BYTES {
            this.overrun.0.store(true, Ordering::Relaxed);
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut this.reader).poll_read(context, buffer))?;
        let read = &buffer.filled()[before..];
        let since_break = read.iter().rev().position(|byte| *byte == b'\n');
        this.line_bytes = since_break.unwrap_or(this.line_bytes + read.len());
        Poll::Ready(Ok(()))
    }
}
