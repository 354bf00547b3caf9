//! Where logs and spans go.

mod collector;

use std::io::{self, IsTerminal};

use anyhow::Context;
use collector::Collector;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing_subscriber::EnvFilter;

use crate::global::Format;

/// openraft reports every election and every peer that is away; Millrace says what matters of that.
const DEFAULT_FILTER: &str = "warn,millrace=info,openraft=off";

pub fn start_logging(format: Format) {
    let filter = EnvFilter::try_from_env("MILLRACE_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(io::stderr);
    let logs = logs.log_internal_errors(false);
    match format {
        Format::Json => logs.json().flatten_event(true).init(),
        Format::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
    }
}

/// Sends spans over OTLP, where OpenTelemetry's own variables say.
pub struct Export(Option<SdkTracerProvider>);

impl Export {
    pub fn start(service: &'static str) -> anyhow::Result<Self> {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let Some(exporter) = Collector::from_environment().context("cannot export spans over OTLP")? else {
            return Ok(Self(None));
        };
        let resource = Resource::builder();
        let resource =
            if is_set("OTEL_SERVICE_NAME") { resource } else { resource.with_service_name(service) };
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        millrace_sidecar::export_spans(provider.tracer("millrace"));
        Ok(Self(Some(provider)))
    }

    /// Sends those that are left.
    pub async fn finish(self) {
        if let Some(provider) = self.0 {
            let _ = tokio::task::spawn_blocking(move || provider.shutdown()).await;
        }
    }
}
