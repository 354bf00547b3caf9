//! Whom a broker lets in.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use futures::{FutureExt, future::BoxFuture};
use millrace_api::{Caller, Error, Name, Result, Right};
use millrace_server::{Broker, TokenKeys};
use millrace_sidecar::{LocalBroker, Registry};
use millrace_trust::Tls;

use crate::{global::Global, process::is_loopback};

#[derive(clap::Args)]
#[command(next_help_heading = "Security options (with --cert-file, --key-file and --ca-file for TLS)")]
#[group(id = "security")]
pub struct Args {
    /// Ask every caller for a token of this issuer, with the audience millrace
    #[arg(long, value_name = "URL", requires = "token_keys")]
    token_issuer: Option<String>,
    /// The issuer's public keys, as a JSON Web Key Set
    #[arg(long, value_name = "FILE", requires = "token_issuer")]
    token_keys: Option<PathBuf>,
    /// Ask every caller for a token of the Kubernetes cluster whose keys the operator hands in
    #[arg(long, conflicts_with = "token_issuer")]
    kubernetes_tokens: bool,
    /// The namespace whose ServiceAccount millrace-role-admin has every right [default: none]
    #[arg(long, value_name = "NAMESPACE", env = "MILLRACE_ADMIN_NAMESPACE")]
    pub admin_namespace: Option<String>,
    /// Listen beyond loopback without TLS or tokens: whoever reaches the port can do anything
    #[arg(long, conflicts_with_all = ["token_issuer", "kubernetes_tokens"])]
    pub insecure: bool,
}

impl Args {
    /// Fails if they would leave one of the `addresses` open to a network.
    pub fn resolve(
        &self,
        global: &Global,
        mut addresses: impl Iterator<Item = SocketAddr>,
    ) -> anyhow::Result<(Option<Tls>, Option<TokenKeys>)> {
        let tls = global.connect_options().tls()?;
        ensure!(
            tls.as_ref().is_none_or(|tls| tls.certificate().is_some()),
            "TLS needs --cert-file and --key-file besides --ca-file"
        );
        let keys = match (self.token_keys.clone(), self.token_issuer.clone()) {
            (Some(file), Some(issuer)) => Some(TokenKeys::in_file(file, issuer)?),
            _ => self.kubernetes_tokens.then(TokenKeys::in_catalog),
        };
        ensure!(
            keys.is_none() || tls.is_some(),
            "tokens need TLS: give --cert-file, --key-file and --ca-file"
        );
        if let Some(exposed) = addresses.find(|address| !is_loopback(*address)) {
            ensure!(
                keys.is_some() || self.insecure,
                "{exposed} is beyond loopback, which needs TLS (--cert-file, --key-file, --ca-file) and a token \
                 issuer (--token-issuer, --token-keys), or else --insecure"
            );
        }
        Ok((tls, keys))
    }
}

/// The broker, as the API in front of it sees it.
pub struct Behind(pub Broker);

impl LocalBroker for Behind {
    fn identify(&self, token: Option<&str>, is_broker: bool) -> Result<Caller> {
        self.0.identify(token, is_broker)
    }

    fn authorize<'a>(
        &'a self,
        caller: &'a Caller,
        right: Right,
        name: &'a Name,
    ) -> BoxFuture<'a, Result<()>> {
        self.0.authorize(caller, right, name).boxed()
    }

    fn revoked<'a>(&'a self, caller: &'a Caller, right: Right, name: &'a Name) -> BoxFuture<'a, Error> {
        self.0.revoked(caller, right, name).boxed()
    }

    fn metrics(&self) -> BoxFuture<'_, Registry> {
        self.0.metrics().boxed()
    }
}
