//! Keeping a prune from deleting what a backup under way refers to.
//!
//! Each writes an object of its own, and only then looks for the other's. So of two that begin together, at least one
//! sees the other. A backup waits for a prune, and a prune leaves the packs to a later one. A lock is written again
//! and again, and lapses by the store's clock once its owner has died.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, Place, Result, place::Object};

const RENEW_EVERY: Duration = Duration::from_secs(10);
const LAPSES_AFTER: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Work {
    Backup,
    Prune,
}

pub(crate) struct Lock {
    place: Place,
    folder: String,
    path: String,
    /// Ends if a renewal has come so late that others may have taken the lock for lapsed.
    renewals: AbortOnDropHandle<()>,
}

impl Lock {
    pub async fn take(place: &Place, cluster: &str, work: Work) -> Result<Self> {
        let folder = format!("{cluster}/locks");
        let path = format!("{folder}/{}{:016x}", work.prefix(), fastrand::u64(..));
        let mut renewed = Instant::now();
        place.put(&path, Bytes::new()).await?;
        let (own_place, own_path) = (place.clone(), path.clone());
        let renewals = tokio::spawn(async move {
            loop {
                sleep(RENEW_EVERY).await;
                let (began, renewal) = (Instant::now(), own_place.put(&own_path, Bytes::new()));
                let deadline = renewed + LAPSES_AFTER - RENEW_EVERY;
                match tokio::time::timeout_at(deadline, renewal).await {
                    Ok(Ok(())) if began < deadline => renewed = began,
                    Ok(Err(_)) if began < deadline => {}
                    _ => return,
                }
            }
        });
        Ok(Self { place: place.clone(), folder, path, renewals: AbortOnDropHandle::new(renewals) })
    }

    /// Whether someone else is doing `work`. Deletes the locks that have lapsed.
    pub async fn is_under_way(&self, work: Work) -> Result<bool> {
        let locks = self.place.list(&self.folder).await?;
        let now = locks.iter().find(|lock| lock.path == self.path).ok_or_else(|| self.lapsed())?.written_at;
        let (lapsed, live): (Vec<&Object>, Vec<_>) =
            locks.iter().partition(|lock| now.since(lock.written_at) > LAPSES_AFTER);
        self.place.delete(Vec::from_iter(lapsed.into_iter().map(|lock| &lock.path))).await?;
        Ok(live.iter().any(|lock| lock.path != self.path && lock.name().starts_with(work.prefix())))
    }

    pub async fn wait_for_end_of(&self, work: Work) -> Result<()> {
        if self.is_under_way(work).await? {
            tracing::info!("waiting for a prune of {} to end", self.place.url());
            while self.is_under_way(work).await? {
                sleep(LOOK_EVERY).await;
            }
        }
        Ok(())
    }

    /// Fails unless the lock has held until now.
    pub fn check(&self) -> Result<()> {
        if self.renewals.is_finished() { Err(self.lapsed()) } else { Ok(()) }
    }

    /// A failure is ignored, since the lock then lapses.
    pub async fn release(self) {
        drop(self.renewals);
        let _ = tokio::time::timeout(RENEW_EVERY, self.place.delete([self.path])).await;
    }

    fn lapsed(&self) -> Error {
        let cause = "the lock has lapsed, because the store or this command has stalled: run it again".into();
        Error::Store { object: self.place.url_of(&self.path), cause }
    }
}

impl Work {
    fn prefix(self) -> &'static str {
        match self {
            Self::Backup => "backup-",
            Self::Prune => "prune-",
        }
    }
}
