//! The names of resources.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, excerpt};

pub const DEFAULT_POOL: &str = "default";

/// A namespace and a name, both valid in Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Result<Self> {
        Self::check_namespace(namespace)?;
        Self::check(name)?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// For a name by itself, such as a tier's or a pool's.
    pub fn check(name: &str) -> Result<()> {
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err(Error::invalid(format!(
                "{:?} is not a valid name: use up to 253 of a-z, 0-9, '-' and '.', with a letter or digit at each end",
                excerpt(name)
            )));
        }
        Ok(())
    }

    pub fn check_namespace(namespace: &str) -> Result<()> {
        if namespace.len() > 63 || !is_label(namespace) {
            return Err(Error::invalid(format!(
                "{:?} is not a valid namespace: use up to 63 of a-z, 0-9 and '-', with a letter or digit at each end",
                excerpt(namespace)
            )));
        }
        Ok(())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unqualified =
            || Error::invalid(format!("{:?} lacks its namespace: write NAMESPACE/NAME", excerpt(text)));
        text.split_once('/').ok_or_else(unqualified).and_then(|(namespace, name)| Self::new(namespace, name))
    }
}

fn is_label(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_that_kubernetes_takes() {
        for name in ["orders.v1", "orders-v1", "1orders", &"a".repeat(253)] {
            assert!(Name::new("shop", name).is_ok(), "{name}");
        }
        for name in ["", "Orders", "a..b", "-a", "a/b", "a b", &"a".repeat(254)] {
            assert!(Name::new("shop", name).is_err(), "{name}");
        }
        assert!(Name::new("a.b", "orders").is_err());
    }
}
