//! Connections over TCP, in mutual TLS where the brokers have a certificate.

use std::{io, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use millrace_trust::{Accepted, Tls};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::{Connection, Dialer, Listener};

const CONNECT_WITHIN: Duration = Duration::from_secs(1);
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Tcp {
    /// With a certificate. The other end must then show one too.
    pub tls: Option<Tls>,
}

impl Tcp {
    pub fn listening_on(&self, socket: TcpListener) -> Box<dyn Listener> {
        Box::new(Listening { tcp: self.clone(), socket })
    }

    async fn admit(self, stream: TcpStream) -> io::Result<Connection> {
        let ip = stream.peer_addr()?.ip();
        stream.set_nodelay(true)?;
        let Some(tls) = self.tls else { return Ok(Connection::new(stream, ip)) };
        match timeout(HANDSHAKE_WITHIN, tls.accept(stream)).await?? {
            Accepted { stream, is_broker: true } => Ok(Connection::new(stream, ip)),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

impl Dialer for Tcp {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>> {
        Box::pin(async move {
            let stream = timeout(CONNECT_WITHIN, TcpStream::connect(address)).await??;
            let ip = stream.peer_addr()?.ip();
            stream.set_nodelay(true)?;
            Ok(match &self.tls {
                Some(tls) => Connection::new(timeout(HANDSHAKE_WITHIN, tls.connect(stream, "")).await??, ip),
                None => Connection::new(stream, ip),
            })
        })
    }
}

struct Listening {
    tcp: Tcp,
    socket: TcpListener,
}

impl Listener for Listening {
    fn accept(&self) -> BoxFuture<'_, io::Result<BoxFuture<'static, io::Result<Connection>>>> {
        Box::pin(async { Ok(self.tcp.clone().admit(self.socket.accept().await?.0).boxed()) })
    }
}
