//! Reading a request's body within bounds, and undoing its `Content-Encoding`.

use std::{io::Read, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, Request},
    http::{HeaderMap, header::CONTENT_ENCODING},
};
use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use millrace_api::{Error, ErrorKind, Result, excerpt, limits};

use super::Problem;
use crate::{
    discard::{discard, discard_unasked},
    front::Room,
    listen::BODY_WITHIN,
};

const NEXT_BYTES_WITHIN: Duration = Duration::from_secs(30);
const ENCODINGS: usize = 2;
const INFLATE_STEP: usize = 64 * 1024;

/// A request's headers, and its decoded body.
pub struct Payload {
    pub headers: HeaderMap,
    pub body: Bytes,
    _room: Room,
}

impl<S: Sync> FromRequest<S> for Payload {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let (mut parts, mut body) = request.into_parts();
        let (headers, room) = (parts.headers, parts.extensions.remove::<Room>());
        let room = room.ok_or_else(|| ErrorKind::Internal.because("the request was not admitted"));
        let declared =
            if body.size_hint().lower() > limits::REQUEST_BYTES as u64 { Err(too_large()) } else { Ok(()) };
        let (encodings, mut room) = match declared.and_then(|()| Ok((encodings(&headers)?, room?))) {
            Ok(accepted) => accepted,
            Err(error) => {
                discard_unasked(&headers, body).await;
                return Err(error.into());
            }
        };
        let mut bytes = match read(&mut body, &mut room).await {
            Ok(bytes) => bytes,
            Err(error) => {
                drop(room);
                discard(body).await;
                return Err(error.into());
            }
        };
        for encoding in encodings.into_iter().rev() {
            let decode = move || encoding.undo(&bytes, &mut room).map(|bytes| (bytes, room));
            (bytes, room) = tokio::task::spawn_blocking(decode)
                .await
                .map_err(|e| ErrorKind::Internal.because(e.to_string()))??;
        }
        Ok(Self { headers, body: bytes.into(), _room: room })
    }
}

async fn read(body: &mut Body, room: &mut Room) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity((body.size_hint().lower() as usize).min(4 * INFLATE_STEP));
    let deadline = tokio::time::Instant::now() + BODY_WITHIN;
    let next_by = || deadline.min(tokio::time::Instant::now() + NEXT_BYTES_WITHIN);
    let stalled = |_| Error::invalid("the body stopped arriving, or took too long");
    while let Some(frame) = tokio::time::timeout_at(next_by(), body.frame()).await.map_err(stalled)? {
        let frame = frame.map_err(|error| Error::invalid(format!("the body broke off: {error}")))?;
        if let Some(data) = frame.data_ref() {
            grow(room, bytes.len() + data.len())?;
            bytes.extend_from_slice(data);
        }
    }
    Ok(bytes)
}

fn grow(room: &mut Room, bytes: usize) -> Result<()> {
    if bytes > limits::REQUEST_BYTES { Err(too_large()) } else { room.grow_to(bytes) }
}

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Deflate,
}

impl Encoding {
    fn undo(self, encoded: &[u8], room: &mut Room) -> Result<Vec<u8>> {
        let (name, mut decoder): (_, Box<dyn Read>) = match self {
            Self::Gzip => ("gzip", Box::new(MultiGzDecoder::new(encoded))),
            Self::Deflate => ("deflate", Box::new(ZlibDecoder::new(encoded))),
        };
        let mut bytes = Vec::new();
        let invalid = |error| Error::invalid(format!("the body is not valid {name}: {error}"));
        while decoder.by_ref().take(INFLATE_STEP as u64).read_to_end(&mut bytes).map_err(invalid)? > 0 {
            grow(room, bytes.len())?;
        }
        Ok(bytes)
    }
}

/// In the order in which they were applied.
fn encodings(headers: &HeaderMap) -> Result<Vec<Encoding>> {
    let mut encodings = Vec::new();
    for value in headers.get_all(CONTENT_ENCODING) {
        for name in String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase().split(',').map(str::trim) {
            match name {
                "" | "identity" => {}
                _ if encodings.len() == ENCODINGS => {
                    return Err(ErrorKind::Unsupported.because("the body is encoded too many times"));
                }
                "gzip" | "x-gzip" => encodings.push(Encoding::Gzip),
                "deflate" => encodings.push(Encoding::Deflate),
                _ => {
                    let cause = format!(
                        "Content-Encoding {:?} is not supported: use gzip, deflate or none",
                        excerpt(name)
                    );
                    return Err(ErrorKind::Unsupported.because(cause));
                }
            }
        }
    }
    Ok(encodings)
}

fn too_large() -> Error {
    ErrorKind::TooLarge.because("the request is over the limit of 32 MiB")
}
