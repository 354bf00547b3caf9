//! The answering end of connections.

use std::{io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use millrace_api::{Format, Need};
use millrace_trust::{Accepted, Stream};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use super::{
    Hello, Peers, Request, Response,
    frame::{self, Frame, Reader},
};

const CONNECTIONS: usize = 2048;
const QUEUED_FRAMES: usize = 1024;
/// A connection is not read while its calls under way hold this much. Its sender keeps to a window
/// too, but goes on once a call has timed out, as happens when this node's disk stalls.
const WINDOW_BYTES: usize = 32 << 20;
/// What a call costs besides its own bytes.
const CALL_BYTES: usize = 1024;

pub type Answerer = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

/// Runs until it is dropped, which ends its connections.
pub async fn listen(listener: TcpListener, peers: Arc<Peers>, answerer: Answerer) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) if connections.len() < CONNECTIONS => {
                connections.spawn(serve(stream, peers.clone(), answerer.clone()));
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a peer's connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, peers: Arc<Peers>, answerer: Answerer) -> io::Result<()> {
    let ip = stream.peer_addr()?.ip();
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = frame::split(match &peers.tls {
        Some(tls) => match tokio::time::timeout(super::link::HANDSHAKE_WITHIN, tls.accept(stream)).await?? {
            Accepted { stream, is_broker: true } => stream,
            _ => return Err(io::ErrorKind::PermissionDenied.into()),
        },
        None => Stream::Left(stream),
    });
    let caller = Hello::from_frame(&reader.next().await?)?;
    let hello = Hello { given_up: peers.is_given_up(caller.node), ..peers.hello() };
    writer.send(&hello.to_frame()).await?;
    if !peers.meet(&caller, &caller.peer_address) {
        return Ok(());
    }
    peers.called_from(caller.node, ip);
    let (queue, queued) = mpsc::channel(QUEUED_FRAMES);
    tokio::select! {
        ended = writer.pump(queued) => ended,
        ended = answer(reader, queue, answerer, caller.release.newest) => ended,
        () = peers.format.exceeds(caller.release.newest) => Ok(()),
    }
}

/// The caller reads no format beyond `newest`.
async fn answer(
    mut reader: Reader,
    queue: mpsc::Sender<Frame>,
    answerer: Answerer,
    newest: Format,
) -> io::Result<()> {
    let (window, mut calls) = (Arc::new(Semaphore::new(WINDOW_BYTES)), JoinSet::new());
    loop {
        let frame = reader.next().await?;
        while calls.try_join_next().is_some() {}
        let room =
            window.clone().acquire_many_owned((frame.body.len() + CALL_BYTES).min(WINDOW_BYTES) as u32).await;
        // Polled once here, and not held back by the runtime's budget, so that a group's appends reach
        // Raft in the order in which they were sent.
        let mut response = match frame.decode() {
            Ok(request) => answerer(request),
            // A later release's call must not end the others on this connection.
            Err(error) => std::future::ready(Response::Failed(false, error.to_string())).boxed(),
        };
        let at_once = tokio::task::unconstrained(&mut response).now_or_never();
        let (queue, call) = (queue.clone(), frame.call);
        calls.spawn(async move {
            let response = match at_once {
                Some(response) => response,
                None => response.await,
            };
            let mut frame = Frame::new(call, &response);
            if let Err(error) = newest.permit(Need { format: frame.format(), feature: "the answer" }) {
                frame = Frame::new(call, &Response::from(error));
            }
            // If the queue is closed, so is the connection.
            let _ = queue.send(frame).await;
            drop(room);
        });
    }
}
