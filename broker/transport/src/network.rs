//! Where connections come from.

use std::{io, net::IpAddr};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

/// An ordered stream of bytes to another node, which has shown that it is a broker where that is asked.
pub struct Connection {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) ip: IpAddr,
}

pub trait Dialer: Send + Sync + 'static {
    /// Connects to `host:port`, resolving the name afresh. It gives up within a few seconds.
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>>;
}

pub trait Listener: Send + Sync + 'static {
    /// Waits for a caller, and gives the future of its handshake, so that a slow caller holds up no other.
    fn accept(&self) -> BoxFuture<'_, io::Result<BoxFuture<'static, io::Result<Connection>>>>;
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

impl Connection {
    /// `ip` is that of the other end.
    pub fn new(stream: impl Stream, ip: IpAddr) -> Self {
        Self { stream: Box::new(stream), ip }
    }
}
