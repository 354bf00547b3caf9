//! The calling end of one connection. Calls are sent in order, and answered in any.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use millrace_api::{Error, ErrorKind, Need, Result};
use millrace_trust::{Stream, Tls};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::{Semaphore, mpsc, oneshot},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Hello, Release, Request, Response,
    frame::{self, Frame, Reader},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(1);
pub(super) const HANDSHAKE_WITHIN: Duration = Duration::from_secs(2);
const QUEUED_FRAMES: usize = 64;
/// The calls that have not been answered may hold this much.
const WINDOW_BYTES: usize = 16 << 20;

/// Once broken, it stays so. Dropping it closes the connection.
pub struct Link {
    pub ip: IpAddr,
    /// What the other end runs.
    pub release: Release,
    queue: mpsc::Sender<Frame>,
    waiting: Arc<Waiting>,
    calls: AtomicU64,
    window: Arc<Semaphore>,
    broken: CancellationToken,
    _close: DropGuard,
}

type Waiting = Mutex<HashMap<u64, oneshot::Sender<Response>>>;

impl Link {
    /// Connects, resolving `address` afresh, and gives what the other end says of itself.
    pub async fn open(address: &str, hello: &Hello, tls: Option<&Tls>) -> io::Result<(Self, Hello)> {
        let stream = tokio::time::timeout(CONNECT_WITHIN, TcpStream::connect(address)).await??;
        let ip = stream.peer_addr()?.ip();
        stream.set_nodelay(true)?;
        let (mut reader, mut writer) = frame::split(match tls {
            Some(tls) => tokio::time::timeout(HANDSHAKE_WITHIN, tls.connect(stream, "")).await??,
            None => Stream::Left(stream),
        });
        writer.send(&hello.to_frame()).await?;
        let other = Hello::from_frame(&reader.next().await?)?;

        let (queue, queued) = mpsc::channel(QUEUED_FRAMES);
        let (waiting, broken) = (Arc::<Waiting>::default(), CancellationToken::new());
        let (answers, end) = (waiting.clone(), broken.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = writer.pump(queued) => {}
                _ = deliver(reader, &answers) => {}
                () = end.cancelled() => {}
            }
            end.cancel();
            answers.lock().clear();
        });
        let (window, _close) = (Arc::new(Semaphore::new(WINDOW_BYTES)), broken.clone().drop_guard());
        let release = other.release.clone();
        Ok((Self { ip, release, queue, waiting, calls: AtomicU64::new(0), window, broken, _close }, other))
    }

    pub async fn broken(&self) {
        self.broken.cancelled().await;
    }

    pub async fn call(&self, request: &Request) -> Result<Response> {
        self.send(request).await?.await
    }

    /// Returns once the request has its place in the order, with the future of its answer.
    pub async fn send(&self, request: &Request) -> Result<impl Future<Output = Result<Response>> + use<>> {
        let frame = Frame::new(self.calls.fetch_add(1, Ordering::Relaxed), request);
        self.release.newest.permit(Need { format: frame.format(), feature: "this call between brokers" })?;
        let room = self.window.clone().acquire_many_owned(frame.body.len().min(WINDOW_BYTES) as u32).await;
        let (answer, answered) = oneshot::channel();
        let expected = Expected { waiting: self.waiting.clone(), call: frame.call };
        self.waiting.lock().insert(frame.call, answer);
        // The queue closes before the waiting calls are failed, so none is left behind.
        self.queue.send(frame).await.map_err(|_| broke())?;
        Ok(async move {
            let _held = (room, expected);
            answered.await.map_err(|_| broke())?.into_result()
        })
    }
}

async fn deliver(mut reader: Reader, waiting: &Waiting) -> io::Result<()> {
    loop {
        let frame = reader.next().await?;
        let response = frame.decode()?;
        if let Some(answer) = waiting.lock().remove(&frame.call) {
            // The caller need not be listening.
            let _ = answer.send(response);
        }
    }
}

/// Forgets a call whose caller has given up.
struct Expected {
    waiting: Arc<Waiting>,
    call: u64,
}

impl Drop for Expected {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.call);
    }
}

fn broke() -> Error {
    ErrorKind::UnknownOutcome.because("the connection to a peer broke")
}
