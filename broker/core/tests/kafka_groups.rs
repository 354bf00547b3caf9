//! For how long a partition remembers the offset of a Kafka group that no subscription declares.

use std::time::Duration;

use millrace_api::{Format, Offset, Time, proto::broker::Routes};
use millrace_core::{
    partition::{Command, Committed, Committer, Config, GROUPS_STAY_FOR, Log, OffsetChange, Partition, Step},
    tables::MemoryTables,
};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Default)]
struct Replica {
    partition: Partition,
    tables: MemoryTables,
}

impl Replica {
    fn new() -> Self {
        let (mut replica, routes) = (Self::default(), Routes { epoch: 1, ..Routes::default() });
        let config = Config { step: Step(1), routes, format: Format::V2, ..Config::default() };
        replica.apply(0, Command::Configure(config.into()));
        replica
    }

    fn apply(&mut self, day: u32, command: Command) {
        let applied = self.partition.apply(time(day), command, &self.tables).expect("the rows are whole");
        self.tables.write(applied.changes);
    }

    fn change(&mut self, day: u32, group: &str, change: OffsetChange) {
        self.apply(day, Command::GroupOffset((committer(day, group), change).into()));
    }

    fn offset(&self, day: u32, group: &str) -> Option<Offset> {
        let last = committer(day, group).last_commit(Log(&self.tables)).expect("the rows are whole");
        last.map(|committed| committed.offset)
    }
}

fn time(day: u32) -> Time {
    Time(1_800_000_000_000) + DAY * day
}

fn committer(day: u32, group: &str) -> Committer {
    Committer { group: format!("shop/{group}"), subscription: None, idle_before: time(day) - GROUPS_STAY_FOR }
}

fn commit() -> OffsetChange {
    OffsetChange::Commit(Committed { offset: Offset(5), metadata: String::new() })
}

#[test]
fn a_group_is_forgotten_after_seven_days_without_a_sign_of_it() {
    let mut replica = Replica::new();
    replica.change(0, "idle", commit());
    replica.change(0, "live", commit());
    replica.change(6, "live", OffsetChange::Touch);
    let offsets = |day| ["idle", "live"].map(|group| replica.offset(day, group));
    assert_eq!(offsets(7), [Some(Offset(5)); 2]);
    assert_eq!(offsets(8), [None, Some(Offset(5))]);
    assert_eq!(offsets(14), [None; 2]);
}

#[test]
fn a_new_group_deletes_the_rows_of_forgotten_ones() {
    let mut replica = Replica::new();
    replica.change(0, "idle", commit());
    let rows = replica.tables.iter().count();
    replica.change(8, "new", commit());
    assert_eq!(replica.offset(8, "new"), Some(Offset(5)));
    assert_eq!(replica.tables.iter().count(), rows);
}
