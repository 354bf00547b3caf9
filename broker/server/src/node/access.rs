//! Telling who calls, and whether they may, from this node's own copy of the catalog.

use std::{path::PathBuf, sync::Arc, time::Duration};

use millrace_api::{Caller, Error, ErrorKind, Result, Right, Time};
use millrace_core::catalog::{Catalog, Object};
use millrace_trust::{Followed, Keys};
use parking_lot::Mutex;

use super::Node;

/// For what no change of the catalog announces: a token's expiry, and a new file of keys.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Where the keys that sign callers' tokens come from. A cheap handle.
#[derive(Clone)]
pub struct TokenKeys(Arc<Source>);

enum Source {
    File(Followed<Keys>),
    /// The catalog's, as they were last parsed.
    Catalog(Mutex<Option<(Arc<str>, Arc<Keys>)>>),
}

impl TokenKeys {
    pub fn in_file(path: PathBuf, issuer: String) -> Result<Self> {
        let followed = Followed::new(vec![path], move |files| Keys::parse(&files[0], Some(&issuer)))?;
        Ok(Self(Source::File(followed).into()))
    }

    /// Those that an administrator has put there.
    pub fn in_catalog() -> Self {
        Self(Source::Catalog(Mutex::default()).into())
    }

    fn current(&self, catalog: &Catalog) -> Result<Arc<Keys>> {
        let mut parsed = match &*self.0 {
            Source::File(followed) => return Ok(followed.get()),
            Source::Catalog(parsed) => parsed.lock(),
        };
        match &*parsed {
            Some((set, keys)) if *set == catalog.token_keys => Ok(keys.clone()),
            _ => {
                let keys = Keys::parse(catalog.token_keys.as_bytes(), None).map_err(|_| {
                    ErrorKind::Unavailable
                        .because("the brokers wait for the operator to give them the keys of tokens")
                })?;
                Ok(parsed.insert((catalog.token_keys.clone(), keys.into())).1.clone())
            }
        }
    }
}

impl std::fmt::Debug for TokenKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TokenKeys")
    }
}

impl Node {
    /// A token counts before a certificate, since a broker passes on the calls of others.
    pub fn identify(&self, token: Option<&str>, is_broker: bool) -> Result<Caller> {
        match (&self.options.token_keys, token) {
            (Some(keys), Some(token)) => {
                keys.current(&self.catalog.current())?.verify(token, wall_clock()).map(Caller::Account)
            }
            (Some(_), None) if !is_broker => Err(ErrorKind::Unauthenticated.because(
                "send a ServiceAccount token with the audience millrace, as Authorization: Bearer or with --token-file",
            )),
            _ => Ok(Caller::Administrator),
        }
    }

    /// Makes sure of its copy of the catalog before it refuses.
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

    /// Resolves once a caller that had the right has it no longer.
    pub async fn revoked(&self, caller: &Caller, right: Right, object: Object<'_>) -> Error {
        let mut catalogs = self.catalog.watch();
        loop {
            if let Err(error) = self.check(caller, right, object) {
                return error;
            }
            let _ = tokio::time::timeout(LOOK_EVERY, catalogs.changed()).await;
        }
    }

    fn check(&self, caller: &Caller, right: Right, object: Object<'_>) -> Result<()> {
        let catalog = self.catalog.current();
        if let (Caller::Account(account), Some(keys)) = (caller, &self.options.token_keys) {
            keys.current(&catalog)?.vouch_for(account, wall_clock())?;
        }
        catalog.authorize(caller, right, object)
    }
}

#[expect(clippy::disallowed_methods, reason = "a token's issuer goes by the wall clock, and no data does")]
fn wall_clock() -> Time {
    Time::now()
}
