//! The memory that all of a node's schedules share.
//!
//! Lines are counted in bytes. Tenants, and messages that are up, cannot spill, and are counted one by one. Each of the
//! three may take about the budget's size.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The bytes that any one line may hold, however short memory is.
const LEAST_LINE_BYTES: usize = 48;
/// About how many bytes a tenant with a backlog costs, with its lane and its first message.
const TENANT_BYTES: usize = 400;
/// How many tenants each schedule may tell apart, however many other schedules have.
const LEAST_TENANTS: usize = 16;
/// About how many bytes a message costs that is ready, out or backing off.
const UP_BYTES: usize = 400;
/// However small the budget, this many messages may be up before any lane has to wait.
const LEAST_UP: usize = 50_000;
const UP_PER_LANE: u32 = 250_000;

/// A handle on the node's budget. Clones share it.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Totals>);

#[derive(Debug, Default)]
struct Totals {
    limit: AtomicUsize,
    /// The amounts in use, indexed by [`Kind`].
    used: [AtomicUsize; 4],
}

#[derive(Clone, Copy)]
enum Kind {
    LineBytes,
    Tenants,
    Up,
    Schedules,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Totals { limit: bytes.into(), ..Totals::default() }))
    }

    /// Changes the limit. Memory that is in use beyond a lower limit stays until it is given back.
    pub fn resize(&self, bytes: usize) {
        self.0.limit.store(bytes, Relaxed);
    }

    /// The bytes of all lines.
    pub fn used(&self) -> usize {
        self.total(Kind::LineBytes)
    }

    fn limit(&self) -> usize {
        self.0.limit.load(Relaxed)
    }

    fn total(&self, kind: Kind) -> usize {
        self.0.used[kind as usize].load(Relaxed)
    }
}

/// One schedule's part of the budget, which is given back when the account is dropped.
#[derive(Debug)]
pub struct Account {
    budget: Budget,
    /// The amounts in use, indexed by [`Kind`].
    used: [usize; 4],
}

impl Account {
    pub fn new(budget: &Budget) -> Self {
        let mut account = Self { budget: budget.clone(), used: [0; 4] };
        account.change(Kind::Schedules, 0, 1);
        account
    }

    /// Whether a line may grow to `bytes`: up to an eighth of the free budget. One long line thus leaves most
    /// to the others, and many lines can use nearly all.
    pub fn allows_line(&self, bytes: usize) -> bool {
        bytes <= LEAST_LINE_BYTES || bytes <= self.budget.limit().saturating_sub(self.budget.used()) / 8
    }

    /// Whether the schedule may tell one more tenant apart.
    pub fn allows_tenant(&self) -> bool {
        let most = (self.budget.limit() / TENANT_BYTES).max(2);
        self.budget.total(Kind::Tenants) < most || self.used[Kind::Tenants as usize] < most.min(LEAST_TENANTS)
    }

    /// Whether a lane that has `up` messages up may have another. Once the node has too many, each schedule
    /// and each lane still gets an equal share, so that none waits for another's failures.
    pub fn allows_up(&self, up: u32) -> bool {
        let most = (self.budget.limit() / UP_BYTES).max(LEAST_UP);
        let share = |kind| (most / self.budget.total(kind).max(1)).max(1);
        // A tenant's first message is counted with the tenant.
        let further = |count: &dyn Fn(Kind) -> usize| count(Kind::Up).saturating_sub(count(Kind::Tenants));
        up < UP_PER_LANE
            && (further(&|kind| self.budget.total(kind)) < most
                || further(&|kind| self.used[kind as usize]) < share(Kind::Schedules)
                || (up as usize) < share(Kind::Tenants))
    }

    /// How many messages are kept ready beyond one for each lane. All schedules together keep half of what may be up.
    pub fn lookahead(&self) -> usize {
        let bytes_each = (2 * UP_BYTES * self.budget.total(Kind::Schedules)).max(4096);
        let limit = self.budget.limit();
        if limit >= 1024 * bytes_each { 1024 } else { limit / bytes_each }
    }

    /// The bytes at which a lane has enough messages for its workers until a refill has brought more.
    pub fn long_line(&self) -> usize {
        4 * self.lookahead()
    }

    /// The number of messages that takes so long to scan one by one that other tenants would notice.
    pub fn long_scan(&self) -> u64 {
        100 * self.lookahead() as u64
    }

    /// Notes that a line's capacity has changed.
    pub fn resize(&mut self, before: usize, after: usize) {
        self.change(Kind::LineBytes, before, after);
    }

    pub fn set_tenants(&mut self, count: usize) {
        self.change(Kind::Tenants, self.used[Kind::Tenants as usize], count);
    }

    pub fn raise(&mut self) {
        self.change(Kind::Up, 0, 1);
    }

    pub fn finish(&mut self) {
        self.change(Kind::Up, 1, 0);
    }

    fn change(&mut self, kind: Kind, before: usize, after: usize) {
        if before != after {
            self.used[kind as usize] = self.used[kind as usize] + after - before;
            self.budget.0.used[kind as usize].fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.0.used.iter().zip(self.used).for_each(|(total, own)| _ = total.fetch_sub(own, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_share_the_tenants_and_each_keeps_a_few() {
        let budget = Budget::new(1000 * TENANT_BYTES);
        let (mut large, mut small) = (Account::new(&budget), Account::new(&budget));
        large.set_tenants(1000);
        assert_eq!([large.allows_tenant(), small.allows_tenant()], [false, true]);
        small.set_tenants(LEAST_TENANTS);
        assert!(!small.allows_tenant());
        drop(large);
        assert!(small.allows_tenant());
    }

    #[test]
    fn with_too_many_messages_up_only_the_lanes_beyond_their_share_wait() {
        let mut account = Account::new(&Budget::new(0));
        account.set_tenants(10);
        (0..LEAST_UP + 10).for_each(|_| account.raise());
        let share = LEAST_UP as u32 / 10;
        assert_eq!([account.allows_up(share - 1), account.allows_up(share)], [true, false]);
        account.finish();
        assert!(account.allows_up(share));
    }

    #[test]
    fn one_schedules_tenants_and_failures_leave_another_its_share() {
        let budget = Budget::new(0);
        let (mut crowded, quiet) = (Account::new(&budget), Account::new(&budget));
        crowded.set_tenants(LEAST_UP);
        (0..LEAST_UP).for_each(|_| crowded.raise());
        assert!(crowded.allows_up(1));
        (0..LEAST_UP).for_each(|_| crowded.raise());
        assert_eq!([crowded.allows_up(1), quiet.allows_up(1000)], [false, true]);
    }

    #[test]
    fn many_schedules_together_keep_ready_no_more_than_the_budget() {
        let budget = Budget::new(40 << 20);
        let mut accounts = vec![Account::new(&budget)];
        assert_eq!(accounts[0].lookahead(), 1024);
        accounts.extend((1..1000).map(|_| Account::new(&budget)));
        assert!(accounts.iter().map(|account| account.lookahead() * UP_BYTES).sum::<usize>() <= 20 << 20);
    }
}
