//! The ConsumerGroup.

use kube::CustomResource;
use millrace_api::{
    Fault,
    proto::admin::{self, resource::Config},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConsumerGroupStatus, Declaration, Duration, NAME, Opaque, set_among};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "millrace.dev",
    version = "v1",
    kind = "ConsumerGroup",
    namespaced,
    status = "ConsumerGroupStatus"
)]
#[kube(shortname = "mgroup", category = "millrace", doc = "The workers of a subscription.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Subscription", type_ = "string", json_path = ".spec.subscriptionRef.name"))]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.template) && has(self.scaleTargetRef))", "message": TEMPLATE_OR_TARGET},
    {"rule": "!has(self.scaling) || has(self.template) || has(self.scaleTargetRef)", "message": NOTHING_TO_SCALE},
]))]
pub struct ConsumerGroupSpec {
    /// The Subscription to work for.
    pub subscription_ref: SubscriptionRef,
    /// Serves only the tenants that are in this tier of the topic.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub tier: Option<String>,
    /// Where the sidecar pushes messages. If omitted, the workers pull.
    pub handler: Option<Handler>,
    /// A pod template. The operator owns a Deployment of it, named like the group, with the sidecar added.
    pub template: Option<Opaque>,
    /// The pods of `template` or `scaleTargetRef`, where there is no `scaling`. If omitted, a template has 1, and a target is left alone.
    pub replicas: Option<u32>,
    /// A workload of your own, in place of `template`.
    pub scale_target_ref: Option<ScaleTargetRef>,
    /// Makes the pods follow the work.
    pub scaling: Option<Scaling>,
}

const TEMPLATE_OR_TARGET: &str = "give either template or scaleTargetRef, not both";
const NOTHING_TO_SCALE: &str = "scaling needs a template or a scaleTargetRef";
const NO_TIME: &str = "must be more than 0";
const MIN_OVER_MAX: &str = "minReplicas must not exceed maxReplicas";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubscriptionRef {
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Handler {
    /// On the pod's loopback.
    #[schemars(range(min = 1, max = 65535))]
    pub port: u32,
    /// The path that messages are POSTed to.
    #[serde(default = "default_path")]
    #[schemars(regex(pattern = "^/"), length(max = 1024))]
    pub path: String,
    /// The requests that one pod handles at once. Each has one message, unless there is a `batch`.
    #[serde(default = "default_concurrency")]
    #[schemars(range(min = 1, max = 10000))]
    pub concurrency: u32,
    /// How long the handler may take. Its lease is renewed meanwhile.
    #[serde(default = "Handler::default_timeout")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.matches('[1-9]')", "message": NO_TIME}]))]
    pub timeout: Duration,
    /// The CloudEvents mode of a request with one message. With `batch`, every request is in batched mode.
    #[serde(default)]
    pub format: Format,
    /// The statuses that dead-letter a message at once, such as 422.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(range(min = 300, max = 599)))]
    pub reject_on: Vec<u32>,
    /// Sends several messages in each request, as a CloudEvents batch in JSON of at most 4 MiB.
    pub batch: Option<HandlerBatch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HandlerBatch {
    /// The most messages in one request. 100 if omitted.
    #[schemars(range(min = 1, max = 10000))]
    pub max_messages: Option<u32>,
    /// How long a message may wait for its batch to fill, up to 1m. Nothing waits under `Exclusive` and `Partitioned` delivery. 50ms if omitted.
    pub max_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Format {
    #[default]
    Binary,
    Structured,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleTargetRef {
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub name: String,
    /// Deployment, if omitted.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z][A-Za-z0-9]*$"))]
    pub kind: Option<String>,
    /// apps/v1, if omitted.
    #[schemars(length(max = 320), regex(pattern = "^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$"))]
    pub api_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self.minReplicas <= self.maxReplicas", "message": MIN_OVER_MAX}]))]
pub struct Scaling {
    /// The fewest pods; may be 0.
    #[serde(default = "one")]
    pub min_replicas: u32,
    /// The most pods.
    #[schemars(range(min = 1))]
    pub max_replicas: u32,
    /// There are enough pods to work off the backlog in this time.
    #[serde(default = "default_drain_within")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self.matches('[1-9]')", "message": NO_TIME}]))]
    pub drain_within: Duration,
    /// Replicas fall to the highest need seen in this period.
    #[serde(default = "default_scale_down_after")]
    pub scale_down_after: Duration,
}

fn one() -> u32 {
    1
}

fn default_path() -> String {
    "/".into()
}

fn default_concurrency() -> u32 {
    8
}

impl Handler {
    pub fn default_timeout() -> Duration {
        Duration::constant("1m")
    }
}

impl HandlerBatch {
    /// With the defaults filled in.
    pub fn config(&self) -> admin::HandlerBatch {
        admin::HandlerBatch {
            max_messages: self.max_messages.unwrap_or(100),
            max_wait_ms: self.max_wait.as_ref().map_or(50, Duration::millis),
        }
    }
}

fn default_drain_within() -> Duration {
    Duration::constant("30s")
}

fn default_scale_down_after() -> Duration {
    Duration::constant("2m")
}

impl ScaleTargetRef {
    /// Whether each of its parts is a name, and nothing more.
    pub fn is_sound(&self) -> bool {
        let kind = self.kind.as_ref().map(|kind| kind.to_ascii_lowercase());
        let version = self.api_version.iter().flat_map(|version| version.splitn(2, '/'));
        version
            .chain(kind.as_deref())
            .chain([&*self.name])
            .all(|part| millrace_api::Name::check(part).is_ok())
    }
}

impl ConsumerGroupSpec {
    /// The fields that are set, and that only Kubernetes can honour.
    pub fn needing_kubernetes(&self) -> Vec<&'static str> {
        set_among([
            ("template", self.template.is_some()),
            ("replicas", self.replicas.is_some_and(|replicas| replicas != 1)),
            ("scaleTargetRef", self.scale_target_ref.is_some()),
            ("scaling", self.scaling.is_some()),
        ])
    }
}

impl Declaration for ConsumerGroupSpec {
    fn config(&self) -> Result<Config, Fault> {
        if self.template.is_some() && self.scale_target_ref.is_some() {
            return Err(Fault::new("scaleTargetRef", TEMPLATE_OR_TARGET));
        }
        if self.scale_target_ref.as_ref().is_some_and(|target| !target.is_sound()) {
            return Err(Fault::new("scaleTargetRef", "its name, kind or apiVersion is not valid"));
        }
        if self.scaling.as_ref().is_some_and(|scaling| scaling.min_replicas > scaling.max_replicas) {
            return Err(Fault::new("scaling", MIN_OVER_MAX));
        }
        if self.scaling.is_some() && self.template.is_none() && self.scale_target_ref.is_none() {
            return Err(Fault::new("scaling", NOTHING_TO_SCALE));
        }
        if self.scaling.as_ref().is_some_and(|scaling| scaling.drain_within.millis() == 0) {
            return Err(Fault::new("scaling.drainWithin", NO_TIME));
        }
        let handler = self.handler.as_ref().map(|handler| admin::Handler {
            port: handler.port,
            path: handler.path.clone(),
            concurrency: handler.concurrency,
            timeout_ms: handler.timeout.millis(),
            structured: handler.format == Format::Structured,
            reject_on: handler.reject_on.clone(),
            batch: handler.batch.as_ref().map(HandlerBatch::config),
        });
        let config = Config::Group(admin::GroupConfig {
            subscription: self.subscription_ref.name.clone(),
            handler,
            tier: self.tier.clone().unwrap_or_default(),
            scaled: self.scaling.is_some(),
        });
        config.check().map(|()| config)
    }
}
