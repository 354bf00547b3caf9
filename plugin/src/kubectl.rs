//! Calling `kubectl`.

use std::{ffi::OsString, process::Stdio};

use anyhow::Context;
use tokio::process::Command;

/// `kubectl`, with the flags that choose the cluster and the user.
pub struct Kubectl(Vec<OsString>);

impl Kubectl {
    pub fn new(flags: Vec<OsString>) -> Self {
        Self(flags)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(&self.0).args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs `kubectl`, and gives its standard output. If it fails, the error is its standard error.
    pub async fn output(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let output = self.command(arguments).output().await.context("cannot run kubectl")?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// The namespace of the kube context.
    pub async fn namespace(&self) -> anyhow::Result<String> {
        let named = self
            .output(&["config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}"])
            .await?;
        Ok(if named.is_empty() { "default".into() } else { named })
    }
}

/// Whether RBAC has refused the call.
pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.to_string().to_lowercase().contains("forbidden")
}
