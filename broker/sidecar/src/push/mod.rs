//! Push delivery: one worker for a group, which follows the group's configuration.

mod answer;
mod batch;
mod connections;
mod endpoint;
mod markup;
mod reason;
mod request;
mod socket;
mod trouble;

use std::time::Duration;

use endpoint::Endpoint;
use millrace_api::{ErrorKind, Result, proto::admin::GroupConfig};
use millrace_client::{Client, WorkOptions};
use tokio_util::sync::CancellationToken;
use trouble::Trouble;

use crate::Metrics;

const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Pushes to the group's handler until `stop`, and returns once the messages under way are settled.
/// It waits for whatever is missing: the brokers, the group, its subscription, or the app.
pub async fn push(client: Client, group: String, metrics: Metrics, stop: CancellationToken) {
    let (mut last_obstacle, mut trouble) = (None, Trouble::new(&client, &group));
    while let Some(config) = stop.run_until_cancelled(client.group(&group)).await {
        let outcome = match config {
            Ok(config) => push_until_changed(&client, &group, config, &metrics, &mut trouble, &stop).await,
            Err(error) => Err(error),
        };
        if let Err(obstacle) = &outcome {
            if last_obstacle.as_ref() != Some(obstacle) {
                tracing::warn!(group, "not taking messages yet: {obstacle}");
            }
            trouble.note(Some(obstacle.to_string())).await;
            stop.run_until_cancelled(tokio::time::sleep(LOOK_AGAIN_AFTER)).await;
        }
        last_obstacle = outcome.err();
    }
}

async fn push_until_changed(
    client: &Client,
    group: &str,
    config: GroupConfig,
    metrics: &Metrics,
    trouble: &mut Trouble<'_>,
    stop: &CancellationToken,
) -> Result<()> {
    let Some(handler) = config.handler.clone() else {
        // Its workers pull, for as long as it has no handler.
        stop.run_until_cancelled(tokio::time::sleep(LOOK_AGAIN_AFTER)).await;
        return Ok(());
    };
    let changed = stop.child_token();
    let options =
        WorkOptions::default().concurrency(handler.concurrency as usize).group(group).until(changed.clone());
    let batches = handler.batch.map(batch::options);
    let deaf = format!(
        "nothing listens on port {} of its pod: correct handler.port, or see the app's log",
        handler.port
    );
    let endpoint = Endpoint::new(group, &config.subscription, handler, metrics.clone(), stop.clone())?;
    let address = endpoint.address.clone();
    let watch = async {
        loop {
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            let is_deaf = address.lock().is_none();
            trouble.note(is_deaf.then(|| deaf.clone())).await;
            match client.group(group).await {
                Ok(current) if GroupConfig { scaled: config.scaled, ..current.clone() } != config => {
                    changed.cancel()
                }
                Err(error) if error.kind == ErrorKind::NotFound => changed.cancel(),
                _ => {}
            }
        }
    };
    let subscription = client.subscription(&config.subscription);
    let work = async {
        match batches {
            Some(batches) => subscription.work_in_batches(options, batches, endpoint).await,
            None => subscription.work(options, endpoint).await,
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = watch => never,
    }
}
