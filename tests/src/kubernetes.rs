//! The throwaway cluster of `tests/cluster`, which is removed when its handle is dropped.

use std::time::Duration;

use serde_json::Value;
use tokio::{
    process::Command,
    sync::{Mutex, MutexGuard, OnceCell},
};

use crate::{Output, Release, binaries, repository, run, skip, within};

/// There is one cluster at a time.
static TURN: Mutex<()> = Mutex::const_new(());
pub(crate) const PATIENCE: Duration = Duration::from_secs(240);

pub struct Kubernetes {
    _turn: MutexGuard<'static, ()>,
    previous_image: OnceCell<String>,
}

impl Kubernetes {
    /// `None`, with the reason on standard error, where there can be no cluster.
    pub async fn start() -> Option<Self> {
        Self::start_with(&[]).await
    }

    /// Like [`Self::start`]. A sandbox then has IPv6 and no IPv4.
    pub async fn start_on_ipv6() -> Option<Self> {
        Self::start_with(&[("KUBE_SANDBOX_IPV6", "1")]).await
    }

    async fn start_with(environment: &[(&str, &str)]) -> Option<Self> {
        let check = run(cluster().arg("check"), "").await;
        if !check.success {
            skip(&format!("no Kubernetes: {}", check.stderr.trim()));
            return None;
        }
        let this = Self { _turn: TURN.lock().await, previous_image: OnceCell::new() };
        run(cluster().arg("up").envs(environment.iter().copied()), "").await.ok();
        run(cluster().arg("images").arg(binaries()), "").await.ok();
        Some(this)
    }

    /// Whether it is `tests/kube-sandbox`, whose pods reach a process that [`Self::command`] starts.
    pub fn is_sandbox(&self) -> bool {
        std::env::var_os("MILLRACE_TEST_KUBECONFIG").is_none_or(|path| path.is_empty())
    }

    /// The `repository:tag` of `millrace` or `shop`.
    pub async fn image(&self, name: &str) -> String {
        run(cluster().args(["image-name", name]), "").await.ok().trim().to_owned()
    }

    /// Loads an image with kcat and a shell, and gives its name. Only the sandbox has one.
    pub async fn kcat_image(&self) -> String {
        run(cluster().arg("kcat-image"), "").await.ok().trim().to_owned()
    }

    /// Makes a namespace that admits only pods of the `restricted` Pod Security level.
    pub async fn restricted_namespace(&self, name: &str) {
        self.kubectl(&format!("create namespace {name}"), "").await.ok();
        self.kubectl(&format!("label namespace {name} pod-security.kubernetes.io/enforce=restricted"), "")
            .await
            .ok();
    }

    /// Installs the chart into `millrace-system`. `values` are as for `--set`.
    pub async fn install(&self, values: &[&str]) {
        self.restricted_namespace("millrace-system").await;
        self.helm("install", values).await;
    }

    /// The `repository:tag` of a release's image, which is loaded first if need be.
    pub async fn image_of(&self, release: Release) -> String {
        match release {
            Release::This => self.image("millrace").await,
            Release::Previous => {
                let load = async || run(cluster().arg("previous-image").arg(release.folder()), "").await.ok();
                self.previous_image.get_or_init(load).await.trim().to_owned()
            }
        }
    }

    /// `verb` is `install` or `upgrade`.
    pub async fn helm(&self, verb: &str, values: &[&str]) {
        self.helm_with(Release::This, verb, values).await;
    }

    pub async fn helm_with(&self, release: Release, verb: &str, values: &[&str]) {
        let image = self.image_of(release).await;
        let (repository, tag) = image.rsplit_once(':').unwrap();
        let mut helm = self.command(&format!("helm {verb} -n millrace-system --wait millrace"));
        helm.arg(match release {
            Release::This => "charts/millrace".into(),
            Release::Previous => release.folder().join("chart"),
        });
        helm.args(["--set-string", &format!("image.repository={repository},image.tag={tag}")]);
        run(helm.args(values.iter().flat_map(|value| ["--set", value])), "").await.ok();
    }

    /// kubectl or helm, with arguments that are split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = cluster();
        command.arg("run").args(line.split(' '));
        command
    }

    pub async fn kubectl(&self, arguments: &str, input: &str) -> Output {
        run(&mut self.command(&format!("kubectl {arguments}")), input).await
    }

    /// Runs `kubectl millrace`, with the plugin that was built beside the test.
    pub async fn plugin(&self, arguments: &str, input: &str) -> Output {
        run(&mut self.plugin_command(arguments), input).await
    }

    pub fn plugin_command(&self, arguments: &str) -> tokio::process::Command {
        let mut command = self.command(&format!("kubectl millrace {arguments}"));
        command.env("PATH", format!("{}:{}", binaries().display(), std::env::var("PATH").unwrap()));
        command
    }

    /// Waits for an Event about something in `shop`, and gives its note.
    pub async fn await_event(&self, kind: &str, name: &str, reason: &str) -> String {
        let events = format!(
            "-n shop events --field-selector reason={reason},involvedObject.kind={kind},involvedObject.name={name}"
        );
        let found = self.await_object(&events, "has an entry", |events| events["items"][0].is_object()).await;
        found["items"][0]["message"].as_str().unwrap().to_owned()
    }

    /// Applies manifests in the namespace `shop`.
    pub async fn apply(&self, manifests: &str) -> Output {
        self.kubectl("apply -n shop -f -", manifests).await
    }

    /// `null` if it is not there.
    pub async fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"), "").await.stdout)
            .unwrap_or_default()
    }

    /// Deletes objects that come back under their names, and waits until the old ones are gone. kubectl's own wait
    /// never ends if one is replaced between its look and its watch.
    pub async fn replace(&self, what: &str, grace_seconds: u32) {
        let uids = |found: &Value| -> Vec<_> {
            let objects = found["items"].as_array().map_or(std::slice::from_ref(found), Vec::as_slice);
            objects
                .iter()
                .filter_map(|object| object["metadata"]["uid"].as_str().map(str::to_owned))
                .collect()
        };
        let old = uids(&self.get(what).await);
        self.kubectl(&format!("delete {what} --wait=false --grace-period {grace_seconds}"), "").await.ok();
        self.await_object(what, "is replaced", |found| uids(found).iter().all(|uid| !old.contains(uid)))
            .await;
    }

    pub async fn await_object(&self, what: &str, until: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        within(PATIENCE, &format!("{what} {until}"), async || self.get(what).await, wanted).await
    }

    /// Waits until a resource's condition is true for this reason, and gives its message.
    pub async fn await_condition(&self, what: &str, condition: &str, reason: &str) -> String {
        let find = |object: &Value| {
            let conditions = object["status"]["conditions"].as_array()?;
            let found = conditions.iter().find(|c| c["type"] == condition && c["status"] == "True")?;
            (found["reason"] == reason
                && object["status"]["observedGeneration"] == object["metadata"]["generation"])
                .then(|| found["message"].as_str().unwrap().to_owned())
        };
        let until = format!("is {condition} with {reason}");
        find(&self.await_object(what, &until, |object| find(object).is_some()).await).unwrap()
    }

    /// The names of the running pods that `selection`, such as `-n shop -l a=b`, finds.
    pub async fn pods(&self, selection: &str) -> Vec<String> {
        let pods = self.get(&format!("pods {selection} --field-selector status.phase=Running")).await;
        let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
        pods["items"].as_array().unwrap().iter().map(name).collect()
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in [
                "kubectl get pods,millrace --all-namespaces --no-headers -o custom-columns=NS:.metadata.namespace,NAME:.metadata.name,PHASE:.status.phase,WHY:.status.conditions[0].message",
                "kubectl get events --all-namespaces --field-selector type=Warning",
                "kubectl logs -n millrace-system -l app.kubernetes.io/name=millrace --prefix --tail 30",
            ] {
                let output = self.command(line).as_std_mut().output();
                eprintln!(
                    "$ {line}\n{}",
                    String::from_utf8_lossy(&output.map(|o| o.stdout).unwrap_or_default())
                );
            }
        }
        let _ = cluster().arg("down").as_std_mut().output();
    }
}

fn cluster() -> Command {
    let mut command = Command::new(repository().join("tests/cluster"));
    command.current_dir(repository());
    command
}
