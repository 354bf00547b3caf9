"""Classic groups: who may join, and how the members share the partitions."""

import pytest
from confluent_kafka import ConsumerGroupState, KafkaError

from support.clients import await_shares, numbered, poll_until, values
from support.manifests import subscription, topic
from support.waiting import PATIENCE_SECONDS, eventually


@pytest.fixture
def group(broker, name):
    """A Partitioned Subscription, and a topic of the same name with four partitions."""
    broker.apply(topic(name, partitions=4), subscription(name, "Partitioned"))
    return name


def assert_each_record_reaches_one_member(clients, group, members):
    producer = clients.producer()
    for partition in range(4):
        producer.send_all(group, numbered(5, 5 * partition), partition=partition)
    producer.confirmed()
    poll_until("every record is read", members, lambda: sum(len(member.records) for member in members) >= 20)
    assert sorted(value for member in members for value in values(member.records)) == sorted(numbered(20))
    assert all({record.partition() for record in member.records} == member.partitions for member in members)


def describe(clients, group):
    return clients.admin().describe_consumer_groups([group])[group].result(PATIENCE_SECONDS)


def test_an_eager_rebalance_takes_every_partition_back_and_deals_them_again(clients, group):
    first = clients.member(group)
    await_shares([first], 4)
    second = clients.member(group)
    await_shares([first, second], 4)
    assert sorted(first.revoked) == [0, 1, 2, 3]
    assert_each_record_reaches_one_member(clients, group, [first, second])


def test_a_cooperative_rebalance_takes_back_only_the_partitions_that_move(clients, group):
    first = clients.member(group, partition_assignment_strategy="cooperative-sticky")
    await_shares([first], 4)
    second = clients.member(group, partition_assignment_strategy="cooperative-sticky")
    await_shares([first, second], 4)
    assert sorted(first.revoked) == sorted(second.partitions)
    assert_each_record_reaches_one_member(clients, group, [first, second])


def test_members_behind_different_sidecars_share_the_partitions(broker, processes, clients, group):
    members = [clients.member(group, at=processes.sidecar(broker).kafka) for _ in range(2)]
    await_shares(members, 4)
    assert_each_record_reaches_one_member(clients, group, members)


def test_the_partitions_of_a_member_that_leaves_go_to_the_others(clients, group):
    staying, leaving = clients.member(group), clients.member(group)
    await_shares([staying, leaving], 4)
    leaving.close()
    await_shares([staying], 4)
    assert len(describe(clients, group).members) == 1


def test_a_member_that_falls_silent_is_removed_after_its_session_timeout(clients, group):
    silent = clients.connection()
    join = {"GroupId": group, "SessionTimeoutMs": 6000, "ProtocolType": "test", "Protocols": [{"Name": "test"}]}
    joined = silent.call("JoinGroup", 3, **join, RebalanceTimeoutMs=6000)
    member = {"GroupId": group, "GenerationId": joined["GenerationId"], "MemberId": joined["MemberId"]}
    assert silent.call("SyncGroup", 3, **member)["ErrorCode"] == 0

    eventually(
        "the member is removed", lambda: not silent.call("DescribeGroups", 4, Groups=[group])["Groups"][0]["Members"]
    )
    assert silent.call("Heartbeat", 3, **member)["ErrorCode"] == KafkaError.UNKNOWN_MEMBER_ID


def test_a_static_member_restarts_without_a_rebalance(clients, group):
    staying, restarting = (clients.member(group, group_instance_id=instance) for instance in ["a", "b"])
    await_shares([staying, restarting], 4)
    held, revoked = set(restarting.partitions), list(staying.revoked)
    restarting.close()
    restarted = clients.member(group, group_instance_id="b")
    await_shares([staying, restarted], 4)
    assert (restarted.partitions, staying.revoked, staying.lost) == (held, revoked, [])


def test_a_static_member_is_fenced_by_another_with_its_id(clients, group):
    old = clients.member(group, group_instance_id="a")
    await_shares([old], 4)
    await_shares([clients.member(group, group_instance_id="a")], 4)
    assert "fenced" in old.first_error().str().lower()


def test_a_member_with_no_strategy_in_common_is_refused(clients, group):
    await_shares([clients.member(group, partition_assignment_strategy="range")], 4)
    other = clients.member(group, partition_assignment_strategy="roundrobin")
    assert other.first_error().code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL


def test_a_group_is_listed_and_described_with_its_members(clients, group):
    await_shares([clients.member(group, client_id="packer")], 4)
    listed = clients.admin().list_consumer_groups().result(PATIENCE_SECONDS)
    assert group in [each.group_id for each in listed.valid]
    described = describe(clients, group)
    assert described.state == ConsumerGroupState.STABLE
    assert [(each.client_id, len(each.assignment.topic_partitions)) for each in described.members] == [("packer", 4)]


def assert_refused(member):
    member.first_error()
    assert (member.partitions, member.records) == (set(), [])


@pytest.mark.parametrize(
    "spec",
    [{"delivery": "Partitioned", "filter": {"types": ["message"]}}, {"delivery": "Keyed"}],
    ids=["filter", "keyed"],
)
def test_a_subscription_that_a_classic_group_cannot_serve_refuses_its_members(broker, clients, name, spec):
    broker.apply(topic(name), subscription(name, **spec))
    broker.publish(name, [b"v"])
    assert_refused(clients.member(name))


def test_a_subscription_with_native_members_refuses_kafkas(broker, clients, group):
    broker.publish(group, [b"v"])
    assert broker.receive(group, member="native")
    assert_refused(clients.member(group))


def test_a_paused_subscription_lets_its_group_join_once_it_is_resumed(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Partitioned", paused=True))
    broker.publish(name, [b"v"])
    member = clients.member(name)
    assert member.poll(1.5) is None
    assert member.partitions == set()
    broker.apply(subscription(name, "Partitioned"))
    assert values(member.take(1)) == [b"v"]


def test_a_group_that_is_named_many_times_is_described_once(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Partitioned"))
    groups = clients.connection().call("DescribeGroups", 4, Groups=[name] * 1000)["Groups"]
    assert [(group["GroupId"], group["GroupState"]) for group in groups] == [(name, "Empty")]
