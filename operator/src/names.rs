//! Every name, label and port that the operator gives out.

use xxhash_rust::xxh3::xxh3_64;

pub const OPERATOR: &str = "millrace-operator";
pub const FINALIZER: &str = "millrace.dev/catalog";
pub use millrace_api::DEFAULT_POOL;
/// The Service at which any broker answers.
pub const SERVICE: &str = "millrace";
/// The ConfigMap from which brokers learn their peers and their cluster.
pub const CLUSTER: &str = "millrace-cluster";
/// The ConfigMap of the deletions that the brokers have yet to hear of.
pub const LEFTOVERS: &str = "millrace-leftovers";
/// The Secret of the certificate authority, and the ConfigMap with its certificate.
pub const AUTHORITY: &str = "millrace-ca";
/// The Secret of the brokers' certificate, unless the user names another.
pub const TLS: &str = "millrace-tls";
pub const WEBHOOK: &str = "millrace-sidecar";
pub const SIDECAR: &str = "millrace";
/// The container of a BackupPlan's Job.
pub const BACKUP_CONTAINER: &str = "backup";
/// Where a broker, a sidecar and a backup's Job find their certificates or their token.
pub const CREDENTIALS_MOUNT: &str = "/var/run/secrets/millrace";

pub const PORT: u16 = 7070;
pub const PEER_PORT: u16 = 7071;
/// For Kafka's protocol: a broker's, with TLS, and a sidecar's, on loopback.
pub const KAFKA_PORT: u16 = 9093;
pub const SIDECAR_KAFKA_PORT: u16 = 9092;
/// The hosts by which a client calls the brokers through a port-forward.
pub const FORWARDED_HOSTS: [&str; 2] = ["localhost", "127.0.0.1"];

pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
pub const POOL_LABEL: &str = "millrace.dev/pool";
pub const GROUP_LABEL: &str = "millrace.dev/group";
pub const SUBSCRIPTION_LABEL: &str = "millrace.dev/subscription";
pub const BACKUP_PLAN_LABEL: &str = "millrace.dev/backup-plan";

pub const INJECT_LABEL: &str = "millrace.dev/inject";
pub const GROUPS_ANNOTATION: &str = "millrace.dev/consumer-groups";
pub const RESOURCES_ANNOTATION: &str = "millrace.dev/sidecar-resources";
pub const KAFKA_ANNOTATION: &str = "millrace.dev/kafka";
/// On a broker's pod: the image that was asked for, which an admission webhook may have rewritten since.
pub const IMAGE_ANNOTATION: &str = "millrace.dev/image";
/// On the default pool: the chart's `defaultPool`, as the pool last took it.
pub const CHART_SPEC_ANNOTATION: &str = "millrace.dev/chart-spec";
/// On a BackupPlan's Job: what it is for, as JSON.
pub const RUN_ANNOTATION: &str = "millrace.dev/run";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

const LABEL_LENGTH: usize = 63;
/// A StatefulSet's name goes into a label, with a hash of its revision behind it.
const STATEFUL_SET_LENGTH: usize = 52;
/// A Job's name goes into a label too, so only this much of its plan's name fits.
const PLAN_LENGTH: usize = 24;

pub fn broker_url(namespace: &str) -> String {
    format!("https://{}:{PORT}", broker_host(namespace))
}

/// The name that every broker goes by.
pub fn broker_host(namespace: &str) -> String {
    format!("{SERVICE}.{namespace}.svc")
}

/// The names in the brokers' certificate: [`broker_host`] first, and then the others that a client may call.
pub fn broker_hosts(namespace: &str, external: &[String]) -> Vec<String> {
    let host = broker_host(namespace);
    let inside = [host.clone(), host + ".cluster.local", format!("{SERVICE}.{namespace}")];
    [&inside[..], &FORWARDED_HOSTS.map(Into::into), external].concat()
}

/// The name of a pool's StatefulSet and of its headless Service.
pub fn of_pool(pool: &str) -> String {
    let name = format!("millrace-{pool}");
    if name.len() <= STATEFUL_SET_LENGTH && !name.contains('.') {
        name
    } else {
        shortened(&name, STATEFUL_SET_LENGTH)
    }
}

/// The name of a plan's Job. The hash of the plan's `uid` keeps apart the plans whose names begin alike, and
/// a plan from a deleted one of the same name.
pub fn of_job(plan: &str, uid: &str, task: &str, number: u64) -> String {
    let start: String = plan.replace('.', "-").chars().take(PLAN_LENGTH).collect();
    format!("{start}-{task}-{:08x}-{number}", xxh3_64(uid.as_bytes()) >> 32)
}

/// A resource's name, made fit to be a label's value or a Deployment's name.
pub fn short(name: &str) -> String {
    if name.len() <= LABEL_LENGTH { name.to_owned() } else { shortened(name, LABEL_LENGTH) }
}

/// The hash keeps apart the names that differ only in what is cut or replaced.
fn shortened(name: &str, length: usize) -> String {
    let hash = format!("-{:010x}", xxh3_64(name.as_bytes()) >> 24);
    let start: String = name.replace('.', "-").chars().take(length - hash.len()).collect();
    start + &hash
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_do_not_fit_stay_distinct() {
        let [a, b] = ['a', 'b'].map(|last| format!("{}{last}", "x".repeat(252)));
        assert_ne!(short(&a), short(&b));
        assert_eq!((short(&a).len(), of_pool(&a).len()), (LABEL_LENGTH, STATEFUL_SET_LENGTH));
        assert_eq!((short("orders.v1"), of_pool("gold-v1")), ("orders.v1".into(), "millrace-gold-v1".into()));
        assert!(of_pool("gold.v1").starts_with("millrace-gold-v1-"));
    }

    #[test]
    fn the_jobs_of_plans_with_long_names_fit_a_label_and_stay_distinct() {
        let [a, b] = ["a", "b"].map(|uid| of_job(&"x".repeat(253), uid, "restore", u64::MAX));
        assert!(a != b && a.len() <= LABEL_LENGTH, "{a}");
    }
}
