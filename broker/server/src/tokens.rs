//! The keys that sign callers' tokens.

use std::{path::PathBuf, sync::Arc};

use millrace_api::{ErrorKind, Result};
use millrace_core::catalog::Catalog;
use millrace_trust::{Followed, Keys};
use parking_lot::Mutex;

/// Where the keys that sign callers' tokens come from. A cheap handle.
#[derive(Clone)]
pub struct TokenKeys(Arc<Source>);

enum Source {
    File(Followed<Keys>),
    /// The catalog's key set as last seen, with its parsed form as a cache.
    Catalog(Mutex<Option<(Arc<str>, Arc<Keys>)>>),
}

impl TokenKeys {
    pub fn in_file(path: PathBuf, issuer: String) -> Result<Self> {
        let followed = Followed::new(vec![path], move |files| Keys::parse(&files[0], Some(&issuer)))?;
        Ok(Self(Source::File(followed).into()))
    }

    /// Uses the keys that an administrator has stored in the catalog.
    pub fn in_catalog() -> Self {
        Self(Source::Catalog(Mutex::default()).into())
    }

    pub(crate) fn current(&self, catalog: &Catalog) -> Result<Arc<Keys>> {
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
