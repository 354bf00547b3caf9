//! The shop on Kubernetes: its workers, and orders for them.

use std::fs;

use tempfile::TempDir;
use tokio::process::Command;

use crate::{Kubernetes, Process, binaries, eventually, kubernetes::PATIENCE, run, shop};

const ORDERS_PER_ROUND: usize = 400;
const EVENTS_PER_ORDER: usize = 2;
pub const RESTRICTED_APP: &str = ", securityContext: {runAsNonRoot: true, runAsUser: 65532, \
    allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}";

/// The manifests of the shop's groups, with one pod each.
pub async fn workers(kube: &Kubernetes) -> String {
    let image = format!("\"{}\"{RESTRICTED_APP}", kube.image("shop").await);
    // The report is made from the pods' logs, so the pods have to stay.
    let workers = fs::read_to_string(shop("workers.yaml"))
        .unwrap()
        .replace("minReplicas: 0", "minReplicas: 1")
        .replace("maxReplicas: 10", "maxReplicas: 1");
    workers.replace("\"localhost/shop:dev\"", &image)
}

/// Places orders through a worker's sidecar.
pub struct Shop<'a> {
    kube: &'a Kubernetes,
    pod: String,
    dir: TempDir,
    rounds: usize,
}

impl<'a> Shop<'a> {
    pub async fn open(kube: &'a Kubernetes) -> Self {
        let pod = kube.pods("-n shop -l millrace.dev/group=shipping-gold").await.remove(0);
        Self { kube, pod, dir: TempDir::new().unwrap(), rounds: 0 }
    }

    pub fn events(&self) -> usize {
        self.rounds * ORDERS_PER_ROUND * EVENTS_PER_ORDER
    }

    /// How many publishes had to be sent again.
    pub fn retries(&self) -> usize {
        fs::read_to_string(self.dir.path().join("placed")).unwrap().matches("trying again").count()
    }

    /// Places a round of orders, and has `trouble` happen once it is under way.
    pub async fn sells_through(&mut self, trouble: impl AsyncFnOnce()) {
        let line = format!(
            "kubectl exec -n shop {} -c app -- shop orders --orders {ORDERS_PER_ROUND} --per-second 200",
            self.pod
        );
        let mut orders = Process::spawn(&mut self.kube.command(&line), &self.dir.path().join("placed"));
        let under_way = self.events() + ORDERS_PER_ROUND / 4;
        eventually(
            "orders are placed",
            async || orders.log().matches("\"step\"").count(),
            |placed| *placed >= under_way,
        )
        .await;
        trouble().await;
        assert!(orders.exit_within(PATIENCE).await.success());
        self.rounds += 1;
    }

    /// Gives how many events were handled more than once.
    pub async fn has_shipped_everything_in_order(&self) -> usize {
        let status = format!("exec -n shop {} -c millrace -- millrace status shipping -o json", self.pod);
        let backlog =
            async || self.kube.kubectl(&status, "").await.json()["subscriptions"][0]["backlog"].take();
        eventually("shipping has no backlog", backlog, |backlog| backlog == 0).await;
        let mut report = Command::new(binaries().join("shop"));
        report.current_dir(&self.dir).args(["report", "placed"]);
        for pod in self.kube.pods("-n shop -l millrace.dev/subscription=shipping").await {
            let handled = self.kube.kubectl(&format!("logs -n shop {pod} -c app"), "").await.ok();
            fs::write(self.dir.path().join(&pod), handled).unwrap();
            report.arg(pod);
        }
        let report = run(&mut report, "").await.ok();
        let figure = |label| report.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok());
        assert_eq!(["events confirmed", "lost", "out of order"].map(figure), [self.events(), 0, 0].map(Some));
        figure("handled again (at least once)").unwrap()
    }
}
