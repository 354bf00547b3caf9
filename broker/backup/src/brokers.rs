//! Calling the brokers.

use std::time::Duration;

use millrace_api::{
    ErrorKind, Result,
    proto::broker::{DescribeRestoresRequest, DescribeRestoresResponse},
};
use millrace_client::{
    Client,
    backups::{self, Retry, Service},
};
use tonic::{Response, Status};

/// Added to the client's usual timeout, since these calls carry some MiB or wait for partitions.
const EXTRA_WAIT: Duration = Duration::from_secs(50);

/// One try of a call to the broker at `node`.
pub async fn at_node<T, F>(client: &Client, node: &str, call: impl FnOnce(Service) -> F) -> Result<T>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    backups::call(client, node, EXTRA_WAIT, call).await
}

/// A call to the catalog's leader, which is tried again through a failover.
pub async fn at_catalog<T, F>(client: &Client, call: impl Fn(Service) -> F) -> Result<T>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    client.reach().await?;
    let attempt = async || at_node(client, &backups::catalog_leader(client).await?, &call).await;
    Retry::patient().run(attempt).await
}

/// The restores under way and completed. The answer also names the leader of the erasure keys.
pub async fn describe_restores(client: &Client) -> Result<DescribeRestoresResponse> {
    at_catalog(client, |mut to| async move { to.describe_restores(DescribeRestoresRequest {}).await }).await
}

/// Whether beginning again, with new leaders or a new cut, may succeed.
pub fn is_retriable(error: &crate::Error) -> bool {
    matches!(error, crate::Error::Brokers(error) if error.kind.is_transient() || error.kind == ErrorKind::Gone)
}

/// Bounds how long a command is retried without progress. Progress resets the bound and the backoff.
pub struct Patience {
    /// The most progress that any try has made.
    best: u64,
    /// The first failure since the last progress.
    since: Option<tokio::time::Instant>,
    pause: Duration,
}

impl Patience {
    /// Outlasts the restart of a broker.
    const LONGEST: Duration = Duration::from_secs(60);
    const FIRST_PAUSE: Duration = Duration::from_millis(20);
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { best: 0, since: None, pause: Self::FIRST_PAUSE }
    }

    /// Pauses before the next try, or returns the error. `reached` grows with the work that is done.
    pub async fn after(&mut self, error: crate::Error, reached: u64) -> crate::Result<()> {
        if reached > self.best {
            *self = Self { best: reached, ..Self::new() };
        }
        if !is_retriable(&error)
            || self.since.get_or_insert_with(tokio::time::Instant::now).elapsed() > Self::LONGEST
        {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64())).await;
        self.pause = (self.pause * 2).min(Self::LONGEST_PAUSE);
        Ok(())
    }
}

/// Divides `items` into runs of about `bytes`, each with at least one.
pub fn batches<T>(mut items: &[T], bytes: u64, size: impl Fn(&T) -> u64) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut sum = 0;
        let fitting = items.iter().take_while(|item| {
            sum += size(item);
            sum <= bytes
        });
        items.split_off(..fitting.count().max(1))
    })
}
