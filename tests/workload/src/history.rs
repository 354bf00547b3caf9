//! What publishers and workers saw of one topic. Times count from the start of the recording.

use std::{collections::BTreeMap, fmt, time::Duration};

use millrace_client::{ErrorKind, Message, Result};

/// A message's key, and its place among that key's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub key: u32,
    pub serial: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Confirmed,
    Refused,
    Unknown,
}

/// A partition and an offset.
pub type Place = (u32, u64);

#[derive(Clone, Debug)]
pub struct Delivery {
    /// `None`: it is not what any publisher makes.
    pub id: Option<Id>,
    pub place: Place,
    pub handout: u32,
    /// Messages that came in one answer have the same.
    pub call: u64,
    pub asked: Duration,
    pub received: Duration,
    /// When the worker began to send its verdict, and whether that was an ack.
    pub settled: Option<(Duration, bool)>,
    /// When it heard that its ack had counted.
    pub acked: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Consumption {
    pub ordered: bool,
    pub in_flight_per_tenant: Option<u32>,
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub published: BTreeMap<Id, Fate>,
    pub subscriptions: BTreeMap<String, Consumption>,
    /// What a Stream holds at the end, in the order in which it is read.
    pub log: Option<Vec<(Option<Id>, Place)>>,
}

impl Fate {
    pub fn of<T>(result: &Result<T>) -> Self {
        match result {
            Ok(_) => Self::Confirmed,
            Err(error) if error.kind == ErrorKind::UnknownOutcome => Self::Unknown,
            Err(_) => Self::Refused,
        }
    }
}

impl History {
    pub fn confirmed(&self) -> impl Iterator<Item = Id> {
        self.published.iter().filter(|(_, fate)| **fate == Fate::Confirmed).map(|(id, _)| *id)
    }
}

impl Id {
    /// Mostly small, now and then large enough for a blob file, and seldom nearly 1 MiB.
    pub fn data(self) -> String {
        let word = format!("{self} ");
        word.repeat(match (self.key * 37 + self.serial) % 600 {
            0 => 1_000_000 / word.len(),
            number if number % 50 == 0 => 4000,
            _ => 4,
        })
    }

    pub fn of(message: &Message) -> Option<Self> {
        let (key, serial) = message.id().split_once('-')?;
        Some(Self { key: key.parse().ok()?, serial: serial.parse().ok()? })
            .filter(|id| id.data() == *message.data())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.key, self.serial)
    }
}
