//! What the chart tells the operator.

use std::{net::IpAddr, time::Duration};

use millrace_crds::{BrokerPoolSpec, Resources};
use serde::de::DeserializeOwned;

/// Turns Topics, Schemas, Subscriptions, ConsumerGroups, BrokerPools and BackupPlans into brokers, workers and Jobs.
#[derive(Clone, clap::Parser)]
#[command(name = "millrace-operator", version)]
pub struct Settings {
    /// The installation's namespace, where the brokers run
    #[arg(long, env = "MILLRACE_NAMESPACE")]
    pub namespace: String,
    /// The image of the brokers and the sidecars
    #[arg(long, env = "MILLRACE_IMAGE")]
    pub image: String,
    #[arg(long, env = "MILLRACE_IMAGE_PULL_POLICY", default_value = "IfNotPresent")]
    pub image_pull_policy: String,
    /// The spec of the BrokerPool that the first Topic brings up
    #[arg(long, env = "MILLRACE_DEFAULT_POOL", value_name = "JSON", default_value = "{}", value_parser = json::<BrokerPoolSpec>)]
    pub default_pool: BrokerPoolSpec,
    /// The resources of each sidecar
    #[arg(long, env = "MILLRACE_SIDECAR_RESOURCES", value_name = "JSON", default_value = "{}", value_parser = json::<Resources>)]
    pub sidecar_resources: Resources,
    /// The namespaces to watch besides the installation's own [default: all]
    #[arg(long, env = "MILLRACE_WATCH_NAMESPACES", value_name = "A,B", value_delimiter = ',')]
    watch_namespaces: Vec<String>,
    /// The user's own Secret with the brokers' certificate [default: the operator issues one]
    #[arg(long, env = "MILLRACE_TLS_SECRET", value_name = "NAME")]
    pub tls_secret: Option<String>,
    /// How long a certificate that the operator issues is valid
    #[arg(long, env = "MILLRACE_TLS_LIFETIME", default_value = "90d", value_parser = lifetime)]
    pub tls_lifetime: Duration,
    /// The brokers' --finalize-after
    #[arg(long, env = "MILLRACE_FINALIZE_AFTER", default_value = "24h", value_parser = finalize_after)]
    pub finalize_after: String,
    /// A new installation takes no publishes, delivers nothing and is not backed up until a restore completes
    #[arg(long, env = "MILLRACE_RESTORE_HOLD")]
    pub restore_hold: bool,
    /// Also for the brokers and the sidecars
    #[arg(long, env = "MILLRACE_LOG_FORMAT", default_value = "text", value_parser = ["text", "json"])]
    pub log_format: String,
    /// Where brokers and sidecars send spans
    #[arg(long, env = "MILLRACE_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<String>,
    #[arg(long, env = "MILLRACE_OTLP_PROTOCOL")]
    otlp_protocol: Option<String>,
    /// The port of its pod at which a sidecar serves /metrics
    #[arg(long, env = "MILLRACE_SIDECAR_METRICS_PORT", value_name = "PORT")]
    pub sidecar_metrics_port: Option<u16>,
    /// Secrets for pulling the image, which must be in each namespace that has brokers or sidecars
    #[arg(long, env = "MILLRACE_IMAGE_PULL_SECRETS", value_name = "A,B", value_delimiter = ',')]
    pub image_pull_secrets: Vec<String>,
    /// The platform gives pods their user ids, as OpenShift does, so ask for none
    #[arg(long, env = "MILLRACE_ASSIGNED_USER_IDS")]
    pub assigned_user_ids: bool,
    /// Also run, scale and inject workloads in kube-system
    #[arg(long, env = "MILLRACE_ACT_IN_KUBE_SYSTEM")]
    act_in_kube_system: bool,
    /// The names and addresses by which programs outside the cluster call the brokers
    #[arg(long, env = "MILLRACE_EXTERNAL_HOSTS", value_name = "A,B", value_delimiter = ',')]
    pub external_hosts: Vec<String>,
    /// Brokers serve Kafka's protocol on port 9093, and tell its clients to call this address
    #[arg(long, env = "MILLRACE_KAFKA_ADVERTISE", value_name = "HOST:PORT")]
    pub kafka_advertise: Option<String>,
    /// Kafka's clients may create and delete topics, also through sidecars
    #[arg(long, env = "MILLRACE_KAFKA_CREATE_TOPICS")]
    pub kafka_create_topics: bool,
    /// The JSON Web Key Set that verifies ServiceAccount tokens [default: the API server's or the issuer's]
    #[arg(long, env = "MILLRACE_TOKEN_KEYS", value_name = "JSON")]
    pub token_keys: Option<String>,
    /// This pod's address, which tells whether the cluster's pods have IPv4 or IPv6
    #[arg(long, env = "MILLRACE_POD_IP", value_name = "IP")]
    pod_ip: Option<IpAddr>,
    /// The name under which this replica holds the Lease
    #[arg(long, env = "MILLRACE_POD")]
    pub pod: String,
    /// For the API server's calls to the webhook
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9443")]
    pub webhook_listen: String,
    /// For the kubelet's probes
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8080")]
    pub listen: String,
}

impl Settings {
    pub fn tls_secret(&self) -> &str {
        self.tls_secret.as_deref().unwrap_or(crate::names::TLS)
    }

    /// The host at which a pod listens on all of its addresses.
    pub fn any_address(&self) -> &'static str {
        if self.pod_ip.is_some_and(|ip| ip.is_ipv6()) { "[::]" } else { "0.0.0.0" }
    }

    /// Fails, with the cure, where the operator must leave workloads alone.
    pub fn may_act_in(&self, namespace: &str) -> Result<(), &'static str> {
        let is_named = self.watch_namespaces.iter().chain([&self.namespace]).any(|named| named == namespace);
        if namespace != "kube-system" || self.act_in_kube_system || is_named {
            return Ok(());
        }
        Err(
            "the operator leaves the workloads of kube-system alone: use another namespace, or set the chart's operator.actInKubeSystem",
        )
    }

    /// For the containers of brokers and sidecars.
    pub fn telemetry_variables(&self) -> impl Iterator<Item = serde_json::Value> {
        let variables = [
            ("MILLRACE_LOG_FORMAT", Some(&self.log_format)),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", self.otlp_endpoint.as_ref()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", self.otlp_protocol.as_ref()),
        ];
        variables
            .into_iter()
            .filter_map(|(name, value)| Some(serde_json::json!({"name": name, "value": value?})))
    }

    /// The namespaces that are watched, each by itself. `None` stands for all.
    pub fn scopes(&self) -> Vec<Option<&str>> {
        let named =
            self.watch_namespaces.iter().chain([&self.namespace]).map(|namespace| Some(namespace.as_str()));
        let named: std::collections::BTreeSet<_> = named.collect();
        if self.watch_namespaces.is_empty() { vec![None] } else { named.into_iter().collect() }
    }
}

/// A kubelet may take two minutes to bring a new certificate into a pod.
fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = millrace_api::duration::parse(text).map_err(|error| error.message)?;
    let sound = Duration::from_secs(300)..=Duration::from_secs(3650 * 86_400);
    sound.contains(&lifetime).then_some(lifetime).ok_or_else(|| "it must be from 5m to 3650d".into())
}

fn finalize_after(text: &str) -> millrace_api::Result<String> {
    text.parse::<millrace_api::FinalizeAfter>().map(|_| text.to_owned())
}

fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

#[cfg(test)]
impl Settings {
    pub fn example() -> Self {
        clap::Parser::parse_from([
            "operator",
            "--namespace=millrace-system",
            "--image=millrace:1",
            "--pod=operator",
        ])
    }
}
