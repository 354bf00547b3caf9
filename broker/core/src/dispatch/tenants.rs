//! The tenants that have a backlog.
//!
//! Beyond the number that memory allows, further tenants share one record, and so one turn. None of them gets
//! a record of its own until the shared one is empty, or a tenant's keys would be in two lanes.

use std::ops::{Index, Range};

use millrace_api::{Offset, TenantHash};

use super::budget::Account;
use crate::hash::HashMap;

/// Stands for a tenant for as long as it has a backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub u32);

impl TenantId {
    pub const SHARED: Self = Self(0);
}

#[derive(Debug, Default)]
pub struct Tenant {
    pub name: Box<str>,
    pub hash: TenantHash,
    /// The tenant's unsettled messages. Too high if retention has removed messages that were spilled.
    backlog: u64,
    /// How many of the tenant's messages are leased, or picked to be.
    pub out: u32,
    newest: Offset,
}

#[derive(Debug)]
pub struct Tenants {
    ids: HashMap<TenantHash, TenantId>,
    records: Vec<Tenant>,
    free: Vec<TenantId>,
    total: u64,
}

impl Index<TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        &self.records[id.0 as usize]
    }
}

impl Tenants {
    pub fn new() -> Self {
        Self { ids: HashMap::default(), records: vec![Tenant::default()], free: Vec::new(), total: 0 }
    }

    pub fn find(&self, hash: TenantHash) -> Option<TenantId> {
        self.ids.get(&hash).copied()
    }

    /// `None` for the record that tenants share.
    pub fn hash(&self, id: TenantId) -> Option<TenantHash> {
        (id != TenantId::SHARED).then(|| self[id].hash)
    }

    pub fn overflows(&self) -> bool {
        self[TenantId::SHARED].backlog > 0
    }

    /// Adds a run of messages to the tenant's backlog, and returns its record. A tenant that is `named` by a
    /// tier or a pause always has a record of its own.
    pub fn add(
        &mut self,
        name: &str,
        hash: TenantHash,
        named: bool,
        run: Range<Offset>,
        account: &mut Account,
    ) -> TenantId {
        let id = match self.find(hash) {
            Some(id) => id,
            None if !named && (!account.allows_tenant() || self.overflows()) => TenantId::SHARED,
            None => self.register(name, hash),
        };
        account.set_tenants(self.ids.len());
        self.extend(id, run);
        id
    }

    /// Adds a run of messages to the backlog of an existing record.
    pub fn extend(&mut self, id: TenantId, run: Range<Offset>) {
        let tenant = &mut self.records[id.0 as usize];
        let count = run.end.0 - run.start.0;
        (tenant.backlog, tenant.newest) = (tenant.backlog + count, Offset(run.end.0 - 1));
        self.total += count;
    }

    pub fn subtract(&mut self, id: TenantId, count: u64, account: &mut Account) {
        let tenant = &mut self.records[id.0 as usize];
        tenant.backlog -= count;
        self.total -= count;
        if tenant.backlog == 0 && count > 0 && id != TenantId::SHARED {
            self.ids.remove(&std::mem::take(tenant).hash);
            self.free.push(id);
            account.set_tenants(self.ids.len());
        }
    }

    pub fn count_out(&mut self, id: TenantId, change: i32) {
        let out = &mut self.records[id.0 as usize].out;
        *out = out.saturating_add_signed(change);
    }

    /// Empties the backlog of each tenant that has no message from `offset` on. All before `offset` must be settled.
    pub fn clear_before(&mut self, offset: Offset, account: &mut Account) {
        for id in (0..self.records.len() as u32).map(TenantId) {
            if self[id].newest < offset {
                self.subtract(id, self[id].backlog, account);
            }
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Each record that has a backlog, with its number of messages.
    pub fn backlogs(&self) -> impl Iterator<Item = (TenantId, u64)> {
        (0..)
            .map(TenantId)
            .zip(self.records.iter().map(|tenant| tenant.backlog))
            .filter(|(_, backlog)| *backlog > 0)
    }

    pub fn total_of_one(&self, id: TenantId) -> u64 {
        self[id].backlog
    }

    fn register(&mut self, name: &str, hash: TenantHash) -> TenantId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.records.push(Tenant::default());
            TenantId(self.records.len() as u32 - 1)
        });
        self.records[id.0 as usize] = Tenant { name: name.into(), hash, ..Tenant::default() };
        self.ids.insert(hash, id);
        id
    }
}
