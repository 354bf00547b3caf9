//! The peers, each driven through its usual Rust client by the same code.
//!
//! A peer's drain is timed until its last message has arrived, since not all of them confirm acks.
//! Millrace's is timed until the last ack is confirmed.

mod arrivals;
mod nats;
mod rabbitmq;
mod valkey;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    channel::mpsc,
    future::try_join_all,
    stream::{self, BoxStream},
};
use tokio::task::JoinSet;

use self::arrivals::{Arrivals, Timetable};
pub use self::{nats::Nats, rabbitmq::RabbitMq, valkey::Valkey};
use super::{Broker, Counts, Extent, IN_FLIGHT, Latency, Noise, SMALL, Server, Throughput, WORKERS};

/// Of the stream or queue, and of its group of workers.
const NAME: &str = "bench";
/// Lets the worker ask for its first message before that is due.
const HEAD_START: Duration = Duration::from_millis(200);

type Payloads = BoxStream<'static, Bytes>;

/// A publisher or a worker is a connection of its own, which is made before the clock starts.
trait Peer: 'static {
    type Publisher: Send;
    type Worker: Send;

    /// How many publishers share the messages in flight.
    const PUBLISHERS: usize;

    fn server(&self) -> &Server;

    async fn publisher(&self) -> anyhow::Result<Self::Publisher>;

    async fn worker(&self) -> anyhow::Result<Self::Worker>;

    async fn counts(&self) -> anyhow::Result<Counts>;

    /// Gives the number of messages that were confirmed.
    fn send(
        publisher: Self::Publisher,
        payloads: Payloads,
        in_flight: usize,
    ) -> impl Future<Output = anyhow::Result<u64>> + Send;

    /// Like [`Self::send`], in the peer's fastest way to publish many messages.
    fn send_in_bulk(
        publisher: Self::Publisher,
        payloads: Payloads,
        in_flight: usize,
    ) -> impl Future<Output = anyhow::Result<u64>> + Send {
        Self::send(publisher, payloads, in_flight)
    }

    /// Notes and acknowledges each message that comes, until all have arrived at some worker.
    fn work(worker: Self::Worker, arrivals: Arc<Arrivals>)
    -> impl Future<Output = anyhow::Result<()>> + Send;
}

#[async_trait(?Send)]
impl<P: Peer> Broker for P {
    fn server(&self) -> &Server {
        Peer::server(self)
    }

    async fn publish(&self, size: usize, extent: Extent) -> anyhow::Result<Throughput> {
        let noise = Noise::generate();
        let publishers = try_join_all((0..P::PUBLISHERS).map(|_| self.publisher())).await?;
        let (start, mut tasks, mut messages) = (Instant::now(), JoinSet::new(), 0);
        for (index, publisher) in publishers.into_iter().enumerate() {
            let payloads = stream::iter(noise.payloads(size, extent.share(index, P::PUBLISHERS)));
            tasks.spawn(P::send_in_bulk(publisher, payloads.boxed(), IN_FLIGHT / P::PUBLISHERS));
        }
        while let Some(confirmed) = tasks.join_next().await {
            messages += confirmed??;
        }
        Ok(Throughput { messages, seconds: start.elapsed().as_secs_f64() })
    }

    async fn drain(&self, count: u64) -> anyhow::Result<Throughput> {
        let workers = try_join_all((0..WORKERS).map(|_| self.worker())).await?;
        let (start, arrivals) = (Instant::now(), Arc::new(Arrivals::counted(count)));
        work::<P>(workers, &arrivals).await?;
        Ok(Throughput { messages: count, seconds: (arrivals.last()? - start).as_secs_f64() })
    }

    async fn latency(&self, count: u64) -> anyhow::Result<Latency> {
        let (noise, publisher, worker) = (Noise::generate(), self.publisher().await?, self.worker().await?);
        let timetable = Timetable::starting(Instant::now() + HEAD_START);
        let arrivals = Arc::new(Arrivals::timed(count, timetable));
        let payloads = paced(noise.payloads(SMALL, Extent::Count(count)), timetable);
        tokio::try_join!(P::send(publisher, payloads, IN_FLIGHT), work::<P>(vec![worker], &arrivals))?;
        arrivals.latency()
    }

    async fn counts(&self) -> anyhow::Result<Counts> {
        Peer::counts(self).await
    }
}

async fn work<P: Peer>(workers: Vec<P::Worker>, arrivals: &Arc<Arrivals>) -> anyhow::Result<()> {
    let mut tasks: JoinSet<_> = workers.into_iter().map(|worker| P::work(worker, arrivals.clone())).collect();
    loop {
        tokio::select! {
            ended = tasks.join_next() => match ended {
                Some(ended) => ended??,
                None => return arrivals.check(),
            },
            stall = arrivals.stall() => return Err(stall),
        }
    }
}

/// Releases each payload when it is due, from a thread, since the runtime's timers round up to a millisecond.
fn paced(payloads: impl Iterator<Item = Bytes> + Send + 'static, timetable: Timetable) -> Payloads {
    // Unbounded, so that a slow peer cannot hold the timetable up. The run's count bounds it.
    let (sender, receiver) = mpsc::unbounded();
    thread::spawn(move || {
        (0..).zip(payloads).try_for_each(|(serial, payload)| {
            let payload = Timetable::stamp(serial, &payload);
            thread::sleep(timetable.due(serial).saturating_duration_since(Instant::now()));
            sender.unbounded_send(payload)
        })
    });
    receiver.boxed()
}
