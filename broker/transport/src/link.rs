//! The calling end of one connection. Calls are sent in order, and answered in any.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use millrace_api::{Error, ErrorKind, Need, Result};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Connection, Dialer, Hello, Protocol, Release,
    frame::{self, Frame, Reader},
};

const QUEUED_FRAMES: usize = 64;
/// The calls that have not been answered may hold this many bytes.
const WINDOW_BYTES: usize = 16 << 20;

/// Once broken, it stays so. Dropping it closes the connection.
pub struct Link<P: Protocol> {
    pub ip: IpAddr,
    /// What the other end runs.
    pub release: Release,
    queue: mpsc::Sender<Frame>,
    waiting: Arc<Waiting<P>>,
    calls: AtomicU64,
    window: Arc<Semaphore>,
    broken: CancellationToken,
    _close: DropGuard,
}

type Waiting<P> = Mutex<HashMap<u64, oneshot::Sender<<P as Protocol>::Response>>>;

impl<P: Protocol> Link<P> {
    /// Connects and greets. Also gives the other end's greeting.
    pub(crate) async fn open(dialer: &dyn Dialer, address: &str, hello: &Hello) -> io::Result<(Self, Hello)> {
        let Connection { stream, ip } = dialer.dial(address).await?;
        let (mut reader, mut writer) = frame::split(stream);
        writer.send(&hello.to_frame()).await?;
        let other = Hello::from_frame(&reader.next().await?)?;

        let (queue, queued) = mpsc::channel(QUEUED_FRAMES);
        let (waiting, broken) = (Arc::<Waiting<P>>::default(), CancellationToken::new());
        let (answers, end) = (waiting.clone(), broken.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = writer.pump(queued) => {}
                _ = deliver::<P>(reader, &answers) => {}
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

    pub async fn call(&self, request: &P::Request) -> Result<P::Response> {
        self.send(request).await?.await
    }

    /// Returns once the request has its place in the order, with the future of its answer.
    pub async fn send(
        &self,
        request: &P::Request,
    ) -> Result<impl Future<Output = Result<P::Response>> + use<P>> {
        let frame = Frame::new(self.calls.fetch_add(1, Ordering::Relaxed), request);
        self.release.newest.permit(Need { format: frame.format(), feature: "this call between brokers" })?;
        let room = self.window.clone().acquire_many_owned(frame.body.len().min(WINDOW_BYTES) as u32).await;
        let (answer, answered) = oneshot::channel();
        let expected = Expected::<P> { waiting: self.waiting.clone(), call: frame.call };
        self.waiting.lock().insert(frame.call, answer);
        // The queue closes before the waiting calls are failed, so none is left behind.
        self.queue.send(frame).await.map_err(|_| broke())?;
        Ok(async move {
            let _held = (room, expected);
            P::into_result(answered.await.map_err(|_| broke())?)
        })
    }
}

async fn deliver<P: Protocol>(mut reader: Reader, waiting: &Waiting<P>) -> io::Result<()> {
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
struct Expected<P: Protocol> {
    waiting: Arc<Waiting<P>>,
    call: u64,
}

impl<P: Protocol> Drop for Expected<P> {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.call);
    }
}

fn broke() -> Error {
    ErrorKind::UnknownOutcome.because("the connection to a peer broke")
}
