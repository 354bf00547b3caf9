//! Accepting connections, each of which may speak HTTP/1.1 or HTTP/2, with TLS or without.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, extract::Request};
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto::Builder, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use millrace_trust::{Accepted, Stream, Tls};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::seats::{Seat, Seats};

/// The time in which a request's whole body, or one message of a stream, must arrive.
pub const BODY_WITHIN: Duration = Duration::from_secs(120);

/// One connection is served for each so many bytes of memory: four times what it takes once its buffer has grown.
const MEMORY_PER_CONNECTION: u64 = 384 << 10;
const LEAST_CONNECTIONS: u64 = 768;
/// The descriptors that are left to the stores and the peers.
const OTHER_FILES: usize = 2048;
/// Each attribute of a binary CloudEvent is a header, and escaping may triple its 16 KiB.
const HEADERS: usize = 512;
const HEADER_BYTES: u32 = 64 * 1024;
/// The time for a connection's first bytes and its TLS handshake.
const GREETING_WITHIN: Duration = Duration::from_secs(10);
/// Also ends idle connections, later than the pools of common clients and proxies do.
const HEADERS_WITHIN: Duration = Duration::from_secs(620);
/// A connection is closed if its caller takes none of the bytes sent to it for this long.
#[cfg(target_os = "linux")]
const TAKEN_WITHIN_MS: u32 = 60_000;
const WINDOW_BYTES: u32 = 2 << 20;
/// A sidecar has all its calls on one connection, and many of them are waiting for messages.
const STREAMS: u32 = 4096;
const FINISH_WITHIN: Duration = Duration::from_secs(2);
const TLS_HANDSHAKE: u8 = 22;

/// What is known of the connection that a request came by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Plain,
    /// It has shown the brokers' own certificate.
    Broker,
    /// It comes from beyond loopback, and lacks the TLS that this port has.
    Exposed,
}

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Tls>,
    /// The memory of the whole process, in bytes.
    pub memory: u64,
}

/// A connection that has just been accepted.
pub struct Arrival {
    pub seat: Arc<Seat>,
    stream: TcpStream,
    tls: Option<Tls>,
}

impl Listener {
    /// Serves until `stop`, and then gives the requests under way a moment to finish.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let (graceful, builder) = (GracefulShutdown::new(), Arc::new(builder()));
        let serve = |arrival: Arrival| {
            let (builder, router, watcher, seat) =
                (builder.clone(), router.clone(), graceful.watcher(), arrival.seat.clone());
            async move {
                let (stream, origin) = arrival.greet().await?;
                if origin == Origin::Broker {
                    seat.claim_for_broker();
                }
                let service = router.map_request(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert((origin, seat.clone()));
                    request
                });
                let connection =
                    builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
                watcher.watch(connection.into_owned()).await.map_err(io::Error::other)
            }
        };
        let _connections = self.accept(&stop, serve).await;
        let _ = timeout(FINISH_WITHIN, graceful.shutdown()).await;
    }

    /// Runs `serve` for each connection until `stop`. Gives the connections that are open then, which end with that set.
    pub async fn accept<F>(self, stop: &CancellationToken, serve: impl Fn(Arrival) -> F) -> JoinSet<()>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let Self { socket, tls, memory } = self;

        // A store that cannot open a file stops, so those come first.
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile)
            .current
            .map_or(usize::MAX, |most| most as usize);
        let served = (memory / MEMORY_PER_CONNECTION).max(LEAST_CONNECTIONS) as usize;
        let mut seats = Seats::new(served, files.saturating_sub(OTHER_FILES).max(files / 4));
        let mut connections = JoinSet::new();
        while let Some((vacancy, accepted)) =
            stop.run_until_cancelled(async { (seats.vacancy().await, socket.accept().await) }).await
        {
            while connections.try_join_next().is_some() {}
            let Ok((stream, _)) =
                accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
            else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let seat = seats.seat(vacancy);
            let serve = serve(Arrival { seat: seat.clone(), stream, tls: tls.clone() });
            connections.spawn(async move {
                tokio::select! {
                    served = serve => drop(served.inspect_err(|error| tracing::debug!(%error, "a connection has failed"))),
                    () = seat.lost() => {}
                }
            });
        }
        connections
    }
}

impl Arrival {
    /// The local address, and the caller's.
    pub fn addresses(&self) -> io::Result<[SocketAddr; 2]> {
        Ok([self.stream.local_addr()?, self.stream.peer_addr()?])
    }

    /// Waits for the first bytes, and shakes hands if they are TLS.
    pub async fn greet(self) -> io::Result<(Stream, Origin)> {
        timeout(GREETING_WITHIN, greet(self.stream, self.tls)).await?
    }
}

async fn greet(stream: TcpStream, tls: Option<Tls>) -> io::Result<(Stream, Origin)> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&stream, TAKEN_WITHIN_MS)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(match tls {
        Some(tls) if first == [TLS_HANDSHAKE] => {
            let Accepted { stream, is_broker } = tls.accept(stream).await?;
            (stream, if is_broker { Origin::Broker } else { Origin::Plain })
        }
        Some(_) if !stream.peer_addr()?.ip().to_canonical().is_loopback() => {
            (Stream::Left(stream), Origin::Exposed)
        }
        _ => (Stream::Left(stream), Origin::Plain),
    })
}

fn builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADERS_WITHIN)
        .max_headers(HEADERS)
        .max_buf_size(HEADER_BYTES as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(30))
        .max_header_list_size(HEADER_BYTES)
        .max_concurrent_streams(STREAMS)
        // Clients cancel the waits that they no longer need, which is no attack.
        .max_pending_accept_reset_streams(STREAMS as usize)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES);
    builder
}
