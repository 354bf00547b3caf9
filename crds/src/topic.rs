//! The Topic.

use kube::CustomResource;
use millrace_api::{
    Fault,
    proto::admin::{self, resource::Config},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Declaration, DeletionPolicy, Duration, NAME, Quantity, TopicStatus, set_among};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "millrace.dev", version = "v1", kind = "Topic", namespaced, status = "TopicStatus")]
#[kube(
    shortname = "mtopic",
    category = "millrace",
    doc = "A stored log of messages, which serves as stream or as queue."
)]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"))]
#[kube(printcolumn(name = "Partitions", type_ = "integer", json_path = ".spec.partitions"))]
#[kube(printcolumn(name = "Messages", type_ = "integer", json_path = ".status.messages"))]
#[serde(default, rename_all = "camelCase")]
// The API server also tries these on the default, `{}`, whose fields it has not filled in.
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.type) || !self.compaction || self.type == 'Stream'", "message": "compaction needs a Stream"},
    {
        "rule": "!has(self.type) || !self.entityStreams || (self.type == 'Stream' && !self.compaction && !has(self.retention))",
        "message": "entityStreams needs a Stream without retention or compaction",
    },
    {
        "rule": "!has(self.type) || !(self.compaction || self.entityStreams) || self.partitions == oldSelf.partitions || (has(self.partitioner) && self.partitioner == 'Client')",
        "message": "with compaction or entityStreams, partitions is fixed once created",
    },
    {
        "rule": "(has(self.partitioner) && self.partitioner == 'Client') == (has(oldSelf.partitioner) && oldSelf.partitioner == 'Client')",
        "message": "partitioner is fixed once created",
    },
    {
        "rule": "!has(self.partitioner) || self.partitioner != 'Client' || self.partitions >= oldSelf.partitions",
        "message": "with partitioner: Client, partitions may only rise",
    },
    {
        "rule": "!has(oldSelf.erasure) || (has(self.erasure) && self.erasure == oldSelf.erasure)",
        "message": "erasure is fixed once it is on",
    },
]))]
pub struct TopicSpec {
    /// A Stream keeps its messages. A Queue forgets one once every subscription has settled it.
    pub r#type: TopicType,
    /// The partitions that tenants share. It may go up or down at any time, and each key keeps its order.
    /// With compaction or entityStreams it is fixed.
    #[schemars(range(min = 1, max = 256))]
    pub partitions: u32,
    /// The copies of each partition. If omitted: 3, or the pool's size while that is smaller.
    #[schemars(range(min = 1, max = 7))]
    pub replication_factor: Option<u32>,
    /// The BrokerPool that holds the partitions.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub pool: String,
    /// The attribute that is the ordering key.
    #[schemars(regex(pattern = "^[a-z0-9]+$"), length(max = 64))]
    pub key_attribute: String,
    /// The attribute that names the customer.
    #[schemars(regex(pattern = "^[a-z0-9]+$"), length(max = 64))]
    pub tenant_attribute: String,
    /// If omitted, there is no limit.
    pub retention: Option<Retention>,
    /// The largest data of one message, up to 16Mi.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "isQuantity(string(self)) && quantity(string(self)).compareTo(quantity('16Mi')) <= 0 && quantity(string(self)).compareTo(quantity('1')) >= 0", "message": "must be from 1 byte to 16Mi"}]))]
    pub max_message_bytes: Quantity,
    /// Within this time, a repeated source and id of one tenant and key is stored once.
    pub deduplication_window: Option<Duration>,
    /// A tenant belongs to the first tier that names it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub tiers: Vec<Tier>,
    /// Keeps only the newest message of each key. One without data deletes the key.
    pub compaction: bool,
    /// Allows reading by key, and publishing with an expected version.
    pub entity_streams: bool,
    /// Encrypts each message with a key for its subject, so that the subject can be forgotten.
    pub erasure: Option<Erasure>,
    /// What becomes of an event whose type has no Schema. Allow if omitted.
    pub unknown_types: Option<UnknownTypes>,
    /// How fast each tenant may publish, unless its tier has a quota of its own. If omitted, there is no limit.
    pub tenant_quota: Option<TenantQuota>,
    /// The name by which Kafka's clients know it, which must be unique in the namespace. If omitted, its own.
    #[schemars(regex(pattern = "^[a-zA-Z0-9._-]+$"), length(max = 249))]
    pub kafka_name: Option<String>,
    /// Who chooses the partition of a Kafka producer's record. With Client, order, compaction and deduplication hold
    /// within a partition, and partitions may only rise. Broker if omitted.
    pub partitioner: Option<Partitioner>,
    /// A list that is omitted means the topic's own namespace.
    pub access: Option<Access>,
    /// Whether the messages outlive this resource.
    pub deletion_policy: DeletionPolicy,
}

impl Default for TopicSpec {
    fn default() -> Self {
        Self {
            r#type: TopicType::Stream,
            partitions: 1,
            replication_factor: None,
            pool: millrace_api::DEFAULT_POOL.into(),
            key_attribute: "partitionkey".into(),
            tenant_attribute: "tenant".into(),
            retention: None,
            max_message_bytes: Quantity::constant("1Mi"),
            deduplication_window: None,
            tiers: Vec::new(),
            compaction: false,
            entity_streams: false,
            erasure: None,
            unknown_types: None,
            tenant_quota: None,
            kafka_name: None,
            partitioner: None,
            access: None,
            deletion_policy: DeletionPolicy::Retain,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TopicType {
    Stream,
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UnknownTypes {
    Allow,
    Refuse,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// Counts from when the broker stored the message.
    pub max_age: Option<Duration>,
    /// For the whole topic, on one replica. A full Stream drops its oldest; a full Queue refuses publishes.
    pub max_bytes: Option<Quantity>,
    /// How long a Queue keeps a message that no subscription matches, or that an edit took out of a filter. 24h if omitted.
    pub unmatched_for: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.partitionsPerTenant) && has(self.partitions))", "message": "give either partitionsPerTenant or partitions, not both"},
    {
        "rule": "!has(self.pool) || has(self.partitionsPerTenant) || has(self.partitions)",
        "message": "a pool needs partitions to hold: add partitionsPerTenant or partitions",
    },
]))]
pub struct Tier {
    /// What a ConsumerGroup's `tier` calls it.
    #[schemars(length(min = 1, max = 253), regex(pattern = NAME))]
    pub name: String,
    /// The values of the topic's tenantAttribute that are in it.
    pub tenants: Option<Vec<String>>,
    /// A list of further tenants, one name to a line. A line that begins with `#` is a comment.
    pub tenants_from: Option<TenantsFrom>,
    /// Each tenant's share of the workers that it has in common with others. 1 if omitted.
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<u32>,
    /// Gives each tenant partitions of its own.
    #[schemars(range(min = 1, max = 256))]
    pub partitions_per_tenant: Option<u32>,
    /// Gives the tier partitions that its tenants share.
    #[schemars(range(min = 1, max = 256))]
    pub partitions: Option<u32>,
    /// Where those partitions live. The topic's pool if omitted.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub pool: Option<String>,
    /// How fast each of its tenants may publish, in place of the topic's quota. `{}` is no limit.
    pub tenant_quota: Option<TenantQuota>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantQuota {
    /// Messages a second, over all partitions.
    #[schemars(range(min = 1))]
    pub per_second: Option<u32>,
    /// Their attributes and data.
    pub bytes_per_second: Option<Quantity>,
}

impl TenantQuota {
    fn config(&self, field: &'static str) -> Result<admin::TenantQuota, Fault> {
        Ok(admin::TenantQuota {
            per_second: self.per_second.map(Into::into),
            bytes_per_second: self.bytes_per_second.as_ref().map(|rate| rate.bytes(field)).transpose()?,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantsFrom {
    /// Its name, in the Topic's namespace.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub config_map: String,
    /// The key whose value is the list.
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Partitioner {
    Broker,
    Client,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Erasure {
    /// The attribute that names the person whom a message is about.
    #[serde(default = "default_subject_attribute")]
    #[schemars(regex(pattern = "^[a-z0-9]+$"), length(max = 64))]
    pub subject_attribute: String,
}

fn default_subject_attribute() -> String {
    "datasubject".into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// Who may publish. An empty list admits nobody.
    #[schemars(length(max = 256))]
    pub publishers: Option<Vec<Caller>>,
    /// Who may subscribe and read.
    #[schemars(length(max = 256))]
    pub subscribers: Option<Vec<Caller>>,
    /// Who may forget a subject.
    #[schemars(length(max = 256))]
    pub admins: Option<Vec<Caller>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    /// The namespace that is let in.
    #[schemars(length(max = 63), regex(pattern = NAME))]
    pub namespace: String,
    /// Any, if omitted.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub service_account: Option<String>,
}

impl Tier {
    /// Without the tenants of `tenantsFrom`.
    fn config(&self) -> Result<admin::Tier, Fault> {
        if [self.partitions_per_tenant, self.partitions].contains(&Some(0)) {
            return Err(Fault::new("tiers", "partitionsPerTenant and partitions must be from 1 to 256"));
        }
        Ok(admin::Tier {
            name: self.name.clone(),
            tenants: self.tenants.clone().unwrap_or_default(),
            weight: self.weight.unwrap_or(1),
            partitions_per_tenant: self.partitions_per_tenant.unwrap_or(0),
            partitions: self.partitions.unwrap_or(0),
            pool: self.pool.clone().unwrap_or_default(),
            tenant_quota: self
                .tenant_quota
                .as_ref()
                .map(|quota| quota.config("tiers.tenantQuota.bytesPerSecond"))
                .transpose()?,
        })
    }

    /// Adds the names in the text that `tenantsFrom` refers to. Returns a warning if a line looks like more than a name.
    pub fn add_tenants(&mut self, list: &str) -> Option<String> {
        let lines = list.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let mut names = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        self.tenants.get_or_insert_default().extend(names.clone().map(Into::into));
        let is_doubtful = |name: &&str| {
            name.contains([',', ';', '\t'])
                || name.contains(" #")
                || name.starts_with(['"', '\'', '['])
                || name.starts_with("- ")
        };
        let doubtful = millrace_api::excerpt(names.find(is_doubtful)?);
        Some(format!(
            "the list of the tier {} has the line {doubtful:?}, which is taken as one tenant: write one bare name to a line",
            self.name
        ))
    }
}

impl TopicSpec {
    /// The fields that are set, and that only Kubernetes can honour.
    pub fn needing_kubernetes(&self) -> Vec<&'static str> {
        set_among([("tiers.tenantsFrom", self.tiers.iter().any(|tier| tier.tenants_from.is_some()))])
    }
}

impl Declaration for TopicSpec {
    fn config(&self) -> Result<Config, Fault> {
        let r#type = match self.r#type {
            TopicType::Stream => admin::TopicType::Stream,
            TopicType::Queue => admin::TopicType::Queue,
        };
        if self.erasure.as_ref().is_some_and(|erasure| erasure.subject_attribute.is_empty()) {
            return Err(Fault::new("erasure.subjectAttribute", "it must not be empty"));
        }
        if self.kafka_name.as_deref() == Some("") {
            return Err(Fault::new("kafkaName", "it must not be empty"));
        }
        let retention = self.retention.as_ref();
        let grants = |list: fn(&Access) -> &Option<Vec<Caller>>| {
            let grant = |caller: &Caller| admin::Grant {
                namespace: caller.namespace.clone(),
                service_account: caller.service_account.clone(),
            };
            Some(admin::Grants { grants: list(self.access.as_ref()?).as_ref()?.iter().map(grant).collect() })
        };
        let config = Config::Topic(admin::TopicConfig {
            r#type: r#type.into(),
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            pool: self.pool.clone(),
            key_attribute: self.key_attribute.clone(),
            tenant_attribute: self.tenant_attribute.clone(),
            max_message_bytes: self.max_message_bytes.bytes("maxMessageBytes")?,
            max_age_ms: retention.and_then(|retention| retention.max_age.as_ref()).map(Duration::millis),
            unmatched_for_ms: retention
                .and_then(|retention| retention.unmatched_for.as_ref())
                .map(Duration::millis),
            max_bytes: retention
                .and_then(|r| r.max_bytes.as_ref())
                .map(|size| size.bytes("retention.maxBytes"))
                .transpose()?,
            deletion_policy: admin::DeletionPolicy::from(self.deletion_policy).into(),
            tiers: self.tiers.iter().map(Tier::config).collect::<Result<_, _>>()?,
            publishers: grants(|access| &access.publishers),
            subscribers: grants(|access| &access.subscribers),
            admins: grants(|access| &access.admins),
            deduplication_window_ms: self.deduplication_window.as_ref().map_or(0, Duration::millis),
            compaction: self.compaction,
            entity_streams: self.entity_streams,
            kafka_name: self.kafka_name.clone().unwrap_or_default(),
            client_partitioner: self.partitioner == Some(Partitioner::Client),
            created_by_kafka: false,
            refuse_unknown_types: self.unknown_types == Some(UnknownTypes::Refuse),
            tenant_quota: self
                .tenant_quota
                .as_ref()
                .map(|quota| quota.config("tenantQuota.bytesPerSecond"))
                .transpose()?,
            subject_attribute: self
                .erasure
                .as_ref()
                .map(|erasure| erasure.subject_attribute.clone())
                .unwrap_or_default(),
        });
        config.check().map(|()| config)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The tenants of a tier that names `acme` and has this `list`, and the warning about the list.
    fn with_list(list: &str) -> (Vec<String>, Option<String>) {
        let mut tier: Tier = serde_json::from_value(json!({"name": "gold", "tenants": ["acme"]})).unwrap();
        let warning = tier.add_tenants(list);
        (tier.config().unwrap().tenants, warning)
    }

    #[test]
    fn comments_and_blank_lines_in_a_list_of_tenants_are_no_tenants() {
        let (tenants, warning) = with_list("\u{feff}# Renewed, in March\r\n globex \r\n\n  # hooli\ninitech");
        assert_eq!(tenants, ["acme", "globex", "initech"]);
        assert_eq!(warning, None);
    }

    #[test]
    fn a_line_that_looks_like_more_than_a_name_is_one_tenant_and_gets_a_warning() {
        for line in ["a, b", "a;b", "a # note", "- a", "[a]", "'a'"] {
            let (tenants, warning) = with_list(&format!("globex\n{line}\n"));
            assert_eq!(tenants, ["acme", "globex", line]);
            let warning = warning.unwrap();
            assert!(warning.contains("tier gold") && warning.contains(&format!("{line:?}")), "{warning}");
        }
    }
}
