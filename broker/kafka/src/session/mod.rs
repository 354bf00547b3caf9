//! What the calls of one connection share.

mod in_use;
pub mod topics;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use millrace_api::{Error, ErrorKind, Result, proto::kafka::GroupName};
use millrace_client::{
    Client,
    kafka::{self, Answer, Connection, Retry},
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::{in_use::InUse, topics::Directory};
use crate::{
    Kafka,
    room::{Room, Taken},
};

/// For how long a call to the brokers is tried again, before the Kafka client is told to try again itself.
pub const PATIENCE: Duration = Duration::from_secs(5);

const LEAST_ROOM: usize = 16 << 20;

/// What all connections of a listener share.
pub struct Shared {
    pub settings: Kafka,
    /// For `Produce` requests, as they came.
    pub produced: Room,
    /// For all other requests, so that producers who must wait hold up no consumer.
    pub requests: Room,
    /// For what the elements of requests take once they are decoded.
    pub elements: Room,
    /// For batches that are unpacked and not yet stored.
    pub batches: Room,
    /// Held while a batch is unpacked, since its size is known only afterwards.
    pub unpacking: tokio::sync::Semaphore,
    /// For the records in answers.
    pub answers: Room,
}

pub struct Session {
    pub shared: Arc<Shared>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Cancelled once no further request will come. Calls then wait no longer.
    pub closed: CancellationToken,
    pub topics: Mutex<Directory>,
    pub in_use: Mutex<InUse>,
    /// Held until the answer that is being made has been sent.
    pub answer_room: Mutex<Taken>,
    client: Mutex<Client>,
    last_logged: Mutex<String>,
}

impl Shared {
    pub fn new(settings: Kafka, memory: u64) -> Self {
        let room = || Room::new((memory as usize / 32).max(LEAST_ROOM));
        Self {
            settings,
            produced: room(),
            requests: Room::new(LEAST_ROOM / 2),
            elements: Room::new(LEAST_ROOM),
            batches: room(),
            unpacking: tokio::sync::Semaphore::new(1 + (memory >> 30) as usize),
            answers: room(),
        }
    }
}

impl Session {
    pub fn new(shared: Arc<Shared>, local: SocketAddr, peer: SocketAddr, closed: CancellationToken) -> Self {
        let client = Mutex::new(shared.settings.client.clone());
        let (topics, in_use, answer_room, last_logged) = Default::default();
        Self { shared, local, peer, closed, topics, in_use, answer_room, client, last_logged }
    }

    pub fn client(&self) -> Client {
        self.client.lock().clone()
    }

    /// From now on, calls are made with `client`.
    pub fn act_as(&self, client: Client) {
        *self.client.lock() = client;
        *self.topics.lock() = Directory::default();
    }

    /// Empty: the caller's own.
    pub fn namespace(&self) -> String {
        kafka::namespace(&self.client()).to_owned()
    }

    pub fn group(&self, id: &str) -> GroupName {
        GroupName { namespace: self.namespace(), id: id.to_owned() }
    }

    /// A call that any broker answers.
    pub async fn ask_any<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let client = self.client();
        let answer = Retry::brief().run(|| kafka::cluster(&client).lookup(&call, |_| None)).await;
        answer.map_err(|error| self.logged(kafka::unknown_call(error)))
    }

    /// A call that the catalog's leader answers.
    pub async fn ask_catalog<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let client = self.client();
        let answer = Retry::within(PATIENCE).run(|| kafka::cluster(&client).call_catalog(&call)).await;
        answer.map_err(|error| self.logged(kafka::unknown_call(error)))
    }

    /// Logs a refusal and passes it on, since most of Kafka's answers carry only a code. A repeated one is logged once.
    pub fn logged(&self, error: Error) -> Error {
        let mut last = self.last_logged.lock();
        if !error.kind.is_transient() && error.kind != ErrorKind::NotFound && *last != error.message {
            tracing::warn!(client = %self.peer, cause = ?error.message, "a Kafka client is refused");
            last.clone_from(&error.message);
        }
        error
    }
}
