//! HTTP/1.1 exchanges with the handler, over connections that are kept between messages.
//!
//! An exchange owns its connection, so one that is given up closes it and frees the request's body.
//! A connection is opened only when none is idle, so there are at most `handler.concurrency`.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Request, Response, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
    response::Parts,
};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    client::conn::http1::{Builder, SendRequest},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::socket::Socket;

/// Shorter than any common server keeps an idle connection, so that no request meets one as it closes.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(1);
/// How long a handler that has answered early may take to read the rest of the request.
const READ_REST_WITHIN: Duration = Duration::from_secs(5);
/// How much of an answer's body is kept for the reason of a failure.
pub const BODY_BYTES: usize = 64 * 1024;
/// The most headers in an answer. hyper also bounds their size, at about 400 KiB.
const HEADERS: usize = 1024;
/// A server's first read takes a body of this size along with the headers.
const ALWAYS_READ_BYTES: u64 = 1024;

pub struct Connections {
    /// Each with the time since which it is idle, the most recent last.
    idle: Arc<Mutex<Vec<(Instant, Connection)>>>,
    _closer: AbortOnDropHandle<()>,
}

/// Why an exchange gave no answer to judge.
pub enum Failure {
    /// The message could not be put into a request.
    Unsendable(axum::BoxError),
    NotListening,
    /// The connection failed before an answer began.
    Broken(hyper::Error),
    /// The deadline passed before an answer began.
    Late,
    /// The connection failed within the body of a 2xx answer.
    BodyBroken(StatusCode, hyper::Error),
    /// The deadline passed within the body of a 2xx answer.
    BodyLate(StatusCode),
}

struct Connection {
    address: SocketAddr,
    sender: SendRequest<Full<Bytes>>,
    socket: Socket,
    _io: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connections {
    pub fn start() -> Self {
        let idle = Arc::<Mutex<Vec<(Instant, Connection)>>>::default();
        let watched = idle.clone();
        let closer = tokio::spawn(async move {
            loop {
                tokio::time::sleep(KEEP_IDLE_FOR).await;
                watched.lock().retain(|(since, _)| since.elapsed() < KEEP_IDLE_FOR);
            }
        });
        Self { idle, _closer: AbortOnDropHandle::new(closer) }
    }

    /// Waits for the end of the answer, since the handler may be working until then, and gives it with the
    /// start of its body: `report_bytes` of a 207, and [`BODY_BYTES`] of any other. Only a 2xx answer has to
    /// be complete: any other status stands by itself.
    pub async fn exchange(
        &self,
        address: SocketAddr,
        request: Request<Full<Bytes>>,
        report_bytes: usize,
        deadline: Instant,
    ) -> Result<Response<Vec<u8>>, Failure> {
        let may_stay_unread = request.body().size_hint().lower() > ALWAYS_READ_BYTES;
        let sent = timeout_at(deadline, self.send(address, request)).await;
        let (response, connection) = sent.map_err(|_| Failure::Late)??;
        let (head, body) = response.into_parts();
        let ends_at_close = ends_at_close(&head);
        if ends_at_close && head.version == Version::HTTP_11 && !head.headers.contains_key(CONNECTION) {
            // Python's server gives such an answer no end, and waits for the next request. Told that
            // there is none, it closes the connection when its handler returns.
            connection.socket.close_for_writing();
        }
        let mut start = Vec::new();
        let keep = if head.status == StatusCode::MULTI_STATUS { report_bytes } else { BODY_BYTES };
        let read = timeout_at(deadline, read_to_end(body, &mut start, keep)).await;
        match read {
            Ok(Ok(())) => self.finish(connection, !has_stray_body(&head), deadline).await,
            _ if !head.status.is_success() => {}
            // A server that closes a connection with unread bytes in it resets it.
            Ok(Err(_)) if ends_at_close && may_stay_unread => {}
            Ok(Err(error)) => return Err(Failure::BodyBroken(head.status, error)),
            Err(_) => return Err(Failure::BodyLate(head.status)),
        }
        Ok(Response::from_parts(head, start))
    }

    async fn send(
        &self,
        address: SocketAddr,
        mut request: Request<Full<Bytes>>,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        while let Some(mut connection) = self.take_idle(address) {
            let sent = connection.sender.try_send_request(request).await;
            request = match sent {
                Ok(response) => return Ok((response, connection)),
                // hyper returns the request only if none of it was written.
                Err(mut error) => match error.take_message() {
                    Some(unsent) => unsent,
                    None => return Err(Failure::Broken(error.into_error())),
                },
            };
        }
        let mut connection = Connection::open(address).await?;
        let response = connection.sender.send_request(request).await.map_err(Failure::Broken)?;
        Ok((response, connection))
    }

    fn take_idle(&self, address: SocketAddr) -> Option<Connection> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop())
            .find(|(since, connection)| since.elapsed() < KEEP_IDLE_FOR && connection.address == address)
            .map(|(_, connection)| connection)
    }

    /// Lets the rest of the request go out, and keeps the connection if it can carry another.
    async fn finish(&self, mut connection: Connection, reusable: bool, deadline: Instant) {
        let deadline = deadline.min(Instant::now() + READ_REST_WITHIN);
        let ready = timeout_at(deadline, connection.sender.ready()).await;
        if reusable && matches!(ready, Ok(Ok(()))) && !connection.socket.was_interrupted() {
            self.idle.lock().push((Instant::now(), connection));
        }
    }
}

impl Connection {
    async fn open(address: SocketAddr) -> Result<Self, Failure> {
        let socket = Socket::new(connect(address).await.map_err(|_| Failure::NotListening)?);
        let mut builder = Builder::new();
        builder.title_case_headers(true).max_headers(HEADERS);
        // A flaw in some header is no reason to have the handler do its work again.
        builder
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true);
        let (sender, io) = builder.handshake(TokioIo::new(socket.clone())).await.map_err(Failure::Broken)?;
        Ok(Self { address, sender, socket, _io: AbortOnDropHandle::new(tokio::spawn(io)) })
    }
}

pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    // With nothing listening, the kernel may connect a socket to itself.
    if stream.local_addr()? == address {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Whether only the end of the connection marks the end of this answer (RFC 9112, section 6.3).
fn ends_at_close(head: &Parts) -> bool {
    let framed = head.headers.contains_key(CONTENT_LENGTH) || head.headers.contains_key(TRANSFER_ENCODING);
    allows_body(head.status) && !framed
}

/// Whether the answer announces a body that its status forbids. That would be read as the next answer.
fn has_stray_body(head: &Parts) -> bool {
    let announced = head.headers.contains_key(TRANSFER_ENCODING)
        || head.headers.get(CONTENT_LENGTH).is_some_and(|length| length.as_bytes() != b"0");
    announced && !allows_body(head.status)
}

fn allows_body(status: StatusCode) -> bool {
    !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

/// Keeps the first `keep` bytes in `start`.
async fn read_to_end(mut body: Incoming, start: &mut Vec<u8>, keep: usize) -> hyper::Result<()> {
    while let Some(frame) = body.frame().await {
        if let Ok(data) = frame?.into_data() {
            let room = keep - start.len();
            start.extend_from_slice(&data[..data.len().min(room)]);
        }
    }
    Ok(())
}
