//! The answering end of connections.

use std::{io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use millrace_api::{ErrorKind, Format, Need};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use crate::{
    Connection, Hello, Listener, Peers, Protocol,
    frame::{self, Frame, Reader},
};

const CONNECTIONS: usize = 2048;
const QUEUED_FRAMES: usize = 1024;
/// A connection is not read while its calls under way hold this much. Its sender keeps to a window
/// too, but goes on once a call has timed out, as happens when this node's disk stalls.
const WINDOW_BYTES: usize = 32 << 20;
/// What a call costs besides its own bytes.
const CALL_BYTES: usize = 1024;

/// Answers other nodes' calls with the service of `peers`. Runs until it is dropped, which ends its connections.
pub async fn listen<P: Protocol>(listener: Box<dyn Listener>, peers: Arc<Peers<P>>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok(handshake) if connections.len() < CONNECTIONS => {
                connections.spawn(serve(handshake, peers.clone()));
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a peer's connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve<P: Protocol>(
    handshake: BoxFuture<'static, io::Result<Connection>>,
    peers: Arc<Peers<P>>,
) -> io::Result<()> {
    let Connection { stream, ip } = handshake.await?;
    let (mut reader, mut writer) = frame::split(stream);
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
        ended = answer(reader, queue, &peers, caller.release.newest) => ended,
        () = peers.format.exceeds(caller.release.newest) => Ok(()),
    }
}

/// The caller reads no format beyond `newest`.
async fn answer<P: Protocol>(
    mut reader: Reader,
    queue: mpsc::Sender<Frame>,
    peers: &Peers<P>,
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
            Ok(request) => peers.answer(request),
            // A later release's call must not end the others on this connection.
            Err(error) => std::future::ready(Err(ErrorKind::Conflict.because(error.to_string()))).boxed(),
        };
        let at_once = tokio::task::unconstrained(&mut response).now_or_never();
        let (queue, call) = (queue.clone(), frame.call);
        calls.spawn(async move {
            let response = match at_once {
                Some(response) => response,
                None => response.await,
            };
            let mut frame = Frame::new(call, &response.unwrap_or_else(P::failure));
            if let Err(error) = newest.permit(Need { format: frame.format(), feature: "the answer" }) {
                frame = Frame::new(call, &P::failure(error));
            }
            // If the queue is closed, so is the connection.
            let _ = queue.send(frame).await;
            drop(room);
        });
    }
}
