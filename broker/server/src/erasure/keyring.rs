//! This node's cache of erasure keys.
//!
//! Cached keys are used only while the key store's leader has said, within the last second, that no
//! key has been dropped since they were fetched. A forget waits that second out, so once it has
//! returned no node reads or writes with the old key.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{Digest, ErrorKind, Result, TopicId, limits};
use millrace_core::partition::DataKey;
use millrace_format::GroupId;
use millrace_transport::FromResponse;
use parking_lot::Mutex;

use crate::protocol::{Dropped, Fetch, Fetched, Peers, Request, Subjects, Wire};

/// Less than a forget waits, since the nodes' clocks do not run equally fast.
const TRUSTED_FOR: Duration = limits::KEYS_LINGER.saturating_sub(Duration::from_millis(100));
/// The estimated memory of one cached key, including the hash table's free slots.
const BYTES_PER_KEY: u64 = 160;

/// Which key a message needs.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    Nothing,
    /// The subject's current key, which is issued if the subject has none. From format 2 on it names its tenant.
    Current(Digest, Option<&'a str>),
    /// The subject's key with this id, unless it has been forgotten.
    Certain(Digest, u32),
}

pub struct Keyring {
    peers: Arc<Peers>,
    most: usize,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    keys: HashMap<(TopicId, Digest), DataKey>,
    /// The key store's count of erasures, and when that count was last asked for.
    erasures: Option<(u64, Instant)>,
}

impl Keyring {
    pub fn new(peers: Arc<Peers>, bytes: u64) -> Self {
        Self { peers, most: (bytes / BYTES_PER_KEY) as usize, cache: Mutex::default() }
    }

    /// Empties the cache after `idle_for` without a fetch, so that a forgotten key does not stay in
    /// an idle node's memory.
    pub fn drop_if_idle(&self, idle_for: Duration) {
        let mut cache = self.cache.lock();
        if cache.erasures.is_some_and(|(_, asked)| asked.elapsed() > idle_for) {
            *cache = Cache::default();
        }
    }

    /// Returns the key, if any, for each of `needs`. A cache miss is always fetched, since only the
    /// key store can say that a key is gone.
    pub async fn keys(&self, topic: TopicId, needs: &[Need<'_>]) -> Result<Vec<Option<DataKey>>> {
        let (mut keys, erasures) = {
            let cache = self.cache.lock();
            let known = |need: &Need<'_>| {
                cache.keys.get(&(topic, need.subject()?)).copied().filter(|key| need.takes(key))
            };
            (needs.iter().map(known).collect::<Vec<_>>(), cache.erasures)
        };
        let mut in_doubt =
            erasures.filter(|(_, asked)| asked.elapsed() >= TRUSTED_FOR && keys.iter().any(Option::is_some));
        loop {
            let missing = needs.iter().zip(&keys).filter(|(_, key)| key.is_none());
            let missing =
                BTreeMap::from_iter(missing.filter_map(|(need, _)| Some((need.subject()?, need.tenant()))));
            if missing.is_empty() && in_doubt.is_none() {
                return Ok(keys);
            }
            let subjects = Vec::from_iter(missing.keys().copied());
            let tenants = missing.into_values().map(|tenant| tenant.map(Digest::of_text));
            let tenants = tenants.collect::<Option<_>>().unwrap_or_default();
            let (issue, asked) = (needs.iter().any(|need| matches!(need, Need::Current(..))), Instant::now());
            let request = Request::FetchKeys(Fetch { topic, subjects: subjects.clone(), issue, tenants });
            let fetched: Fetched = self.ask(request).await?;
            self.learn(topic, &subjects, &fetched, asked);
            if in_doubt.take().is_some_and(|(known, _)| known != fetched.erasures) {
                keys.fill(None);
                continue;
            }
            for (need, key) in needs.iter().zip(&mut keys).filter(|(_, key)| key.is_none()) {
                let index = need.subject().and_then(|subject| subjects.binary_search(&subject).ok());
                *key = index.and_then(|index| *fetched.keys.get(index)?).filter(|key| need.takes(key));
            }
            return Ok(keys);
        }
    }

    /// Drops the subject's key, and waits until no node's cache can still use it. Returns whether
    /// the subject had a key.
    pub async fn forget(&self, topic: TopicId, subject: Digest) -> Result<bool> {
        let had_key = self.ask(Request::ForgetKey(topic, subject)).await?;
        tokio::time::sleep(limits::KEYS_LINGER).await;
        Ok(had_key)
    }

    /// Drops the keys of many subjects. The caller must wait [`limits::KEYS_LINGER`] before it calls them forgotten.
    pub async fn forget_many(&self, topic: TopicId, subjects: Subjects) -> Result<Dropped> {
        self.ask(Request::ForgetKeys((topic, subjects))).await
    }

    /// Calls the key store's leader. Every failure becomes `Unavailable`, since the request cannot
    /// have stored a message.
    async fn ask<T: FromResponse<Wire>>(&self, request: Request) -> Result<T> {
        let answer = self.peers.ask_leader(GroupId::KEY_STORE, request).await;
        answer.map_err(|error| ErrorKind::Unavailable.because(format!("the keys of erasure: {error}")))
    }

    fn learn(&self, topic: TopicId, subjects: &[Digest], fetched: &Fetched, asked: Instant) {
        let mut cache = self.cache.lock();
        if cache.erasures.is_none_or(|(known, _)| known != fetched.erasures) || cache.keys.len() > self.most {
            *cache = Cache::default();
        }
        cache.erasures =
            Some((fetched.erasures, cache.erasures.map_or(asked, |(_, earlier)| earlier.max(asked))));
        cache.keys.extend(
            subjects
                .iter()
                .zip(&fetched.keys)
                .filter_map(|(subject, key)| Some(((topic, *subject), (*key)?))),
        );
    }
}

impl<'a> Need<'a> {
    fn subject(self) -> Option<Digest> {
        match self {
            Self::Nothing => None,
            Self::Current(subject, _) | Self::Certain(subject, _) => Some(subject),
        }
    }

    fn tenant(self) -> Option<&'a str> {
        if let Self::Current(_, tenant) = self { tenant } else { None }
    }

    fn takes(self, key: &DataKey) -> bool {
        !matches!(self, Self::Certain(_, id) if id != key.id)
    }
}
