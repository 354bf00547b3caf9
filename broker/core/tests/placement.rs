//! The catalog's placement, as nodes come and go.

use std::collections::BTreeSet;

use millrace_api::{ErrorKind, Format, Name, Result, Time, proto::admin::TopicConfig};
use millrace_core::catalog::{Catalog, Command, Declared, Entry, Health, Node, NodeId, Phase};
use proptest::{prelude::*, test_runner::RngSeed};

#[derive(Default)]
struct Cluster(Catalog);

impl Cluster {
    fn run(&mut self, command: Command) -> Result<()> {
        self.apply(&self.0.decide(Time(1), command, &[]))
    }

    fn apply(&mut self, entry: &Entry) -> Result<()> {
        self.0.apply(Time(1), entry).map(|(next, _)| self.0 = next)
    }

    fn join(&mut self, id: u64, address: u64, zone: &str) {
        let (peer_address, pool) = (format!("node-{address}:1"), "default".into());
        let node = Node {
            id: NodeId(id),
            peer_address,
            pool,
            pool_size: 3,
            zone: zone.into(),
            format: 2,
            ..Node::default()
        };
        self.run(Command::Register(node)).expect("it may join");
    }

    fn declare(&mut self, name: &str, partitions: u32, replication_factor: Option<u32>) -> Result<()> {
        let name = Name::new("default", name)?;
        let config =
            TopicConfig { partitions, replication_factor, pool: "default".into(), ..Default::default() };
        self.run(Command::Apply {
            resources: vec![Declared::Topic(name.clone(), config)],
            away: Vec::new(),
        })?;
        let topic = self.0.topics[&name].clone();
        self.run(Command::Confirm { topic: topic.id, step: topic.step })
    }

    /// Carries out moves until there are none, and gives how many there were.
    fn settle(&mut self, health: &dyn Fn(NodeId) -> Health) -> usize {
        let mut total = 0;
        loop {
            let moves = self.0.plan(health, &|_, _| true);
            total += moves.len();
            assert!(moves.len() <= 32 && total < 2000, "moves are not bounded");
            if moves.is_empty() {
                return total;
            }
            self.run(Command::Move(moves)).expect("moves never fail");
            for (topic, placement) in self.0.clone().placements().filter(|(_, p)| p.phase == Phase::Moving) {
                let done =
                    Command::Moved { topic: topic.id, partition: placement.id, version: placement.version };
                self.run(done).expect("moves never fail");
            }
        }
    }

    fn of(nodes: u64) -> Self {
        let mut cluster = Self::default();
        (1..=nodes).for_each(|id| cluster.join(id, id, ""));
        cluster
    }

    fn nodes_of_first(&self) -> BTreeSet<u64> {
        self.0.placements().next().expect("there is a topic").1.nodes().map(|node| node.0).collect()
    }
}

fn up(_: NodeId) -> Health {
    Health::Up
}

fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
    counts.clone().max().unwrap_or(0) - counts.min().unwrap_or(0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn replicas_and_leaders_even_out_after_growing_and_draining(
        topics in proptest::collection::vec((1..12u32, 1..=3u32), 1..6),
        added in 1..4u64,
    ) {
        let mut cluster = Cluster::of(3);
        for (index, (partitions, factor)) in topics.iter().enumerate() {
            cluster.declare(&format!("t{index}"), *partitions, Some(*factor)).unwrap();
        }
        (4..4 + added).for_each(|id| cluster.join(id, id, ""));
        cluster.settle(&up);
        cluster.run(Command::Drain { node: NodeId(1), drain: true }).unwrap();
        cluster.settle(&up);

        let (catalog, nodes) = (&cluster.0, (2..4 + added).map(NodeId));
        prop_assert_eq!(catalog.replicas_on(NodeId(1)), 0);
        prop_assert!(spread(nodes.clone().map(|node| catalog.replicas_on(node))) <= 1);
        let led = |node| catalog.placements().filter(|(_, p)| p.replicas[0].node == node).count();
        prop_assert!(spread(nodes.map(led)) <= 2);
        for (_, placement) in catalog.placements() {
            prop_assert_eq!(placement.nodes().collect::<BTreeSet<_>>().len(), placement.factor as usize);
        }
    }
}

#[test]
fn replicas_go_to_different_zones_once_there_are_any() {
    let mut cluster = Cluster::default();
    (1..=3).for_each(|id| cluster.join(id, id, "a"));
    cluster.declare("t", 6, None).unwrap();
    cluster.join(4, 4, "b");
    cluster.join(5, 5, "c");
    cluster.settle(&up);
    assert_eq!([1, 2, 3, 4, 5].map(|node| cluster.0.replicas_on(NodeId(node))), [2, 2, 2, 6, 6]);
}

#[test]
fn a_node_that_is_away_keeps_its_replicas_and_a_dead_one_is_replaced_only_by_a_spare() {
    let mut cluster = Cluster::of(3);
    cluster.declare("t", 1, None).unwrap();
    let first_is = |health| move |node| if node == NodeId(1) { health } else { Health::Up };
    cluster.settle(&first_is(Health::Dead));
    assert_eq!(cluster.nodes_of_first(), [1, 2, 3].into());
    cluster.join(4, 4, "");
    assert_eq!(cluster.settle(&first_is(Health::Away)), 0);
    cluster.settle(&first_is(Health::Dead));
    assert_eq!(cluster.nodes_of_first(), [2, 3, 4].into());
}

#[test]
fn a_new_node_at_an_old_address_takes_over_unless_the_old_one_has_only_moved() {
    for (old_returns, expected) in [(false, [2, 3, 9]), (true, [1, 2, 3])] {
        let mut cluster = Cluster::of(3);
        cluster.declare("t", 1, None).unwrap();
        cluster.join(9, 1, "");
        if old_returns {
            cluster.join(1, 4, "");
        }
        cluster.settle(&up);
        assert_eq!(cluster.nodes_of_first(), expected.into());
        let voters = cluster.0.voters(&[1, 2, 3].map(NodeId), &up);
        assert_eq!(voters.into_iter().map(|node| node.0).collect::<BTreeSet<_>>(), expected.into());
    }
}

#[test]
fn a_late_report_of_an_earlier_move_erases_no_replica() {
    let mut cluster = Cluster::of(3);
    cluster.declare("t", 1, None).unwrap();
    let mut versions = Vec::new();
    for (new, address) in [(8, 1), (9, 1)] {
        cluster.join(new, address, "");
        cluster.run(Command::Move(cluster.0.plan(&up, &|_, _| true))).unwrap();
        versions.extend(cluster.0.placements().map(|(topic, p)| (topic.id, p.id, p.version)));
    }
    let (topic, partition, version) = versions[0];
    cluster.run(Command::Moved { topic, partition, version }).unwrap();
    assert_eq!([1, 8, 9].map(|node| cluster.0.replicas_on(NodeId(node))), [1; 3]);
}

#[test]
fn a_topic_waits_for_the_brokers_that_its_pool_is_meant_to_have() {
    let mut cluster = Cluster::of(2);
    assert_eq!(cluster.declare("t", 1, None).unwrap_err().kind, ErrorKind::Unavailable);
    assert_eq!(cluster.declare("t", 1, Some(5)).unwrap_err().kind, ErrorKind::Conflict);
    cluster.declare("t", 1, Some(2)).unwrap();
}

#[test]
fn partitions_without_a_leader_hold_up_no_repair() {
    let mut cluster = Cluster::of(3);
    cluster.declare("a", 48, None).unwrap();
    cluster.declare("b", 1, None).unwrap();
    cluster.join(9, 1, "");
    let last = cluster.0.topics.values().map(|topic| topic.id).max();
    let moves = cluster.0.plan(&up, &|topic, _| Some(topic) == last);
    assert_eq!(moves.iter().map(|planned| Some(planned.topic)).collect::<Vec<_>>(), [last]);
}

/// Three nodes, and a command that creates the topic `t` with six partitions of one replica.
fn three_nodes_and_a_topic() -> (Cluster, Command) {
    let mut cluster = Cluster::default();
    (1..=3).for_each(|id| cluster.join(id, id, ""));
    let config = TopicConfig {
        partitions: 6,
        replication_factor: Some(1),
        pool: "default".into(),
        ..Default::default()
    };
    let resources = vec![Declared::Topic(Name { namespace: "default".into(), name: "t".into() }, config)];
    (cluster, Command::Apply { resources, away: Vec::new() })
}

#[test]
fn replicas_place_partitions_where_the_leader_chose() {
    let (mut cluster, command) = three_nodes_and_a_topic();
    // Left to itself, a replica would use all three nodes.
    cluster.apply(&cluster.0.decide(Time(1), command, &[NodeId(1), NodeId(3)])).unwrap();
    let nodes: Vec<_> = cluster.0.placements().flat_map(|(_, placement)| placement.nodes()).collect();
    assert_eq!(nodes, [NodeId(2); 6]);
}

#[test]
fn a_choice_that_the_catalog_has_outdated_changes_nothing_and_can_be_made_again() {
    let (mut cluster, command) = three_nodes_and_a_topic();
    let early = cluster.0.decide(Time(1), command.clone(), &[]);
    cluster.run(Command::Drain { node: NodeId(2), drain: true }).unwrap();
    assert!(cluster.apply(&early).unwrap_err().kind.is_transient());
    assert!(cluster.0.topics.is_empty());

    cluster.run(command).unwrap();
    assert_eq!([1, 2, 3].map(|id| cluster.0.replicas_on(NodeId(id))), [3, 0, 3]);
}

#[test]
fn a_finalized_catalog_registers_no_node_that_reads_only_an_older_format() {
    let (mut cluster, _) = three_nodes_and_a_topic();
    cluster.run(Command::Finalize(Format::V2)).unwrap();
    cluster.run(Command::Finalize(Format::V1)).unwrap();
    let node = |format| Command::Register(Node { id: NodeId(4), format, ..Node::default() });
    assert_eq!(cluster.run(node(1)).unwrap_err().kind, ErrorKind::Conflict);
    cluster.run(node(2)).unwrap();
}

/// With four nodes, no node has a replica of every partition, so some handovers need a third node between them.
#[test]
fn leaders_end_up_level_in_whichever_order_moves_end() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut ids = [1, 2, 3, 4];
        let mut topics = [2, 3, 2, 1, 2, 2];
        random.shuffle(&mut ids);
        random.shuffle(&mut topics);
        let mut cluster = Cluster::default();
        ids[..3].iter().for_each(|id| cluster.join(*id, *id, ""));
        for (index, partitions) in topics.into_iter().enumerate() {
            cluster.declare(&format!("t{index}"), partitions, None).unwrap();
        }
        cluster.join(ids[3], ids[3], "");
        // Moves end in any order, and the next are planned meanwhile.
        for _ in 0..40 {
            cluster.run(Command::Move(cluster.0.plan(&up, &|_, _| true))).unwrap();
            let catalog = cluster.0.clone();
            let moving: Vec<_> = catalog.placements().filter(|(_, p)| p.phase == Phase::Moving).collect();
            if let Some((topic, p)) = random.choice(moving) {
                cluster.run(Command::Moved { topic: topic.id, partition: p.id, version: p.version }).unwrap();
            }
        }
        cluster.settle(&up);
        let led = |id| cluster.0.placements().filter(|(_, p)| p.replicas[0].node == NodeId(id)).count();
        assert_eq!(ids.map(led), [3; 4]);
    }
}
