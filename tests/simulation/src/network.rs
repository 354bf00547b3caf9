//! The brokers' and the clients' ends of turmoil's network.

use std::{io, net::Ipv4Addr, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Uri};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use millrace_client::{
    Client,
    simulated::{self, Io},
};
use millrace_transport::{Connection, Dialer, Listener};
use tonic::{body::Body, service::Routes};
use turmoil::net::{TcpListener, TcpStream};

pub const CLIENT_PORT: u16 = 7070;
pub const PEER_PORT: u16 = 7071;
/// The highest latency of a TCP segment without a fault.
pub const USUAL_LATENCY: Duration = Duration::from_millis(8);
const CONNECT_WITHIN: Duration = Duration::from_secs(1);

pub struct PeerDialer;

pub struct PeerListener(pub TcpListener);

pub async fn bind(port: u16) -> TcpListener {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await.unwrap()
}

/// Connects a client with `host` as its seed, retrying until the cluster is reached.
pub async fn client(host: &str) -> Client {
    let client = simulated::connect(&format!("{host}:{CLIENT_PORT}"), dial).unwrap();
    while client.reach().await.is_err() {}
    client
}

/// Answers clients, and passes on their calls for other brokers. Runs until it is dropped.
pub async fn serve(routes: Routes) {
    let (listener, broker) = (bind(CLIENT_PORT).await, simulated::embedded(routes, dial));
    while let Ok((stream, _)) = listener.accept().await {
        let broker = broker.clone();
        let answer = service_fn(move |request: Request<Incoming>| {
            let broker = broker.clone();
            async move { io::Result::Ok(broker.relay(request.map(Body::new)).await) }
        });
        tokio::spawn(
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), answer),
        );
    }
}

fn dial(to: Uri) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
    Box::pin(async move { Ok(Box::new(connect(to.authority().unwrap().as_str()).await?) as _) })
}

async fn connect(address: &str) -> io::Result<TcpStream> {
    tokio::time::timeout(CONNECT_WITHIN, TcpStream::connect(address)).await?
}

fn connection(stream: TcpStream) -> io::Result<Connection> {
    stream.peer_addr().map(|address| Connection::new(stream, address.ip()))
}

impl Dialer for PeerDialer {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(async move { connection(connect(address).await?) })
    }
}

impl Listener for PeerListener {
    fn accept(&self) -> BoxFuture<'_, io::Result<BoxFuture<'static, io::Result<Connection>>>> {
        Box::pin(async { Ok(std::future::ready(connection(self.0.accept().await?.0)).boxed()) })
    }
}
