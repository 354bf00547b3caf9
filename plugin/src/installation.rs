//! Finding Millrace in the cluster.

use anyhow::{anyhow, ensure};

use crate::kubectl::{Kubectl, is_forbidden};

/// The chart lets users reach these pods, and no others.
const BROKERS: [&str; 3] = ["millrace-default-0", "millrace-default-1", "millrace-default-2"];

pub struct Installation {
    pub namespace: String,
}

impl Installation {
    /// The webhook's configuration is the one object outside namespaces that names the installation's.
    pub async fn find(kubectl: &Kubectl) -> anyhow::Result<Self> {
        let namespace = "--output=jsonpath={.webhooks[0].clientConfig.service.namespace}";
        let found = kubectl
            .output(&[
                "get",
                "mutatingwebhookconfiguration/millrace-sidecar",
                "--ignore-not-found",
                namespace,
            ])
            .await;
        let namespace = found.map_err(explain)?;
        ensure!(
            !namespace.is_empty(),
            "Millrace's chart is not installed in this cluster: see `kubectl config current-context`"
        );
        Ok(Self { namespace })
    }

    /// The name that every certificate of the brokers has.
    pub fn host(&self) -> String {
        format!("millrace.{}.svc", self.namespace)
    }

    /// The authorities of the brokers' certificate, in PEM.
    pub async fn authorities(&self, kubectl: &Kubectl) -> anyhow::Result<String> {
        kubectl
            .output(&[
                "get",
                "-n",
                &self.namespace,
                "configmap/millrace-ca",
                r"--output=jsonpath={.data.ca\.crt}",
            ])
            .await
            .map_err(explain)
    }

    /// The pods of the brokers that run, those that are ready first.
    pub async fn brokers(&self, kubectl: &Kubectl) -> anyhow::Result<Vec<String>> {
        let columns =
            "--output=custom-columns=:.status.containerStatuses[0].ready,:.status.phase,:.metadata.name";
        let call = [
            &["get", "pods", "-n", &self.namespace, "--ignore-not-found", "--no-headers", columns][..],
            &BROKERS,
        ]
        .concat();
        let table = kubectl.output(&call).await.map_err(explain)?;
        let running = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [ready, "Running", name] => Some((ready != "true", name.to_owned())),
            _ => None,
        };
        let mut pods: Vec<_> = table.lines().filter_map(running).collect();
        pods.sort();
        ensure!(
            !pods.is_empty(),
            "no broker runs. The first Topic starts them; if there is one, see `kubectl get mpool -n {} -o wide`",
            self.namespace
        );
        Ok(pods.into_iter().map(|(_, name)| name).collect())
    }
}

/// Adds the cure to a refusal of anything that reaching the brokers takes.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    match is_forbidden(&error) {
        true => anyhow!(
            "you may not reach the brokers: have one of your groups added to the chart's rbac.connectGroups\n{error}"
        ),
        false => error,
    }
}
