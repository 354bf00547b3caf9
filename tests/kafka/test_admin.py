"""Topics that Kafka's admin calls make, grow and delete."""

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic

from support.clients import Clients, values
from support.manifests import topic
from support.waiting import PATIENCE_SECONDS


def outcome(futures):
    [future] = futures.values()
    return future.result(PATIENCE_SECONDS)


def error_code(futures):
    with pytest.raises(KafkaException) as raised:
        outcome(futures)
    return raised.value.args[0].code()


def partition_counts(admin):
    return {name: len(each.partitions) for name, each in admin.list_topics(timeout=PATIENCE_SECONDS).topics.items()}


@pytest.fixture
def admin(clients):
    return clients.admin()


def test_a_created_topic_keeps_the_partition_that_the_producer_chose(admin, clients, name):
    outcome(admin.create_topics([NewTopic(name, 3)]))
    producer = clients.producer()
    for partition in range(3):
        producer.send(name, b"v", key="same", partition=partition)
    producer.confirmed()
    assert sorted(record.partition() for record in clients.reader(name, range(3)).take(3)) == [0, 1, 2]


def test_names_that_differ_only_where_kubernetes_names_cannot_are_different_topics(admin, clients, name):
    names = [f"_{name}.Offsets", f"_{name}.offsets", f"_{name}_offsets", name.ljust(249, "x")]
    for each in names:
        outcome(admin.create_topics([NewTopic(each, 1)]))
        clients.producer().send(each, each).confirmed()
    assert [values(clients.reader(each).take(1)) for each in names] == [[each.encode()] for each in names]


def test_a_created_topic_has_the_configs_that_it_was_given(admin, name):
    given = {"cleanup.policy": "compact", "max.message.bytes": "2048"}
    outcome(admin.create_topics([NewTopic(name, 1, config=given)]))
    described = outcome(admin.describe_configs([ConfigResource("topic", name)]))
    assert {key: described[key].value for key in given} == given


def test_a_declared_topics_retention_is_described(broker, admin, name):
    broker.apply(topic(name, retention={"maxAge": "1h"}))
    assert outcome(admin.describe_configs([ConfigResource("topic", name)]))["retention.ms"].value == "3600000"


def test_a_topic_that_exists_is_not_created_again(broker, admin, name):
    broker.apply(topic(name))
    assert error_code(admin.create_topics([NewTopic(name, 2)])) == KafkaError.TOPIC_ALREADY_EXISTS
    assert partition_counts(admin)[name] == 1


def test_a_name_that_kafka_forbids_is_refused(admin):
    assert error_code(admin.create_topics([NewTopic("no spaces", 1)])) == KafkaError.TOPIC_EXCEPTION


def test_validating_creates_nothing(admin, name):
    outcome(admin.create_topics([NewTopic(name, 1)], validate_only=True))
    assert name not in partition_counts(admin)


def test_partitions_can_be_added_and_not_taken_away(admin, name):
    outcome(admin.create_topics([NewTopic(name, 1)]))
    outcome(admin.create_partitions([NewPartitions(name, 3)]))
    assert error_code(admin.create_partitions([NewPartitions(name, 2)])) == KafkaError.INVALID_PARTITIONS
    assert partition_counts(admin)[name] == 3


def test_a_topic_that_is_deleted_and_created_again_is_empty(admin, clients, name):
    outcome(admin.create_topics([NewTopic(name, 1)]))
    clients.producer().send(name, b"old").confirmed()
    outcome(admin.delete_topics([name]))
    assert name not in partition_counts(admin)
    outcome(admin.create_topics([NewTopic(name, 1)]))
    clients.producer().send(name, b"new").confirmed()
    assert values(clients.reader(name).take(1)) == [b"new"]


def test_a_declared_topic_is_neither_deleted_nor_grown(broker, admin, name):
    broker.apply(topic(name, partitioner="Client"))
    error_code(admin.delete_topics([name]))
    error_code(admin.create_partitions([NewPartitions(name, 2)]))
    assert partition_counts(admin)[name] == 1


def test_asking_for_a_topic_does_not_create_it(broker, clients, name):
    [asked] = clients.connection().call("Metadata", 8, Topics=[{"Name": name}], AllowAutoTopicCreation=True)["Topics"]
    assert asked["ErrorCode"] == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert name not in broker.topic_names()


def test_without_the_flag_no_topic_is_created_and_the_error_names_the_flag(processes):
    broker = processes.broker()
    with Clients(broker.kafka) as clients, pytest.raises(KafkaException, match="kafka-create-topics"):
        outcome(clients.admin().create_topics([NewTopic("orders", 1)]))
    assert broker.topic_names() == []


def test_with_auto_create_a_producer_creates_its_topic(processes):
    broker = processes.broker("--kafka-create-topics", "--kafka-auto-create=3")
    with Clients(broker.kafka) as clients:
        clients.producer().send("orders", b"v").confirmed()
        assert partition_counts(clients.admin()) == {"orders": 3}
