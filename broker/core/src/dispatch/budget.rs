//! The memory that all of a node's schedules share.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// What any one line may hold, however short memory is.
const LEAST_LINE_BYTES: usize = 48;
/// About what a tenant with a backlog costs, with its lane and its first message.
const TENANT_BYTES: usize = 400;

/// A cheap handle.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { limit: bytes, used: Arc::default() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

/// What one schedule has taken of the budget. Dropping it gives that back.
#[derive(Debug)]
pub struct Account {
    budget: Budget,
    used: usize,
}

impl Account {
    pub fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), used: 0 }
    }

    /// A line may have an eighth of what is free. One long line thus leaves most to the others, and
    /// many lines can use nearly all.
    pub fn allows_line(&self, bytes: usize) -> bool {
        bytes <= LEAST_LINE_BYTES || bytes <= self.budget.limit.saturating_sub(self.budget.used()) / 8
    }

    /// How many tenants a schedule tells apart.
    pub fn tenants(&self) -> usize {
        (self.budget.limit / TENANT_BYTES).max(2)
    }

    /// How many messages are kept ready beyond one for each lane.
    pub fn lookahead(&self) -> usize {
        (self.budget.limit / 4096).min(1024)
    }

    /// A lane of so many bytes has enough for its workers until a refill has brought more.
    pub fn long_line(&self) -> usize {
        4 * self.lookahead()
    }

    /// So many messages take long enough to scan one by one that other tenants would notice.
    pub fn long_scan(&self) -> u64 {
        100 * self.lookahead() as u64
    }

    pub fn resize(&mut self, before: usize, after: usize) {
        if before != after {
            self.used = self.used + after - before;
            self.budget.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.resize(self.used, 0);
    }
}
