//! The Lease, whose holder is the one replica that acts.

use std::time::Duration;

use anyhow::Context as _;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{context::Context, names};

const LEASE_SECONDS: u64 = 15;
const RENEW_SECONDS_EARLY: u64 = 10;
/// How long after a renewal this replica goes on acting. Less than the others wait.
const SURE_FOR: Duration = Duration::from_secs(LEASE_SECONDS - 1);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub async fn manager(context: &Context) -> anyhow::Result<LeaseManager> {
    let builder = LeaseManagerBuilder::new(context.kube.clone(), names::OPERATOR)
        .with_namespace(&context.settings.namespace);
    Ok(builder
        .with_identity(&context.settings.pod)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS_EARLY)
        .build()
        .await?)
}

pub async fn acquire(lease: &LeaseManager, context: &Context) {
    loop {
        vacant(context.api(&context.settings.namespace), &context.settings.pod).await;
        match lease.changed().await {
            Ok(true) => return,
            Ok(false) => {}
            Err(error) => tracing::warn!(%error, "cannot take the Lease"),
        }
        sleep(ASK_AGAIN_AFTER).await;
    }
}

/// Renews the Lease, and fails as soon as this replica is no longer sure to hold it.
pub async fn hold(lease: &LeaseManager, context: &Context) -> anyhow::Result<()> {
    let error = tokio::select! {
        lost = lease.changed() => lost.map_or_else(Into::into, |_| anyhow::anyhow!("another operator has it")),
        () = unrenewed(context.api(&context.settings.namespace), &context.settings.pod) => anyhow::anyhow!("it was not renewed in time"),
    };
    Err(error).context("the Lease is lost")
}

/// Resolves once no replica but `own` holds the Lease. The manager would not look at a held Lease again before it
/// expires, so nobody would lead for up to `LEASE_SECONDS` after a leader has released it.
async fn vacant(leases: Api<Lease>, own: &str) {
    loop {
        match leases.get_opt(names::OPERATOR).await {
            Ok(Some(Lease { spec: Some(spec), .. })) if is_held_by_another(&spec, own) => {}
            Ok(_) => return,
            Err(error) => tracing::warn!(%error, "cannot read the Lease"),
        }
        sleep(LOOK_EVERY).await;
    }
}

fn is_held_by_another(spec: &LeaseSpec, own: &str) -> bool {
    let lasts = i64::from(spec.lease_duration_seconds.unwrap_or(0));
    let now = jiff::Timestamp::now();
    spec.holder_identity.as_deref().is_some_and(|holder| holder != own)
        && spec.renew_time.as_ref().is_some_and(|renewed| now.duration_since(renewed.0).as_secs() < lasts)
}

/// Resolves once no renewal has been seen for `SURE_FOR`. The manager's own call may hang for longer than the Lease lasts.
async fn unrenewed(leases: Api<Lease>, holder: &str) {
    // A renewal that a look finds was made after the look before it began.
    let (mut last_look, mut last_renewal) = (Instant::now(), None);
    let mut sure_until = last_look + SURE_FOR;
    loop {
        let began = Instant::now();
        let Ok(found) = timeout_at(sure_until, leases.get(names::OPERATOR)).await else { return };
        if let Some(spec) = found.ok().and_then(|lease| lease.spec) {
            if spec.holder_identity.as_deref() == Some(holder) && spec.renew_time != last_renewal {
                (sure_until, last_renewal) = (last_look + SURE_FOR, spec.renew_time);
            }
            last_look = began;
        }
        if timeout_at(sure_until, sleep(LOOK_EVERY)).await.is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::{
        body::Body,
        http::{Request, Response},
    };
    use serde_json::{Value, json};

    use super::*;

    /// The Lease is renewed every five seconds until second 60. From then on the API server `hangs`, or only reads work.
    async fn seconds_until_stop(hangs: bool) -> u64 {
        let start = Instant::now();
        let server = tower::service_fn(move |_: Request<kube::client::Body>| async move {
            let second = start.elapsed().as_secs();
            if hangs && second > 60 {
                std::future::pending::<()>().await;
            }
            let renewed = jiff::Timestamp::from_second(second.min(60) as i64 / 5 * 5).unwrap();
            let spec = json!({"holderIdentity": "me", "renewTime": format!("{renewed:.6}")});
            Ok::<_, Infallible>(Response::new(Body::from(json!({"metadata": {}, "spec": spec}).to_string())))
        });
        unrenewed(Api::namespaced(kube::Client::new(server, "default"), "default"), "me").await;
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_cannot_renew_stops_before_the_lease_ends() {
        for hangs in [true, false] {
            assert!((70..60 + LEASE_SECONDS).contains(&seconds_until_stop(hangs).await));
        }
    }

    fn held(holder: &str, renewed: jiff::Timestamp) -> Value {
        json!({"holderIdentity": holder, "renewTime": format!("{renewed:.6}"), "leaseDurationSeconds": 3600})
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_sees_within_a_second_that_the_lease_is_released_expired_or_its_own() {
        let now = jiff::Timestamp::now();
        for later in [json!({}), held("other", jiff::Timestamp::UNIX_EPOCH), held("me", now)] {
            let start = Instant::now();
            let server = tower::service_fn(move |_: Request<kube::client::Body>| {
                let spec = if start.elapsed().as_secs() < 3 { held("other", now) } else { later.clone() };
                let lease = json!({"metadata": {}, "spec": spec});
                std::future::ready(Ok::<_, Infallible>(Response::new(Body::from(lease.to_string()))))
            });
            vacant(Api::namespaced(kube::Client::new(server, "default"), "default"), "me").await;
            assert_eq!(start.elapsed().as_secs(), 3);
        }
    }
}
