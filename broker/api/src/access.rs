//! Who calls, and whom a topic's `access` admits.

use std::{fmt, sync::Arc};

use crate::{
    Error, ErrorKind, Name, Time,
    proto::admin::{Grants, TopicConfig},
};

const GRANTS: usize = 256;

/// Whoever made a request, once that has been proved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// It has shown the brokers' own certificate, or the broker asks for no proof.
    Administrator,
    Account(Arc<Account>),
}

/// The ServiceAccount that a token stands for.
#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    pub name: Name,
    pub expires: Time,
    /// Identifies the key that signed the token. The token counts only while that key is trusted.
    pub signer: u64,
}

/// What a person may do. Each role has a ServiceAccount of a reserved name, which has the role's rights in its
/// namespace and matches no entry of an access list. Kubernetes' RBAC decides who gets tokens for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Viewer,
    OnCall,
    /// It has every right, in every namespace. Its account counts only in the installation's namespace.
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::OnCall, Self::Admin];

    /// The name of the role's ClusterRole.
    pub fn name(self) -> &'static str {
        ["millrace-viewer", "millrace-on-call", "millrace-admin"][self as usize]
    }

    pub fn account(self) -> &'static str {
        ["millrace-role-viewer", "millrace-role-on-call", "millrace-role-admin"][self as usize]
    }

    /// The least role that has the right.
    pub fn with(right: Right) -> Self {
        match right {
            Right::DescribeTopic | Right::DescribeSubscription | Right::Locate => Self::Viewer,
            Right::Read | Right::Operate => Self::OnCall,
            Right::Publish | Right::Forget | Right::Consume | Right::Settle => Self::Admin,
        }
    }
}

impl Account {
    pub fn role(&self) -> Option<Role> {
        Role::ALL.into_iter().find(|role| role.account() == self.name.name)
    }

    /// The refusal of a role that may not do `what`.
    pub fn lacks(&self, role: Role, what: &str) -> Error {
        ErrorKind::Forbidden.because(format!("{self} may not {what}: that takes the role {}", role.name()))
    }
}

/// What a caller asks to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    DescribeTopic,
    Publish,
    Read,
    Forget,
    DescribeSubscription,
    /// Looking up where a subscription's partitions are, which every other right on it needs.
    Locate,
    Consume,
    /// Whatever shows or changes a subscription's failures, explains a message, moves its position, or holds a tenant.
    Operate,
    /// Ending or extending a lease, which stays possible once the subscription has lost its grant.
    Settle,
}

impl Right {
    pub fn is_on_topic(self) -> bool {
        matches!(self, Self::DescribeTopic | Self::Publish | Self::Read | Self::Forget)
    }

    /// In words that follow "may not".
    pub fn action(self) -> &'static str {
        match self {
            Self::DescribeTopic | Self::DescribeSubscription | Self::Locate => "see that",
            Self::Publish => "publish or cancel messages",
            Self::Read => "read messages",
            Self::Forget => "erase a subject",
            Self::Consume | Self::Settle => "consume messages",
            Self::Operate => "see or change failed messages, seek, or pause or skip a tenant",
        }
    }
}

impl Caller {
    /// The caller's account, or `None` if the caller has every right.
    pub fn limited(&self) -> Option<&Arc<Account>> {
        match self {
            Self::Account(account) if account.role() != Some(Role::Admin) => Some(account),
            _ => None,
        }
    }

    /// Fails if the caller is a limited account of another namespace.
    pub fn check_own_namespace(&self, namespace: &str) -> Result<(), Error> {
        match self.limited().filter(|account| account.name.namespace != namespace) {
            Some(account) => {
                Err(ErrorKind::Forbidden.because(format!("{account} may look into its own namespace only")))
            }
            None => Ok(()),
        }
    }

    /// The namespace of the caller's requests that name none.
    pub fn namespace(&self) -> &str {
        match self {
            Self::Administrator => "default",
            Self::Account(account) => &account.name.namespace,
        }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role() {
            Some(role) => write!(f, "the role {} of the namespace {}", role.name(), self.name.namespace),
            None => write!(f, "the ServiceAccount {}", self.name),
        }
    }
}

impl Grants {
    /// Whether `list`, of a topic in `home`, names the account. Without an `account`: any of its namespace.
    pub fn admit(list: Option<&Self>, home: &str, namespace: &str, account: Option<&str>) -> bool {
        let Some(list) = list else { return namespace == home };
        list.grants.iter().any(|grant| {
            let named = grant.service_account.as_deref();
            grant.namespace == namespace && named.zip(account).is_none_or(|(named, own)| named == own)
        })
    }
}

impl TopicConfig {
    pub(crate) fn check_access(&self) -> Result<(), crate::Fault> {
        for (field, list) in [
            ("access.publishers", &self.publishers),
            ("access.subscribers", &self.subscribers),
            ("access.admins", &self.admins),
        ] {
            let grants = list.as_ref().map_or(&[][..], |list| &list.grants);
            if grants.len() > GRANTS {
                return Err(crate::Fault::new(field, format!("it may have at most {GRANTS} entries")));
            }
            for grant in grants {
                Name::new(&grant.namespace, grant.service_account.as_deref().unwrap_or("default"))
                    .map_err(|error| crate::Fault::new(field, error))?;
            }
        }
        Ok(())
    }
}
