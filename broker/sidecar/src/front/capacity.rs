//! How many requests may be under way, and how many of their bytes.
//!
//! Publishes, waits for messages and everything else each have places of their own, so that no flood of one
//! keeps out the acks which would end it. Within each, the caller that holds the most is refused first.
//!
//! Calls that another broker forwards have all of these again. A request keeps its place while it is forwarded, so
//! two full brokers would otherwise each wait for the other to make room.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{body::Body, extract::Request, http::Method, response::Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use millrace_api::{Caller, ErrorKind, Result, limits, proto::FORWARDED_HEADER};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::shares::{Share, Shares};

/// The bytes that all bodies of one kind may hold: enough for the largest request, compressed and decompressed at once.
const ROOM_BYTES: usize = 2 * limits::REQUEST_BYTES + (1 << 20);
/// For each so many bytes of the process's memory, one request of each kind may be under way.
const MEMORY_PER_REQUEST: u64 = 256 << 10;
/// The least value of [`Bodies::full_at`], in bytes. It is low because a publish takes several times its size on its
/// way to the disk.
const LEAST_FULL_AT: usize = 16 << 20;
/// A body or a piece of an answer below this size is not counted, since `MEMORY_PER_REQUEST` allows for it.
const SMALL_BYTES: usize = 16 << 10;

pub struct Capacity {
    direct: Entrance,
    forwarded: Entrance,
    /// The bytes of answers that their callers have not taken yet.
    unsent: Arc<Shares>,
}

struct Entrance {
    /// The requests under way, for each [`Kind`] in its order.
    places: [Arc<Shares>; 3],
    /// For the bodies of publishes, and of the rest.
    rooms: [Arc<Bodies>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Publish,
    /// It may wait or search for long, or answer with many messages.
    Fetch,
    Other,
}

/// The memory for one kind of bodies.
struct Bodies {
    bytes: Arc<Semaphore>,
    /// Once other bodies hold this many bytes, a new body is refused, unless it is the only one of its namespace. A body
    /// that holds memory already may go on growing.
    full_at: usize,
    /// Counts, by caller, the bodies that hold memory.
    holders: Arc<Shares>,
}

/// One admitted request.
pub struct Place {
    pub room: Room,
    _share: Share,
    unsent: Arc<Shares>,
}

/// One body's share of the memory for bodies. A clone starts without a share.
pub struct Room {
    all: Arc<Bodies>,
    caller: Caller,
    share: Option<(OwnedSemaphorePermit, Share)>,
}

impl Capacity {
    pub fn new(memory: u64) -> Self {
        let full_at = ((memory / 32) as usize).max(LEAST_FULL_AT);
        let bodies = |bytes| {
            Arc::new(Bodies { bytes: Arc::new(Semaphore::new(bytes)), full_at, holders: Shares::new(0) })
        };
        let entrance = || Entrance {
            places: [(memory / MEMORY_PER_REQUEST).clamp(256, 65_536) as usize; 3].map(Shares::new),
            rooms: [ROOM_BYTES; 2].map(bodies),
        };
        Self { direct: entrance(), forwarded: entrance(), unsent: Shares::new((memory / 16) as usize) }
    }

    pub fn admit(&self, request: &Request, caller: &Caller) -> Result<Place> {
        let kind = Kind::of(request.method(), request.uri().path());
        let Entrance { places, rooms } =
            if request.headers().contains_key(FORWARDED_HEADER) { &self.forwarded } else { &self.direct };
        // Answers grow after their calls are admitted, so one caller's may pass the bound.
        let may_fetch =
            || self.unsent.admits(caller) || (self.unsent.is_newcomer(caller) && !self.unsent.is_overrun());
        let share = places[kind as usize].take(caller).filter(|_| kind != Kind::Fetch || may_fetch());
        let (what, bodies) = match kind {
            Kind::Publish => ("publishes", &rooms[0]),
            Kind::Fetch => ("calls for messages", &rooms[1]),
            Kind::Other => ("requests", &rooms[1]),
        };
        Ok(Place {
            _share: share.ok_or_else(|| ErrorKind::Busy.because(format!("too many {what} are under way")))?,
            room: Room { all: bodies.clone(), caller: caller.clone(), share: None },
            unsent: self.unsent.clone(),
        })
    }
}

impl Kind {
    /// By the last segment of an HTTP route, or the name of a gRPC call.
    fn of(method: &Method, path: &str) -> Self {
        match path.rsplit('/').next().unwrap_or_default() {
            "messages" if *method == Method::POST => Self::Publish,
            "Publish" | "PublishStream" | "Append" => Self::Publish,
            "messages" | "receive" | "delayed" | "dead-letters" | "failing" | "summary" | "tenants"
            | "why" => Self::Fetch,
            "Read" | "Fetch" | "FindTimestamp" | "Coordinate" | "Receive" | "Consume" | "Lease" => {
                Self::Fetch
            }
            "Inspect" | "ListDelayed" | "ListDeadLetters" | "ListFailing" | "ListTenants" => Self::Fetch,
            "Why" | "Explain" | "RankTenants" | "CountDeadLetters" => Self::Fetch,
            "Summarize" | "SummarizeDeadLetters" | "SummarizeFailing" => Self::Fetch,
            _ => Self::Other,
        }
    }
}

impl Place {
    /// The place stays taken until the response has ended, which a stream's does with the stream.
    pub fn hold_for(self, response: Response) -> Response {
        response.map(|body| Body::new(Answer { body, place: self }))
    }
}

impl Room {
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let Bodies { bytes: all, full_at, holders } = &*self.all;
        let held = self.share.as_ref().map_or(0, |(share, _)| share.num_permits());
        let Some(more) = bytes.checked_sub(held + SMALL_BYTES) else { return Ok(()) };
        let more = all.clone().try_acquire_many_owned(more.try_into().unwrap_or(u32::MAX));
        let others =
            ROOM_BYTES - all.available_permits() - more.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = more
            .ok()
            .filter(|_| self.share.is_some() || others < *full_at || holders.is_newcomer(&self.caller));
        let more = more.ok_or_else(|| ErrorKind::Busy.because("too many large requests are under way"))?;
        match &mut self.share {
            Some((share, _)) => share.merge(more),
            None => self.share = Some((more, holders.count(&self.caller, 1))),
        }
        Ok(())
    }

    pub fn empty(&mut self) {
        self.share = None;
    }
}

impl Clone for Room {
    fn clone(&self) -> Self {
        Self { all: self.all.clone(), caller: self.caller.clone(), share: None }
    }
}

struct Answer {
    body: Body,
    place: Place,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let count = |bytes: Bytes| match bytes.len() {
            ..SMALL_BYTES => bytes,
            length => Bytes::from_owner(Unsent {
                bytes,
                _share: self.place.unsent.count(&self.place.room.caller, length),
            }),
        };
        Poll::Ready(frame.map(|frame| frame.map(|frame| frame.map_data(count))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Bytes that count for as long as the connection holds them.
struct Unsent {
    bytes: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_delayed_messages_takes_no_place_of_an_ack() {
        for (method, path, kind) in [
            (Method::GET, "/v1/topics/t/delayed", Kind::Fetch),
            (Method::POST, "/millrace.v1.Topics/ListDelayed", Kind::Fetch),
            (Method::POST, "/v1/topics/t/delayed/cancel", Kind::Other),
            (Method::POST, "/v1/subscriptions/s/ack", Kind::Other),
        ] {
            assert_eq!(Kind::of(&method, path), kind, "{path}");
        }
    }
}
