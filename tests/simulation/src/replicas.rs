//! Comparing the replicas' rows, once the faults and the clients have stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use millrace_api::proto::admin::ClusterStatus;
use millrace_client::{Bytes, Client};
use millrace_format::{GroupId, tables::Table};
use millrace_replication::is_machine_row;
use millrace_storage::Column;
use millrace_workload::{Finding, Wrong};
use tokio::time::sleep;

use crate::{cluster::Cluster, conditions::REPLICAS, machine::Machine};

/// The most comparisons before a difference is a finding. Moves, retention and compaction may still be at work.
const LOOKS: usize = 200;
const LOOK_EVERY: Duration = Duration::from_millis(530);

type Rows = BTreeMap<(usize, Vec<u8>), Bytes>;

pub async fn await_agreement(cluster: &Cluster, client: &Client) -> Option<Finding> {
    let mut finding = None;
    for _ in 0..LOOKS {
        finding = Some(match client.cluster_status().await {
            Ok(status) => find_strays(cluster, &status).or_else(|| compare(cluster))?,
            Err(error) => (Wrong::Stuck, error.to_string()),
        });
        sleep(LOOK_EVERY).await;
    }
    finding
}

/// A broker must have rows, those of Raft's logs included, of just as many partitions as the catalog gives it.
fn find_strays(cluster: &Cluster, status: &ClusterStatus) -> Option<Finding> {
    cluster.members().find_map(|machine| {
        let columns = Table::ALL.map(Column::Table).into_iter().chain([Column::Raft]);
        let rows = columns.flat_map(|column| machine.volume.borrow().rows(column));
        let stored = BTreeSet::from_iter(
            rows.filter_map(|(key, _)| GroupId::of_key(&key)).filter(|group| *group != GroupId::CATALOG),
        );
        let placed: u32 = status
            .nodes
            .iter()
            .filter(|node| node.address == machine.address())
            .map(|node| node.replicas)
            .sum();
        (stored.len() != placed as usize).then(|| {
            (
                Wrong::Stuck,
                format!("{} should have {placed} replicas, and has rows of {stored:?}", machine.name),
            )
        })
    })
}

/// The keys of all rows, for the digest. Values are left out, since their encryption does not follow from the seed.
pub fn keys(cluster: &Cluster) -> impl Iterator<Item = Vec<u8>> {
    cluster
        .members()
        .flat_map(|machine| rows(machine).into_values())
        .flat_map(Rows::into_keys)
        .map(|(_, key)| key)
}

fn compare(cluster: &Cluster) -> Option<Finding> {
    let mut groups = BTreeMap::<GroupId, Vec<(&str, Rows)>>::new();
    for machine in cluster.members() {
        rows(machine)
            .into_iter()
            .for_each(|(group, rows)| groups.entry(group).or_default().push((machine.name, rows)));
    }
    groups.into_iter().find_map(|(group, replicas)| {
        let wanted = if group == GroupId::CATALOG { cluster.members().count() } else { REPLICAS as usize };
        if replicas.len() != wanted {
            let names = Vec::from_iter(replicas.iter().map(|(name, _)| name));
            return Some((
                Wrong::Stuck,
                format!("{group} should have {wanted} replicas, and has rows on {names:?}"),
            ));
        }
        let (first, ours) = &replicas[0];
        replicas[1..].iter().find_map(|(other, theirs)| {
            let (table, key) =
                ours.keys().chain(theirs.keys()).find(|key| ours.get(key) != theirs.get(key))?;
            let row = key[GroupId::PREFIX_BYTES..].escape_ascii();
            Some((
                Wrong::Diverged,
                format!("{group} differs on {first} and {other} in {:?} row {row}", Table::ALL[*table]),
            ))
        })
    })
}

fn rows(machine: &Machine) -> BTreeMap<GroupId, Rows> {
    let mut groups = BTreeMap::<_, Rows>::new();
    for (index, table) in Table::ALL.into_iter().enumerate() {
        for (key, value) in machine.volume.borrow().rows(Column::Table(table)) {
            if table != Table::State || is_machine_row(&key[GroupId::PREFIX_BYTES..]) {
                groups.entry(GroupId::of_key(&key).unwrap()).or_default().insert((index, key), value);
            }
        }
    }
    groups
}
