//! A BrokerPool's StatefulSet and Services, and the ConfigMap that all brokers read.
//!
//! The pool does not own them. A deletion in the foreground would stop its brokers before they are drained.

use millrace_crds::BrokerPoolSpec;
use serde_json::{Value, json};

use super::{Owner, USER, restricted, without_nulls};
use crate::{
    names::{self, CREDENTIALS_MOUNT},
    secret,
    settings::Settings,
};

pub const CLUSTER_ID: &str = "id";
const PEERS: &str = "peers";
/// The default pool's first pods are every broker's `--peers`.
const PEER_COUNT: u32 = 3;
pub const VOLUME: &str = "data";
const MOUNT: &str = "/var/lib/millrace";
const POD_MOUNT: &str = "/var/run/millrace";

/// The ConfigMap with the brokers' peers and their cluster's id. Pods read it as they start, so a change restarts
/// none. It has no owner, so that it lasts as long as the volumes.
pub fn cluster(namespace: &str, replicas: u32, id: Option<&str>) -> Value {
    let pool = names::of_pool(names::DEFAULT_POOL);
    let peer = |ordinal| format!("{pool}-{ordinal}.{pool}.{namespace}.svc:{}", names::PEER_PORT);
    let peers: Vec<_> = (0..replicas.min(PEER_COUNT)).map(peer).collect();
    without_nulls(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": names::CLUSTER, "namespace": namespace, "labels": {names::MANAGED_BY_LABEL: names::OPERATOR}},
        "data": {PEERS: peers.join(","), CLUSTER_ID: id},
    }))
}

/// The Service at which any ready broker answers.
pub fn service(owner: &Owner, settings: &Settings) -> Value {
    let mut ports = vec![json!({"name": "client", "port": names::PORT})];
    if settings.kafka_advertise.is_some() {
        // By name, so that brokers which have yet to restart with the port get none of its connections.
        ports.push(json!({"name": "kafka", "port": names::KAFKA_PORT, "targetPort": "kafka"}));
    }
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owner.unowned_child(names::SERVICE, any_broker()),
        "spec": {"selector": any_broker(), "ports": ports},
    })
}

/// The Service that gives each broker its name.
pub fn headless_service(owner: &Owner) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owner.unowned_child(&names::of_pool(owner.name()), selector(owner)),
        "spec": {
            "clusterIP": "None",
            // Brokers must find each other in order to become ready.
            "publishNotReadyAddresses": true,
            "selector": selector(owner),
            "ports": [{"name": "client", "port": names::PORT}, {"name": "peer", "port": names::PEER_PORT}],
        },
    })
}

/// With three replicas, every partition keeps its majority.
pub fn disruption_budget(owner: &Owner) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": owner.unowned_child(&names::of_pool(owner.name()), selector(owner)),
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": selector(owner)}},
    })
}

/// `inherited` are the pull secrets of the pods' ServiceAccount.
pub fn stateful_set(owner: &Owner, spec: &BrokerPoolSpec, inherited: &[Value], settings: &Settings) -> Value {
    let name = names::of_pool(owner.name());
    let mut labels = json!(spec.pod_labels.clone().unwrap_or_default());
    labels
        .as_object_mut()
        .into_iter()
        .zip(selector(owner).as_object().cloned())
        .for_each(|(all, own)| all.extend(own));
    let mut annotations = spec.pod_annotations.clone().unwrap_or_default();
    annotations.insert(names::IMAGE_ANNOTATION.into(), settings.image.clone());
    let group = (!settings.assigned_user_ids).then_some(USER);
    let security = spec.security_context.as_ref().map_or_else(
        || json!({"fsGroup": group, "fsGroupChangePolicy": "OnRootMismatch"}),
        |given| json!(given),
    );
    let zone = json!({"path": "zone", "fieldRef": {"fieldPath": format!("metadata.labels['{}']", names::ZONE_LABEL)}});
    let mut set = without_nulls(json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": owner.unowned_child(&name, selector(owner)),
        "spec": {
            "replicas": spec.replicas,
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            // The operator restarts each broker itself, once the others have caught up.
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": selector(owner)},
            "template": {
                "metadata": {"labels": labels, "annotations": annotations},
                "spec": {
                    "containers": [container(owner, spec, settings)],
                    "volumes": [
                        {"name": "tls", "secret": {"secretName": settings.tls_secret()}},
                        {"name": "pod", "downwardAPI": {"items": [zone]}},
                    ],
                    "automountServiceAccountToken": false,
                    // The Service `millrace` would otherwise add MILLRACE_* variables of its own.
                    "enableServiceLinks": false,
                    "securityContext": security,
                    "nodeSelector": spec.node_selector,
                    "tolerations": spec.tolerations,
                    "affinity": spec.affinity.as_ref().map_or_else(|| apart(owner), |given| json!(given)),
                    "topologySpreadConstraints": spec.topology_spread_constraints,
                    "priorityClassName": spec.priority_class_name,
                },
            },
            "volumeClaimTemplates": [{
                "metadata": {"name": VOLUME},
                "spec": {
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": spec.storage.storage_class_name,
                    "resources": {"requests": {"storage": spec.storage.size}},
                },
            }],
        },
    }));
    super::add_pull_secrets(&mut set["spec"]["template"]["spec"], inherited, settings);
    set
}

fn container(owner: &Owner, spec: &BrokerPoolSpec, settings: &Settings) -> Value {
    let host = format!("$(POD_NAME).{}.{}.svc", names::of_pool(owner.name()), owner.namespace);
    let mut args = vec![
        "serve".to_owned(),
        "--kubernetes-tokens".to_owned(),
        // A fresh volume's root may hold lost+found.
        format!("--data-dir={MOUNT}/store"),
        format!("--listen={}:{}", settings.any_address(), names::PORT),
        format!("--advertise={host}:{}", names::PORT),
        format!("--peer-listen={}:{}", settings.any_address(), names::PEER_PORT),
        format!("--peer-advertise={host}:{}", names::PEER_PORT),
    ];
    if owner.name() != names::DEFAULT_POOL {
        args.push(format!("--pool={}", owner.name()));
    }
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let recorded = |name, key, optional| json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": names::CLUSTER, "key": key, "optional": optional}}});
    let file = |name, key| json!({"name": name, "value": format!("{CREDENTIALS_MOUNT}/{key}")});
    let external_hosts =
        names::FORWARDED_HOSTS.into_iter().chain(settings.external_hosts.iter().map(String::as_str));
    let variables = [
        field("POD_NAME", "metadata.name"),
        field("MILLRACE_HOST", "spec.nodeName"),
        field("MILLRACE_ZONE", "metadata.labels['topology.kubernetes.io/zone']"),
        recorded("MILLRACE_PEERS", PEERS, false),
        recorded("MILLRACE_CLUSTER_ID", CLUSTER_ID, true),
        // These four are variables, since the image of an earlier release would refuse them as flags.
        json!({"name": "MILLRACE_FINALIZE_AFTER", "value": settings.finalize_after}),
        json!({"name": "MILLRACE_ZONE_FILE", "value": format!("{POD_MOUNT}/zone")}),
        json!({"name": "MILLRACE_ADMIN_NAMESPACE", "value": settings.namespace}),
        json!({"name": "MILLRACE_EXTERNAL_HOSTS", "value": external_hosts.collect::<Vec<_>>().join(",")}),
        // These four also serve the commands that are run in the pod.
        file("MILLRACE_CA_FILE", secret::AUTHORITIES),
        file("MILLRACE_CERT_FILE", secret::CERTIFICATE),
        file("MILLRACE_KEY_FILE", secret::KEY),
        json!({"name": "MILLRACE_SERVER", "value": format!("https://127.0.0.1:{}", names::PORT)}),
    ];
    // Absent while the hold is off, so that only brokers that use it restart for it.
    let hold = settings.restore_hold.then(|| json!({"name": "MILLRACE_RESTORE_HOLD", "value": "true"}));
    let mut ports = vec![
        json!({"name": "client", "containerPort": names::PORT}),
        json!({"name": "peer", "containerPort": names::PEER_PORT}),
    ];
    if settings.kafka_advertise.is_some() {
        ports.push(json!({"name": "kafka", "containerPort": names::KAFKA_PORT}));
    }
    let resources = spec.resources.as_ref().or(settings.default_pool.resources.as_ref());
    let limit = resources.and_then(|resources| resources.limits.get("memory"));
    args.extend(limit.map(|limit| format!("--memory={}", limit.whole())));
    let probe = |path, period: u32, failures: u32| json!({"httpGet": {"path": path, "port": "client", "scheme": "HTTPS"}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures});
    json!({
        "name": "broker",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": ["millrace"],
        "args": args,
        "env": variables.into_iter().chain(hold).chain(kafka_variables(settings)).chain(settings.telemetry_variables()).collect::<Vec<_>>(),
        "ports": ports,
        "volumeMounts": [
            {"name": VOLUME, "mountPath": MOUNT},
            {"name": "tls", "mountPath": CREDENTIALS_MOUNT, "readOnly": true},
            {"name": "pod", "mountPath": POD_MOUNT, "readOnly": true},
        ],
        "resources": resources,
        // Opening a large store takes a while, and a restart would only begin it again.
        "startupProbe": probe("/healthz", 1, 1800),
        "livenessProbe": probe("/healthz", 10, 6),
        "readinessProbe": probe("/readyz", 1, 5),
        "securityContext": restricted(!settings.assigned_user_ids && spec.security_context.is_none()),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// A setting that is off has no variable, so that only brokers that use it restart for it.
fn kafka_variables(settings: &Settings) -> Vec<Value> {
    let mut variables = Vec::new();
    if let Some(address) = &settings.kafka_advertise {
        let listen = format!("{}:{}", settings.any_address(), names::KAFKA_PORT);
        variables.push(json!({"name": "MILLRACE_KAFKA_LISTEN", "value": listen}));
        variables.push(json!({"name": "MILLRACE_KAFKA_ADVERTISE", "value": address}));
    }
    if settings.kafka_create_topics {
        variables.push(json!({"name": "MILLRACE_KAFKA_CREATE_TOPICS", "value": "true"}));
    }
    variables
}

/// An anti-affinity that spreads a pool over nodes and zones. It is only preferred, so that a pool fits on one node too.
fn apart(owner: &Owner) -> Value {
    let term = |key| json!({"weight": 100, "podAffinityTerm": {"topologyKey": key, "labelSelector": {"matchLabels": selector(owner)}}});
    let terms = ["kubernetes.io/hostname", names::ZONE_LABEL].map(term);
    json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}})
}

fn any_broker() -> Value {
    json!({names::NAME_LABEL: "millrace", names::COMPONENT_LABEL: "broker"})
}

fn selector(owner: &Owner) -> Value {
    let mut labels = any_broker();
    labels[names::POOL_LABEL] = names::short(owner.name()).into();
    labels
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::StatefulSet;

    use super::*;

    #[test]
    fn a_pools_settings_reach_its_pods_and_cannot_break_the_selector() {
        let spec = json!({
            "resources": {"limits": {"memory": "0.5Gi"}},
            "nodeSelector": {"disk": "ssd"},
            "tolerations": [{"key": "brokers"}],
            "affinity": {"nodeAffinity": {}},
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}],
            "priorityClassName": "high",
            "storage": {"storageClassName": "fast"},
            "podLabels": {"team": "shop", names::POOL_LABEL: "other"},
        });
        let pool: BrokerPoolSpec = serde_json::from_value(spec.clone()).unwrap();
        let built = stateful_set(&Owner::example("gold"), &pool, &[], &Settings::example());
        for field in
            ["nodeSelector", "tolerations", "affinity", "topologySpreadConstraints", "priorityClassName"]
        {
            assert_eq!(built["spec"]["template"]["spec"][field], spec[field]);
        }
        assert_eq!(built["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"], "fast");
        let template = serde_json::from_value::<StatefulSet>(built).unwrap().spec.unwrap().template;
        let (labels, pod) = (template.metadata.unwrap().labels.unwrap(), template.spec.unwrap());
        assert_eq!((labels["team"].as_str(), labels[names::POOL_LABEL].as_str()), ("shop", "gold"));
        assert!(pod.containers[0].args.as_ref().unwrap().contains(&"--memory=536870912".to_owned()));
    }

    #[test]
    fn brokers_hear_of_the_restore_hold_only_if_it_is_on() {
        for is_on in [false, true] {
            let mut settings = Settings::example();
            settings.restore_hold = is_on;
            let built = stateful_set(&Owner::example("gold"), &BrokerPoolSpec::default(), &[], &settings);
            assert_eq!(built.to_string().contains("MILLRACE_RESTORE_HOLD"), is_on);
        }
    }

    /// The brokers' container, and the ports of their Service.
    fn with_kafka(advertise: Option<&str>, create_topics: bool) -> (Value, Value) {
        let (owner, mut settings) = (Owner::example("gold"), Settings::example());
        settings.kafka_advertise = advertise.map(str::to_owned);
        settings.kafka_create_topics = create_topics;
        let ports = service(&owner, &settings)["spec"]["ports"].take();
        (container(&owner, &BrokerPoolSpec::default(), &settings), ports)
    }

    fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
        container["env"].as_array()?.iter().find(|variable| variable["name"] == name)?["value"].as_str()
    }

    #[test]
    fn kafkas_port_is_opened_in_the_pod_and_the_service_only_if_it_is_on() {
        let (broker, ports) = with_kafka(None, false);
        assert!(!format!("{broker}{ports}").to_lowercase().contains("kafka"));

        let (broker, ports) = with_kafka(Some("mq.example.com:9093"), false);
        assert_eq!(broker["ports"][2], json!({"name": "kafka", "containerPort": 9093}));
        assert_eq!(ports[1], json!({"name": "kafka", "port": 9093, "targetPort": "kafka"}));
        assert_eq!(variable(&broker, "MILLRACE_KAFKA_LISTEN"), Some("0.0.0.0:9093"));
        assert_eq!(variable(&broker, "MILLRACE_KAFKA_ADVERTISE"), Some("mq.example.com:9093"));
        assert_eq!(variable(&broker, "MILLRACE_KAFKA_CREATE_TOPICS"), None);
    }

    #[test]
    fn kafkas_clients_may_create_topics_without_the_brokers_port() {
        let (broker, _) = with_kafka(None, true);
        assert_eq!(variable(&broker, "MILLRACE_KAFKA_CREATE_TOPICS"), Some("true"));
        assert_eq!(variable(&broker, "MILLRACE_KAFKA_LISTEN"), None);
    }
}
