//! Sharing something scarce among callers, so that the one who takes the most is refused first.
//!
//! Anyone may take of the first three quarters. Beyond those, an account must hold less than is free, and in the last
//! eighth so must its namespace, which can have any number of accounts. Callers without an account are not told apart.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use millrace_api::{Account, Caller, Name};
use parking_lot::Mutex;

pub struct Shares {
    total: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    all: usize,
    accounts: HashMap<Name, usize>,
    namespaces: HashMap<String, usize>,
}

/// It is given back when it is dropped.
pub struct Share {
    shares: Arc<Shares>,
    account: Option<Arc<Account>>,
    amount: usize,
}

impl Shares {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, held: Mutex::default() })
    }

    /// One unit, if the caller may have it.
    pub fn take(self: &Arc<Self>, caller: &Caller) -> Option<Share> {
        let mut held = self.held.lock();
        held.admits(self.total, caller).then(|| self.grant(&mut held, caller, 1))
    }

    pub fn admits(&self, caller: &Caller) -> bool {
        self.held.lock().admits(self.total, caller)
    }

    /// Counts what the caller has already, even beyond the total.
    pub fn count(self: &Arc<Self>, caller: &Caller, amount: usize) -> Share {
        self.grant(&mut self.held.lock(), caller, amount)
    }

    /// Whether the caller is known, and its namespace holds nothing.
    pub fn is_newcomer(&self, caller: &Caller) -> bool {
        caller
            .limited()
            .is_some_and(|account| !self.held.lock().namespaces.contains_key(&account.name.namespace))
    }

    /// Whether twice the total is held.
    pub fn is_overrun(&self) -> bool {
        self.held.lock().all >= 2 * self.total
    }

    fn grant(self: &Arc<Self>, held: &mut Held, caller: &Caller, amount: usize) -> Share {
        let account = caller.limited().cloned();
        held.change(account.as_deref(), amount as isize);
        Share { shares: self.clone(), account, amount }
    }
}

impl Held {
    fn admits(&self, total: usize, caller: &Caller) -> bool {
        let free = total.saturating_sub(self.all);
        let is_modest = |held: Option<&usize>| held.is_none_or(|held| *held < free);
        free > 0
            && caller.limited().is_none_or(|account| {
                (free > total / 4 || is_modest(self.accounts.get(&account.name)))
                    && (free > total / 8 || is_modest(self.namespaces.get(&account.name.namespace)))
            })
    }

    fn change(&mut self, account: Option<&Account>, by: isize) {
        self.all = self.all.saturating_add_signed(by);
        if let Some(Account { name, .. }) = account {
            change(&mut self.accounts, name, by);
            change(&mut self.namespaces, &name.namespace, by);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shares.held.lock().change(self.account.as_deref(), -(self.amount as isize));
    }
}

fn change<K: Hash + Eq + Clone>(counts: &mut HashMap<K, usize>, key: &K, by: isize) {
    match counts.get_mut(key) {
        Some(count) if count.saturating_add_signed(by) == 0 => _ = counts.remove(key),
        Some(count) => *count = count.saturating_add_signed(by),
        None => counts.extend((by > 0).then(|| (key.clone(), by as usize))),
    }
}

#[cfg(test)]
mod tests {
    use millrace_api::Time;

    use super::*;

    fn caller(namespace: &str, name: &str) -> Caller {
        Caller::Account(
            Account { name: Name::new(namespace, name).unwrap(), expires: Time(0), signer: 0 }.into(),
        )
    }

    #[test]
    fn neither_an_account_nor_a_namespace_can_take_everything() {
        let shares = Shares::new(256);
        let fill = |caller: Caller| std::iter::from_fn(|| shares.take(&caller)).collect::<Vec<_>>();
        let first = fill(caller("noisy", "first"));
        let others: Vec<_> =
            (0..100).flat_map(|number| fill(caller("noisy", &format!("a{number}")))).collect();
        let quiet = fill(caller("quiet", "app"));
        assert_eq!([first.len(), others.len(), quiet.len()], [192, 32, 16]);

        drop((first, others, quiet));
        assert_eq!(fill(Caller::Administrator).len(), 256);
        assert!(shares.held.lock().accounts.is_empty());
    }
}
