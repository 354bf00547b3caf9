//! Sending spans to the collector that OpenTelemetry's variables name, with or without TLS.
//!
//! It does not use reqwest, which builds no client on a machine without CA certificates, even for plain HTTP.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{self, SpanData},
};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::Endpoint;

/// OpenTelemetry's default.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Collector {
    exporter: SpanExporter,
    /// Does the I/O of a TLS connection. The SDK exports from a thread without a runtime, and may still
    /// do so while the command's own runtime shuts down, so this one lasts as long as the process.
    runtime: Option<&'static Runtime>,
    failing: AtomicBool,
}

impl Collector {
    /// `None` if spans are not to be exported.
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        let Some(endpoint) = setting("ENDPOINT") else { return Ok(None) };
        let is = |name: &str, value: &str| setting(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        let grpc = is("PROTOCOL", "grpc");
        let url = match endpoint.split_once("://") {
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("https") => endpoint.clone(),
            // OTLP lets a gRPC endpoint go without a scheme.
            None if grpc && !is("INSECURE", "true") => format!("https://{endpoint}"),
            _ => return Ok(Some(Self::new(SpanExporter::builder().build()?, None))),
        };
        let authorities = authorities()?;
        if authorities.is_empty() {
            tracing::warn!(
                "no spans are exported: this machine has no CA certificates to check the collector's against; \
                 install them, or set OTEL_EXPORTER_OTLP_CERTIFICATE"
            );
            return Ok(None);
        }
        let connector = connector(authorities, if grpc { "h2" } else { "http/1.1" })?;
        let timeout =
            setting("TIMEOUT").and_then(|ms| ms.parse().ok()).map_or(TIMEOUT, Duration::from_millis);
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("otlp").enable_all().build()?;
        let runtime: &'static Runtime = Box::leak(Box::new(runtime));
        let _entered = runtime.enter();
        let exporter = if grpc {
            let endpoint = Endpoint::from_shared(url)?.connect_timeout(timeout).timeout(timeout);
            SpanExporter::builder()
                .with_tonic()
                .with_channel(endpoint.connect_with_connector_lazy(connector))
                .build()?
        } else {
            let client = HyperClient::new(connector, timeout, None);
            SpanExporter::builder()
                .with_http()
                .with_protocol(Protocol::HttpBinary)
                .with_http_client(client)
                .build()?
        };
        Ok(Some(Self::new(exporter, Some(runtime))))
    }

    fn new(exporter: SpanExporter, runtime: Option<&'static Runtime>) -> Self {
        Self { exporter, runtime, failing: AtomicBool::new(false) }
    }
}

impl trace::SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let mut export = pin!(trace::SpanExporter::export(&self.exporter, batch));
        let result = poll_fn(|cx| {
            let _entered = self.runtime.map(Runtime::enter);
            export.as_mut().poll(cx)
        })
        .await;
        match (&result, self.failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::warn!(
                "spans are being lost: {error}; check the collector's address, protocol and certificate"
            ),
            (Ok(()), true) => tracing::info!("spans reach the collector again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        trace::SpanExporter::set_resource(&mut self.exporter, resource);
    }
}

/// The variable for traces, or else the one for all signals.
fn setting(name: &str) -> Option<String> {
    ["OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_"]
        .into_iter()
        .find_map(|prefix| std::env::var(format!("{prefix}{name}")).ok().filter(|value| !value.is_empty()))
}

fn authorities() -> anyhow::Result<RootCertStore> {
    let mut authorities = RootCertStore::empty();
    match setting("CERTIFICATE") {
        Some(path) => {
            for certificate in certificates(&path)? {
                authorities
                    .add(certificate)
                    .with_context(|| format!("{path} holds an invalid certificate"))?;
            }
        }
        None => {
            authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
    }
    Ok(authorities)
}

/// `protocol` is the name that ALPN has for it.
fn connector(authorities: RootCertStore, protocol: &str) -> anyhow::Result<HttpsConnector<HttpConnector>> {
    let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authorities);
    let mut tls = match (setting("CLIENT_CERTIFICATE"), setting("CLIENT_KEY")) {
        (None, None) => tls.with_no_client_auth(),
        (Some(certificate), Some(path)) => {
            // The parser's own error could quote the key.
            let key = PrivateKeyDer::from_pem_slice(&read(&path)?)
                .map_err(|_| anyhow!("{path} is not a private key in PEM"))?;
            tls.with_client_auth_cert(certificates(&certificate)?, key)
                .with_context(|| format!("{path} is not the key of {certificate}"))?
        }
        _ => bail!("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"),
    };
    tls.alpn_protocols = vec![protocol.as_bytes().to_vec()];
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(HttpsConnector::from((tcp, tls)))
}

fn certificates(path: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = read(path)?;
    let chain = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "{path} is not a certificate in PEM");
    Ok(chain)
}

fn read(path: &str) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {path}"))
}
