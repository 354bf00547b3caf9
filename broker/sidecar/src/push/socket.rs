//! A TCP stream that lets a server answer before it has read the whole request.
//!
//! Such a server often closes the connection as well, so that writing the rest fails. hyper would report
//! that failure and drop the answer, which is still there to be read (RFC 9112, section 9.5).

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// One clone does hyper's I/O, and another belongs to the connection's owner.
#[derive(Clone)]
pub struct Socket(Arc<Mutex<State>>);

struct State {
    stream: TcpStream,
    /// From a request's first write until hyper flushes, which it does after the last.
    writing: bool,
    interrupted: bool,
    close_once_written: bool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(State {
            stream,
            writing: false,
            interrupted: false,
            close_once_written: false,
        })))
    }

    /// Whether the server has answered or closed while a request was being written. It may take the
    /// rest of that request for a new one.
    pub fn was_interrupted(&self) -> bool {
        self.0.lock().interrupted
    }

    /// Tells the server that no further request will come, once the current one is written.
    pub fn close_for_writing(&self) {
        let mut state = self.0.lock();
        state.close_once_written = true;
        state.close_if_due();
    }
}

impl State {
    fn close_if_due(&mut self) {
        if !self.writing && std::mem::take(&mut self.close_once_written) {
            // It fails only on a connection that has ended, which reading reports.
            let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Write);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        let read = ready!(Pin::new(&mut state.stream).poll_read(cx, buffer));
        state.interrupted |= state.writing;
        Poll::Ready(read)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.lock();
        state.writing = true;
        Poll::Ready(match ready!(Pin::new(&mut state.stream).poll_write_vectored(cx, slices)) {
            // Reading goes on, and finds either the answer or the end of the stream.
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                state.interrupted = true;
                Ok(slices.iter().map(|slice| slice.len()).sum())
            }
            written => written,
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        if std::mem::take(&mut state.writing) && state.interrupted {
            // If the answer has ended first, hyper reports the exchange as over only when it is polled again.
            cx.waker().wake_by_ref();
        }
        state.close_if_due();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        Pin::new(&mut state.stream).poll_shutdown(cx)
    }
}
