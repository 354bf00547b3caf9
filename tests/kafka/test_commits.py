"""A classic group's committed offsets are the position of its Subscription."""

from urllib.error import HTTPError

import pytest
from confluent_kafka import OFFSET_INVALID, ConsumerGroupTopicPartitions, KafkaException, TopicPartition

from support.api import data
from support.clients import numbered, values
from support.manifests import subscription, topic
from support.waiting import PATIENCE_SECONDS, eventually


@pytest.fixture
def offsets(broker, name):
    """The offsets of ten messages in the topic `name`, which has a Partitioned Subscription of that name."""
    broker.apply(topic(name), subscription(name, "Partitioned"))
    return [each["offset"] for each in broker.publish(name, numbered(10))]


def test_the_lag_is_the_backlog(broker, clients, name, offsets):
    member = clients.member(name, enable_auto_commit=False)
    records = member.take(10)
    assert broker.subscription(name)["backlog"] == 10
    member.commit(records[6], asynchronous=False)
    broker.await_counts(name, backlog=3, removed=0)


def test_a_commit_shows_the_autoscaler_that_there_is_a_worker(broker, clients, name, offsets):
    assert not any("lastAskedSeconds" in workers for workers in broker.subscription(name)["workers"])
    clients.consumer(name).commit_at(name, offsets[4])
    [workers] = broker.await_counts(name, backlog=6)["workers"]
    assert workers["backlog"] == 6
    assert workers["lastAskedSeconds"] < PATIENCE_SECONDS


@pytest.fixture
def dead_letter(broker, name):
    """The offset of an expired message, which is the one dead letter of the Partitioned Subscription `name`."""
    broker.apply(topic(name), subscription(name, "Partitioned", onExpired="DeadLetter"))
    [stored] = broker.publish(name, [b"late"], millraceexpiresat=["2001-01-01T00:00:00Z"])
    broker.await_counts(name, deadLetters=1)
    return stored["offset"]


def test_a_redrive_is_refused_until_a_worker_follows_kafkas_consumers(broker, clients, name, dead_letter):
    redrive = f"/v1/subscriptions/{name}/dead-letters/redrive"
    clients.consumer(name).commit_at(name, dead_letter + 1)
    with pytest.raises(HTTPError, match="409"):
        broker.call(redrive, {"all": True})
    assert broker.subscription(name)["deadLetters"] == 1

    assert broker.receive(name, member="worker", wait="100ms") == []
    assert broker.call(redrive, {"all": True})["count"] == 1


def test_a_commit_beyond_a_redriven_copy_counts_it_as_removed(broker, clients, name, dead_letter):
    broker.call(f"/v1/subscriptions/{name}/dead-letters/redrive", {"all": True})
    clients.consumer(name).commit_at(name, dead_letter + 2)
    assert broker.await_counts(name, backlog=0, removed=1)["removedBy"]["skip"] == 1


def test_the_next_member_goes_on_where_one_closed(broker, clients, name, offsets):
    first = clients.member(name)
    first.take(10)
    first.close()
    broker.publish(name, [b"next"])
    assert values(clients.member(name).take(1)) == [b"next"]


def test_a_consumer_that_is_no_member_commits(broker, clients, name, offsets):
    consumer = clients.consumer(name)
    consumer.commit_at(name, offsets[4])
    assert consumer.committed_at(name) == offsets[4]
    broker.await_counts(name, backlog=6)


def test_a_commit_keeps_its_metadata(clients, name, offsets):
    consumer = clients.consumer(name)
    consumer.commit(offsets=[TopicPartition(name, 0, offsets[4], "note")], asynchronous=False)
    assert consumer.committed([TopicPartition(name, 0)], PATIENCE_SECONDS)[0].metadata == "note"


def test_a_commit_may_go_backward_on_a_stream(broker, clients, name, offsets):
    consumer = clients.consumer(name)
    consumer.commit_at(name, offsets[9] + 1)
    broker.await_counts(name, backlog=0)
    consumer.commit_at(name, offsets[2])
    broker.await_counts(name, backlog=8)
    assert values(clients.member(name).take(8)) == numbered(8, 2)


def test_a_commit_frees_a_queues_messages(broker, clients, name):
    broker.apply(topic(name, type="Queue"), subscription(name, "Partitioned"))
    broker.publish(name, numbered(10))
    member = clients.member(name)
    member.commit(member.take(10)[-1], asynchronous=False)
    eventually("the Queue is empty", lambda: broker.topic(name)["messages"] == 0)
    assert broker.subscription(name)["backlog"] == 0


def test_a_native_worker_goes_on_from_a_commit(broker, clients, name, offsets):
    clients.consumer(name).commit_at(name, offsets[7])
    assert data(broker.receive(name, member="native")[0]) == b"7"


def test_a_group_starts_where_its_subscription_does(broker, clients, name, offsets):
    broker.apply(subscription(f"{name}-late", "Partitioned", of=name, start="Latest"))
    broker.publish(name, [b"new"])
    assert values(clients.member(f"{name}-late", name, auto_offset_reset="earliest").take(1)) == [b"new"]


def test_a_group_has_a_subscription_for_each_of_its_topics(broker, clients, name):
    topics = [f"{name}-a", f"{name}-b"]
    for each in topics:
        broker.apply(topic(each), subscription(each, "Partitioned", kafkaGroup=f"Group.{name}"))
        broker.publish(each, numbered(3))
    member = clients.consumer(f"Group.{name}", enable_auto_commit=False).join(*topics)
    member.commit([record for record in member.take(6) if record.topic() == topics[0]][-1], asynchronous=False)
    broker.await_counts(topics[0], backlog=0)
    assert broker.subscription(topics[1])["backlog"] == 3


def test_a_lag_tool_lists_a_groups_offsets(clients, name, offsets):
    clients.consumer(name).commit_at(name, offsets[4])
    listed = clients.admin().list_consumer_group_offsets([ConsumerGroupTopicPartitions(name)])[name]
    assert [(each.topic, each.offset) for each in listed.result(PATIENCE_SECONDS).topic_partitions] == [
        (name, offsets[4])
    ]


def test_a_seek_refuses_the_commit_of_a_live_member(broker, clients, name, offsets):
    member = clients.member(name, enable_auto_commit=False)
    records = member.take(10)
    member.commit(records[4], asynchronous=False)
    broker.call(f"/v1/subscriptions/{name}/seek", {"to": "earliest"})
    with pytest.raises(KafkaException):
        member.commit(records[9], asynchronous=False)
    assert broker.subscription(name)["backlog"] == 10


def test_a_seek_makes_a_live_member_read_from_the_new_position(broker, clients, name, offsets):
    member = clients.member(name)
    member.take(10)
    member.commit(asynchronous=False)
    broker.call(f"/v1/subscriptions/{name}/seek", {"partition": 0, "offset": offsets[3]})
    assert values(member.take(7)) == numbered(7, 3)


def test_an_undeclared_group_has_no_offset_until_it_commits(clients, name, offsets):
    consumer = clients.consumer(f"Undeclared {name}")
    assert consumer.committed_at(name) == OFFSET_INVALID
    consumer.commit_at(name, offsets[4])
    assert consumer.committed_at(name) == offsets[4]


def test_an_undeclared_group_goes_on_where_it_stopped_on_a_stream(broker, clients, name, offsets):
    first = clients.member(f"{name}-undeclared", name, auto_offset_reset="earliest")
    assert values(first.take(10)) == numbered(10)
    first.close()
    broker.publish(name, [b"next"])
    assert values(clients.member(f"{name}-undeclared", name).take(1)) == [b"next"]
    assert broker.subscription(name)["backlog"] == 11


def test_an_undeclared_group_is_refused_on_a_queue(broker, clients, name):
    broker.apply(topic(name, type="Queue"))
    broker.publish(name, [b"v"])
    member = clients.member(name, auto_offset_reset="earliest")
    member.first_error()
    assert member.records == []


def test_a_partition_that_is_named_many_times_is_answered_once(clients, name, offsets):
    connection, metadata = clients.connection(), "m" * 4096
    commit = {"PartitionIndex": 0, "CommittedOffset": offsets[1], "CommittedMetadata": metadata}
    connection.call("OffsetCommit", 7, GroupId=name, Topics=[{"Name": name, "Partitions": [commit]}])

    answer = connection.call(
        "OffsetFetch", 5, GroupId=name, Topics=[{"Name": name, "PartitionIndexes": [0] * 100}] * 10
    )
    assert [partition["Metadata"] for each in answer["Topics"] for partition in each["Partitions"]] == [metadata]


def test_a_copy_from_a_backup_does_not_join_the_originals_group(broker, clients, name, tmp_path):
    group, copy, place = f"{name}.group", f"{name}-copy", tmp_path.as_uri()
    broker.apply(topic(name), subscription(name, "Partitioned", kafkaGroup=group))
    broker.publish(name, numbered(10))
    for command in [("backup", "create", "--to", place), ("restore", "--from", place, "--as", copy)]:
        result = broker.run(*command, "--topic", f"default/{name}")
        assert result.returncode == 0, result.stderr

    clients.consumer(f"{copy}-{name}").commit_at(copy, 3)
    clients.consumer(group).commit_at(copy, 9)
    clients.consumer(group).commit_at(name, 5)
    broker.await_counts(name, backlog=5)
    broker.await_counts(f"{copy}-{name}", backlog=7)
