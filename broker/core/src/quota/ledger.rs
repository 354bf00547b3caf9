//! What has been spent of each rate.
//!
//! A cost is the time that its rate takes to allow it. Each meter holds the instant at which all its costs are paid,
//! and is in debt while that is more than a second ahead. So a meter that has been idle allows a second's worth at once.

use std::time::{Duration, Instant};

use millrace_api::{TenantHash, TopicId};
use serde::{Deserialize, Serialize};

use crate::hash::HashMap;

const BURST: Duration = Duration::from_secs(1);
/// For this long after a meter has run into debt, the remaining batches of calls that were let in before are admitted.
const GRACE: Duration = Duration::from_secs(2);
/// Nodes hear of a cost at different times, so one may still see this much debt when another has let a call in.
const SKEW: Duration = Duration::from_millis(250);
/// Past this many meters, those that owe the least are forgotten.
const METERS: usize = 50_000;

/// One rate of one tenant or namespace. The rate is part of its name, so a changed quota begins without debt.
/// Nodes send these to each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Meter {
    TenantMessages { topic: TopicId, tenant: TenantHash, per_second: u64 },
    TenantBytes { topic: TopicId, tenant: TenantHash, per_second: u64 },
    NamespaceBytes { pool: String, namespace: String, per_second: u64 },
}

impl Meter {
    pub fn per_second(&self) -> u64 {
        let (Self::TenantMessages { per_second, .. }
        | Self::TenantBytes { per_second, .. }
        | Self::NamespaceBytes { per_second, .. }) = self;
        *per_second
    }
}

#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<Meter, Account>,
    /// The amounts that this node has spent and not yet reported to the others.
    untold: HashMap<Meter, u64>,
}

struct Account {
    paid_at: Instant,
    /// When the meter was last charged without being in debt.
    solvent_at: Instant,
}

impl Ledger {
    /// For how long the meter stays in debt. For a call that `was_let_in`, only a debt that has outlasted `GRACE` counts.
    pub fn debt(&self, meter: &Meter, was_let_in: bool, now: Instant) -> Option<Duration> {
        let account =
            self.accounts.get(meter).filter(|account| !was_let_in || now > account.solvent_at + GRACE)?;
        let ignored = if was_let_in { SKEW } else { Duration::ZERO };
        account.paid_at.checked_duration_since(now + BURST).filter(|debt| *debt > ignored)
    }

    /// Charges `amount` messages or bytes that this node has admitted.
    pub fn spend(&mut self, meter: &Meter, amount: u64, now: Instant) {
        if self.untold.len() < METERS || self.untold.contains_key(meter) {
            *self.untold.entry(meter.clone()).or_default() += amount;
        }
        self.handle_spent(meter.clone(), amount, now);
    }

    /// Charges what another node has admitted.
    pub fn handle_spent(&mut self, meter: Meter, amount: u64, now: Instant) {
        if self.accounts.len() >= METERS {
            self.forget_smaller_half();
        }
        let cost = Duration::from_secs_f64(amount as f64 / meter.per_second().max(1) as f64);
        let account = self.accounts.entry(meter).or_insert(Account { paid_at: now, solvent_at: now });
        if account.paid_at <= now + BURST + SKEW {
            account.solvent_at = now;
        }
        account.paid_at = account.paid_at.max(now) + cost;
    }

    /// The amounts to report to the other nodes. Also forgets the meters that are paid.
    pub fn poll_spent(&mut self, now: Instant) -> Vec<(Meter, u64)> {
        self.accounts.retain(|_, account| account.paid_at > now);
        self.untold.drain().collect()
    }

    fn forget_smaller_half(&mut self) {
        let mut times: Vec<_> = self.accounts.values().map(|account| account.paid_at).collect();
        let median = *times.select_nth_unstable(METERS / 2).1;
        self.accounts.retain(|_, account| account.paid_at > median);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn meter(tenant: u64) -> Meter {
        Meter::TenantMessages { topic: TopicId(1), tenant: TenantHash(tenant), per_second: 1000 }
    }

    #[test]
    fn a_large_request_is_admitted_whole_and_its_excess_is_debt() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.spend(&meter(0), 1000, now);
        assert_eq!(ledger.debt(&meter(0), false, now), None);
        ledger.spend(&meter(0), 5000, now);
        assert_eq!(ledger.debt(&meter(0), false, now), Some(5000 * MS));
        assert_eq!(ledger.debt(&meter(1), false, now), None);
        assert_eq!(ledger.debt(&meter(0), false, now + 5000 * MS), None);
    }

    #[test]
    fn the_rest_of_a_call_is_admitted_only_just_after_the_debt_began() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.spend(&meter(0), 9000, now);
        assert_eq!(ledger.debt(&meter(0), true, now + GRACE), None);
        ledger.spend(&meter(0), 1, now + GRACE);
        assert!(ledger.debt(&meter(0), true, now + GRACE + MS).is_some());
    }

    #[test]
    fn a_call_that_another_node_let_in_as_a_long_debt_ended_is_admitted_whole() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        ledger.handle_spent(meter(0), 6000, start + 50 * MS);
        let now = start + 5000 * MS;
        assert_eq!(ledger.debt(&meter(0), false, now), Some(50 * MS));
        for _ in 0..3 {
            assert_eq!(ledger.debt(&meter(0), true, now), None);
            ledger.spend(&meter(0), 2000, now);
        }
    }

    #[test]
    fn a_flood_of_tenants_is_bounded_and_frees_no_debtor() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.spend(&meter(0), 9000, now);
        (1..2 * METERS as u64).for_each(|tenant| ledger.spend(&meter(tenant), 1, now));
        assert!(ledger.accounts.len().max(ledger.untold.len()) <= METERS);
        assert!(ledger.debt(&meter(0), false, now).is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// Each node is offered a batch every few milliseconds, far beyond the quota, for 30 seconds.
        #[test]
        fn a_rate_holds_across_nodes_within_a_tenth(offers in prop::collection::vec((1..20u32, 40..100u64), 1..6)) {
            let (start, mut admitted) = (Instant::now(), 0);
            let mut ledgers: Vec<_> = offers.iter().map(|_| Ledger::default()).collect();
            for tick in 0..33_000 {
                let now = start + tick * MS;
                for (node, (every, count)) in offers.iter().enumerate() {
                    if tick % every == 0 && ledgers[node].debt(&meter(0), false, now).is_none() {
                        ledgers[node].spend(&meter(0), *count, now);
                        admitted += if tick >= 3000 { *count } else { 0 };
                    }
                    for (meter, amount) in if tick % 50 == 10 * node as u32 { ledgers[node].poll_spent(now) } else { Vec::new() } {
                        let others = ledgers.iter_mut().enumerate().filter(|(other, _)| *other != node);
                        others.for_each(|(_, ledger)| ledger.handle_spent(meter.clone(), amount, now));
                    }
                }
            }
            prop_assert!((27_000..=33_000).contains(&admitted), "{admitted}");
        }
    }
}
