//! A token of one of the roles' ServiceAccounts, in a file that the command follows.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use millrace_api::Role;

use crate::kubectl::{Kubectl, is_forbidden};

/// The shortest that Kubernetes issues. Once a role is taken away, this is how long it can still be used here.
const LIFETIME: &str = "--duration=10m";
const RENEW_EVERY: Duration = Duration::from_secs(120);

pub struct Token {
    role: Role,
    namespace: String,
    pub file: PathBuf,
}

impl Token {
    /// `home` is the installation's namespace, and `namespace` the command's. The file goes into `folder`.
    pub async fn of_strongest_role(
        kubectl: &Kubectl,
        home: &str,
        namespace: &str,
        folder: &Path,
    ) -> anyhow::Result<Self> {
        for role in Role::ALL.into_iter().rev() {
            let namespace = if role == Role::Admin { home } else { namespace };
            let token = Self { role, namespace: namespace.to_owned(), file: folder.join("token") };
            match token.write(kubectl).await {
                Ok(()) => return Ok(token),
                Err(error) if is_forbidden(&error) => {}
                Err(error) if error.to_string().contains("not found") => bail!(
                    "the namespace {namespace} has no ServiceAccount {}: the operator creates it once there is a Topic or a \
                     Subscription, and no broker runs 0.1",
                    role.account()
                ),
                Err(error) => return Err(error),
            }
        }
        bail!(
            "you have no role of Millrace in the namespace {namespace}. Choose another with -n, or ask for {} or {}:\n\
             kubectl create rolebinding NAME -n {namespace} --clusterrole {1} --user YOU",
            Role::Viewer.name(),
            Role::OnCall.name()
        )
    }

    pub async fn keep_fresh<T>(&self, kubectl: &Kubectl) -> T {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            if let Err(error) = self.write(kubectl).await {
                eprintln!("warning: cannot renew the token of the role {}: {error:#}", self.role.name());
            }
        }
    }

    async fn write(&self, kubectl: &Kubectl) -> anyhow::Result<()> {
        let call =
            ["create", "token", self.role.account(), "-n", &self.namespace, "--audience=millrace", LIFETIME];
        let next = self.file.with_extension("next");
        fs::write(&next, kubectl.output(&call).await?)?;
        Ok(fs::rename(next, &self.file)?)
    }
}
