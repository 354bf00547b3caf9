//! Bounding the messages of a gRPC request, in bytes and in time. tonic would buffer any number of them.

use std::sync::Arc;

use axum::{body::Body, extract::Request};
use futures::{StreamExt, stream};
use millrace_api::Error;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::Room;
use crate::listen::BODY_WITHIN;

const PREFIX_BYTES: usize = 5;
const SMALL_REQUEST_BYTES: usize = 4096;
/// The calls whose caller may be silent between messages, and gives up the room of each with the next.
const STREAMS: [&str; 3] = ["/PublishStream", "/Consume", "/ServerReflectionInfo"];

/// Also gives the memory that the messages have reserved. That is freed once both it and the request's body are dropped.
pub fn bound(request: Request, room: &Room) -> (Request, Option<Arc<Mutex<Room>>>) {
    let is_stream = STREAMS.iter().any(|call| request.uri().path().ends_with(call));
    let room = Arc::new(Mutex::new(room.clone()));
    let kept = Some(room.clone());
    let bounded = |body: Body| {
        let start = (body.into_data_stream(), Framing::default(), room, Instant::now());
        Body::from_stream(stream::try_unfold(
            start,
            move |(mut data, mut framing, room, mut began)| async move {
                let next = if is_stream && framing.seen == 0 {
                    room.lock().empty();
                    (data.next().await, began = Instant::now()).0
                } else {
                    let stalled =
                        |_| Status::from(Error::invalid("the request's message took too long to arrive"));
                    timeout_at(began + BODY_WITHIN, data.next()).await.map_err(stalled)?
                };
                let Some(bytes) = next.transpose().map_err(|error| Status::from_error(error.into()))? else {
                    return Ok::<_, Status>(None);
                };
                room.lock().grow_to(framing.seen + bytes.len())?;
                if framing.advance(&bytes) && is_stream {
                    began = Instant::now();
                }
                Ok(Some((bytes, (data, framing, room, began))))
            },
        ))
    };
    (request.map(bounded), kept)
}

/// Limits the body of a call that needs no token, such as a health check.
pub fn bound_small(request: Request) -> Request {
    request.map(|body| Body::new(http_body_util::Limited::new(body, SMALL_REQUEST_BYTES)))
}

/// Follows where messages end. Each has a byte of flags and four of length before it.
#[derive(Default)]
struct Framing {
    prefix: [u8; PREFIX_BYTES],
    /// The bytes that have arrived of the current message, its prefix included.
    seen: usize,
}

impl Framing {
    /// Says whether a message has ended.
    fn advance(&mut self, mut bytes: &[u8]) -> bool {
        let mut ended = false;
        while let Some(first) = bytes.first() {
            self.prefix.get_mut(self.seen).into_iter().for_each(|byte| *byte = *first);
            let [_, length @ ..] = self.prefix;
            let end = PREFIX_BYTES + u32::from_be_bytes(length) as usize;
            let taken = if self.seen < PREFIX_BYTES { 1 } else { bytes.len().min(end - self.seen) };
            (self.seen, bytes) = (self.seen + taken, &bytes[taken..]);
            if self.seen == end {
                (*self, ended) = (Self::default(), true);
            }
        }
        ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_end_at_the_same_places_however_the_bytes_are_cut() {
        let message = |length: u32| [&[0][..], &length.to_be_bytes(), &vec![0xff; length as usize]].concat();
        let bytes = [message(3), message(0), message(300)].concat();
        for size in 1..bytes.len() {
            let (mut framing, mut at) = (Framing::default(), 0);
            for piece in bytes.chunks(size) {
                let ends = [8, 13, 318].iter().any(|end| (at + 1..=at + piece.len()).contains(end));
                at += piece.len();
                assert_eq!((framing.advance(piece), framing.seen == 0), (ends, [8, 13, 318].contains(&at)));
            }
        }
    }
}
