//! Clusters of real processes, under the faults that Kubernetes brings.
#![cfg(target_os = "linux")]

mod backups;
mod bulk;
mod clocks;
mod failover;
mod faults;
mod identity;
mod leaks;
mod memory;
mod placement;
mod quotas;
mod records;
mod recovery;
mod routes;
mod storage;
mod subscriptions;
mod tenants;
