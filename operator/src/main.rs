//! The Millrace operator.
//!
//! ```text
//!  Topic, Subscription ─▶ controllers ─▶ the brokers' catalog
//!  Schema              ─▶ controllers ─▶ the catalog
//!  ConsumerGroup       ─▶ controllers ─▶ the catalog, and a Deployment ─┐
//!  BrokerPool          ─▶ controllers ─▶ a StatefulSet, Services ───────┼─ built by `desired`
//!  BackupPlan          ─▶ controllers ─▶ Jobs ──────────────────────────┤
//!  a labelled pod      ─▶ webhook     ─▶ its sidecar ───────────────────┘
//!  the brokers' demand ─▶ autoscaler  ─▶ the workloads' replicas
//! ```
//!
//! It is a plain client of the brokers and keeps no state of its own, so messages flow without it. Every
//! replica serves the webhook; only the one that holds the Lease does the rest.

mod authority;
mod autoscaler;
mod backups;
mod certificates;
mod context;
mod controllers;
mod desired;
mod diagnosis;
mod lease;
mod metrics;
mod monitor;
mod names;
mod outlook;
mod pacing;
mod pods;
mod roles;
mod rollout;
mod secret;
mod settings;
mod state;
mod token_keys;
mod vitals;
mod webhook;

use std::{
    io::{self, IsTerminal},
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use axum::{Router, routing::get};
use clap::Parser;
use context::Context;
use kube_lease_manager::LeaseManager;
use settings::Settings;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tracing_subscriber::EnvFilter;

/// The timeout of a read from the API server. It exceeds `WATCH_SECONDS`, for which a sound watch may be silent.
const API_ANSWERS_WITHIN: Duration = Duration::from_secs(30);
const SHUTDOWN_WITHIN: Duration = Duration::from_secs(5);
/// How long the webhook is still served after SIGTERM, until the Service has dropped this pod.
const LINGER: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    let filter = EnvFilter::try_from_env("MILLRACE_LOG").unwrap_or_else(|_| "warn,millrace=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    match &*settings.log_format {
        "json" => logs.json().flatten_event(true).init(),
        _ => logs.with_ansi(io::stdout().is_terminal()).init(),
    }
    let mut terminate = signal(SignalKind::terminate())?;

    let mut config = kube::Config::infer().await.context("cannot find the Kubernetes API")?;
    config.read_timeout = Some(API_ANSWERS_WITHIN);
    let context = Arc::new(Context::new(config.try_into()?, settings)?);
    controllers::check_access(&context)
        .await
        .context("cannot list Millrace's resources; are the CRDs installed?")?;
    let identity = webhook::Identity::default();
    renew_certificates(&identity, &context).await.context("cannot set up the webhook's certificate")?;
    let lease = lease::manager(&context).await.context("cannot create the Lease")?;

    let (admissions, probes) = (
        bind(&context.settings.webhook_listen, &context.settings).await?,
        bind(&context.settings.listen, &context.settings).await?,
    );
    let ok = || get(|| async { "ok\n" });
    let scraped = context.clone();
    let scrape = get(async move || {
        (
            [(http::header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
            metrics::render(&scraped.metrics, &scraped.outlooks.lock()),
        )
    });
    let work = async {
        // Every reconcile is safe to cut off.
        let outcome = tokio::select! {
            outcome = lead(&lease, &context) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        };
        let shutdown =
            async { tokio::join!(controllers::before_exit(&context), lease.release(), sleep(LINGER)) };
        let _ = timeout(SHUTDOWN_WITHIN, shutdown).await;
        outcome
    };
    tokio::select! {
        outcome = work => outcome,
        () = webhook::serve(admissions, &identity, context.clone()) => Ok(()),
        () = keep_trusted(&identity, &context) => Ok(()),
        served = axum::serve(probes, Router::new().route("/healthz", ok()).route("/readyz", ok()).route("/metrics", scrape)) => Ok(served?),
    }
}

async fn bind(address: &str, settings: &Settings) -> anyhow::Result<TcpListener> {
    let address = address
        .strip_prefix("0.0.0.0")
        .map_or(address.into(), |port| format!("{}{port}", settings.any_address()));
    TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Waits for the Lease, and ends with an error once it is no longer sure to hold it.
async fn lead(lease: &LeaseManager, context: &Arc<Context>) -> anyhow::Result<()> {
    lease::acquire(lease, context).await;
    tracing::info!(namespace = context.settings.namespace, "leading");
    context.metrics.leading.store(true, std::sync::atomic::Ordering::Relaxed);
    tokio::select! {
        () = controllers::run(context) => anyhow::bail!("the watches have ended"),
        lost = lease::hold(lease, context) => lost,
        never = token_keys::keep_handed_in(context) => never,
        never = monitor::follow(context) => never,
    }
}

async fn keep_trusted(identity: &webhook::Identity, context: &Context) {
    loop {
        sleep(pacing::RESYNC_AFTER).await;
        if let Err(error) = renew_certificates(identity, context).await {
            tracing::warn!("cannot check the webhook's certificate: {error:#}");
        }
        if context.metrics.leading.load(std::sync::atomic::Ordering::Relaxed)
            && let Err(error) = certificates::refresh_copies(context).await
        {
            tracing::warn!(%error, "cannot update a ConfigMap {}", names::AUTHORITY);
        }
    }
}

/// A failure with the brokers' certificate is only logged: the user's own Secret may come later, and the pools'
/// status says so meanwhile.
async fn renew_certificates(identity: &webhook::Identity, context: &Context) -> anyhow::Result<()> {
    let authority = authority::Authority::load(context).await?;
    if let Err(error) = certificates::renew(context, &authority).await {
        tracing::warn!("cannot check the brokers' certificate: {error:#}");
    }
    identity.renew(context, &authority).await
}
