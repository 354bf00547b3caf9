//! Identifying callers and checking their rights, against this node's own copy of the catalog.

use std::{sync::Arc, time::Duration};

use millrace_api::{Caller, Error, ErrorKind, Result, Right, Role};
use millrace_core::catalog::Object;

use crate::{catalog::CatalogReplica, clock::WallClock, tokens::TokenKeys};

/// How often a waiting call's right is checked again. A token can expire, or the key file change,
/// with no change to the catalog.
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Access {
    /// The keys that verify tokens. With `None`, every caller is an administrator.
    pub token_keys: Option<TokenKeys>,
    /// The one namespace in which the account of [`Role::Admin`] counts.
    pub admin_namespace: Option<String>,
    pub catalog: Arc<CatalogReplica>,
    /// Token expiry is checked against the wall clock, not the node's own time, since the issuer uses a wall clock too.
    pub wall_clock: WallClock,
}

impl Access {
    /// Identifies the caller. A token takes precedence over a broker's certificate, since brokers relay others' calls.
    pub fn identify(&self, token: Option<&str>, is_broker: bool) -> Result<Caller> {
        match (&self.token_keys, token) {
            (Some(keys), Some(token)) => {
                let account = keys.current(&self.catalog.current())?.verify(token, (self.wall_clock)())?;
                if account.role() == Some(Role::Admin) && self.admin_namespace.as_ref() != Some(&account.name.namespace) {
                    return Err(ErrorKind::Forbidden.because(format!("{account} has no rights: that is not the brokers' --admin-namespace")));
                }
                Ok(Caller::Account(account))
            }
            (Some(_), None) if !is_broker => Err(ErrorKind::Unauthenticated.because(
                "send a ServiceAccount token with the audience millrace, as Authorization: Bearer or with --token-file",
            )),
            _ => Ok(Caller::Administrator),
        }
    }

    /// Checks that `caller` has `right` on `object`. Syncs the catalog before it refuses, as the
    /// local copy may be stale.
    pub async fn authorize(&self, caller: &Caller, right: Right, object: Object<'_>) -> Result<()> {
        match self.check(caller, right, object) {
            Err(error) if matches!(error.kind, ErrorKind::Forbidden | ErrorKind::NotFound) => {
                match self.catalog.sync().await {
                    Err(unsure) if error.kind == ErrorKind::NotFound => Err(unsure),
                    _ => self.check(caller, right, object),
                }
            }
            outcome => outcome,
        }
    }

    /// Resolves with the refusal once `caller` no longer has `right` on `object`.
    pub async fn revoked(&self, caller: &Caller, right: Right, object: Object<'_>) -> Error {
        let mut catalogs = self.catalog.watch();
        loop {
            if let Err(error) = self.check(caller, right, object) {
                return error;
            }
            let _ = tokio::time::timeout(LOOK_EVERY, catalogs.changed()).await;
        }
    }

    /// Like [`Self::authorize`], by this node's copy of the catalog as it is.
    pub fn check(&self, caller: &Caller, right: Right, object: Object<'_>) -> Result<()> {
        let catalog = self.catalog.current();
        if let (Caller::Account(account), Some(keys)) = (caller, &self.token_keys) {
            keys.current(&catalog)?.vouch_for(account, (self.wall_clock)())?;
        }
        catalog.authorize(caller, right, object)
    }
}
