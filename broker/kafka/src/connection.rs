//! One client's connection. Answers leave in the order of their requests, and calls run in that order. Only
//! `Produce` begins as soon as it is read, so that a producer's batches for different partitions are stored together.

use std::{io, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{
    FutureExt,
    future::{BoxFuture, ready},
};
use kafka_protocol::messages::ApiKey;
use millrace_api::{Error, ErrorKind, Result, limits};
use millrace_sidecar::{Arrival, Origin, Seat};
use millrace_trust::Stream;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf},
    sync::{Mutex, mpsc},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    FINISH_WITHIN, admin, fetch, groups, metadata, offsets, positions,
    produce::{self, Producers},
    room::{Room, Taken},
    sasl::Gate,
    session::{Session, Shared},
    share,
    wire::Frame,
};

/// How many requests are read ahead of their answers, and how many bytes.
const AHEAD: usize = 64;
const AHEAD_BYTES: usize = 8 << 20;
/// A request of up to this size never waits for room, so large ones hold up no heartbeat.
const SMALL_BYTES: usize = 4096;
/// The limit on a request before the client has said who it is.
const ANONYMOUS_BYTES: usize = 32 << 10;
/// An estimate of the memory that one element of a list takes once it is decoded, with its part of the answer.
const ELEMENT_BYTES: usize = 256;
/// A connection without a request for this long is closed. Clients close their own sooner.
const IDLE_FOR: Duration = Duration::from_secs(620);
/// Once a request has begun, each `PART_BYTES` of it must arrive within this time.
const PART_WITHIN: Duration = Duration::from_secs(10);
const PART_BYTES: usize = 256 << 10;

/// Gives the frame to send, which is empty if none is expected. An error closes the connection.
type Pending = BoxFuture<'static, Result<Bytes>>;

pub async fn serve(shared: Arc<Shared>, arrival: Arrival, closed: CancellationToken) -> io::Result<()> {
    let (seat, [local, peer]) = (arrival.seat.clone(), arrival.addresses()?);
    let (stream, origin) = arrival.greet().await?;
    let session = Arc::new(Session::new(shared, local, peer, closed));
    if origin == Origin::Exposed
        || (session.shared.settings.guard.is_some() && matches!(stream, Stream::Left(_)))
    {
        session.logged(
            ErrorKind::Unauthenticated.because("this port needs TLS: set security.protocol to SASL_SSL"),
        );
        return Ok(());
    }
    let ((input, output), (queue, pending)) = (tokio::io::split(stream), mpsc::channel(AHEAD));
    let reading = async {
        let ended = session.closed.run_until_cancelled(read(&session, &seat, input, &queue)).await;
        drop(queue);
        session.closed.cancel();
        if let Some(Err(error)) = ended {
            session.logged(error);
        }
        tokio::time::sleep(FINISH_WITHIN).await;
    };
    tokio::select! {
        () = reading => Ok(()),
        written = write(&session, output, pending) => written,
    }
}

/// Ends without an error when the client does.
async fn read(
    session: &Arc<Session>,
    seat: &Seat,
    input: ReadHalf<Stream>,
    queue: &mpsc::Sender<Pending>,
) -> Result<()> {
    session.shared.settings.readiness.ready().await;
    let (mut input, mut gate) = (BufReader::new(input), Gate::new(session, seat)?);
    let (own_room, mut producers, share) =
        (Room::new(AHEAD_BYTES), Producers::default(), Arc::<Mutex<share::State>>::default());
    while let Ok(place) = queue.reserve().await
        && let Ok(size) = input.read_u32().await.map(|size| size as usize)
    {
        let limit = if gate.is_open() { limits::REQUEST_BYTES } else { ANONYMOUS_BYTES };
        if size > limit {
            let cause = format!(
                "a request has {size} bytes, over the limit of {limit}: or it is not Kafka's protocol"
            );
            return Err(ErrorKind::TooLarge.because(cause));
        }
        // Memory is reserved only once the request begins to arrive, so that a length alone holds none.
        let Some(start) = read_more(&mut input, BytesMut::new(), size.min(SMALL_BYTES)).await else { break };
        let (is_produce, shared) =
            (start.starts_with(&(ApiKey::Produce as i16).to_be_bytes()), &session.shared);
        let mut room: [Taken; 3] = Default::default();
        if size > SMALL_BYTES && gate.is_open() {
            room[0] = own_room.take(size).await;
            room[1] = if is_produce { &shared.produced } else { &shared.requests }.take(size).await;
        }
        let Some(bytes) = read_more(&mut input, start, size).await.map(BytesMut::freeze) else { break };
        if gate.expects_bare_token() {
            place.send(ready(gate.take_bare_token(&bytes)).boxed());
            continue;
        }
        let frame = Frame::parse(bytes)?;
        if frame.elements * ELEMENT_BYTES > ANONYMOUS_BYTES {
            room[2] = shared.elements.take(frame.elements * ELEMENT_BYTES).await;
        }
        let pending = match frame.key {
            ApiKey::ApiVersions => ready(metadata::api_versions(&frame)).boxed(),
            ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => ready(gate.handle(&frame)).boxed(),
            _ if !gate.is_open() => {
                return Err(ErrorKind::Unauthenticated
                    .because("this port needs SASL, with a token that has not expired"));
            }
            ApiKey::Produce => producers.begin(session, frame).await?.boxed(),
            _ => answer(session.clone(), share.clone(), frame).boxed(),
        };
        place.send(pending.inspect(move |_| drop(room)).boxed());
        gate.check_not_refused()?;
    }
    Ok(())
}

/// Fills `bytes` up to `size`. `None` if the client has gone, or is too slow.
async fn read_more(
    input: &mut (impl AsyncRead + Unpin),
    mut bytes: BytesMut,
    size: usize,
) -> Option<BytesMut> {
    bytes.reserve(size - bytes.len());
    while bytes.len() < size {
        let mut part = input.take((size - bytes.len()).min(PART_BYTES) as u64);
        let read = async {
            while part.limit() > 0 {
                part.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
            }
            Some(())
        };
        timeout(PART_WITHIN, read).await.ok()??;
    }
    Some(bytes)
}

async fn write(
    session: &Session,
    mut output: WriteHalf<Stream>,
    mut queue: mpsc::Receiver<Pending>,
) -> io::Result<()> {
    while let Some(pending) = timeout(IDLE_FOR, queue.recv()).await? {
        let Ok(answer) = pending.await.map_err(|error| session.logged(error)) else { break };
        let _room = session.answer_room.lock().take();
        output.write_all(&answer).await?;
        output.flush().await?;
    }
    output.shutdown().await
}

async fn answer(session: Arc<Session>, share: Arc<Mutex<share::State>>, frame: Frame) -> Result<Bytes> {
    let (session, version) = (&*session, frame.version);
    // Boxed, or each request that waits in the queue would be as large as the largest call.
    macro_rules! run {
        ($call:expr) => {
            frame.answer(&$call.boxed().await)
        };
    }
    match frame.key {
        ApiKey::Metadata => frame.answer(&metadata::describe(session, frame.body()?, version).boxed().await?),
        ApiKey::DescribeCluster => {
            frame.answer(&metadata::describe_cluster(session, frame.body()?).boxed().await?)
        }
        ApiKey::FindCoordinator => frame.answer(&metadata::find_coordinator(session, frame.body()?, version)),
        ApiKey::InitProducerId => frame.answer(&produce::init(session, &frame.body()?)),
        ApiKey::Fetch => run!(fetch::fetch(session, frame.body()?)),
        ApiKey::ListOffsets => run!(positions::list(session, frame.body()?)),
        ApiKey::OffsetCommit => run!(offsets::commit(session, frame.body()?)),
        ApiKey::OffsetFetch => run!(offsets::fetch(session, frame.body()?, version)),
        ApiKey::JoinGroup => run!(groups::join(session, frame.body()?, &frame)),
        ApiKey::SyncGroup => run!(groups::sync(session, frame.body()?)),
        ApiKey::Heartbeat => run!(groups::heartbeat(session, frame.body()?)),
        ApiKey::LeaveGroup => run!(groups::leave(session, frame.body()?, version)),
        ApiKey::DescribeGroups => run!(groups::describe(session, frame.body()?)),
        ApiKey::ListGroups => run!(groups::list(session, frame.body()?)),
        ApiKey::DeleteGroups => run!(groups::delete(session, frame.body()?)),
        ApiKey::CreateTopics => run!(admin::create_topics(session, frame.body()?)),
        ApiKey::DeleteTopics => run!(admin::delete_topics(session, frame.body()?)),
        ApiKey::CreatePartitions => run!(admin::create_partitions(session, frame.body()?)),
        ApiKey::DescribeConfigs => run!(admin::describe_configs(session, frame.body()?)),
        ApiKey::ShareGroupHeartbeat => {
            run!(share::heartbeat(session, &mut *share.lock().await, frame.body()?))
        }
        ApiKey::ShareFetch => run!(share::fetch(session, &mut *share.lock().await, frame.body()?)),
        ApiKey::ShareAcknowledge => {
            let (answer, lock_ms) =
                share::acknowledge(session, &mut *share.lock().await, frame.body()?).boxed().await;
            frame.answer_acknowledge(answer, lock_ms)
        }
        other => Err(Error::invalid(format!("{other:?} is not served"))),
    }
}
