"""Which partition a record goes to, and which partitions a client sees."""

import pytest
from confluent_kafka import KafkaError
from kafka.partitioner import murmur2

from support.api import data
from support.batches import batch
from support.clients import numbered, poll_until, values
from support.manifests import gold, topic
from support.waiting import PATIENCE_SECONDS, eventually

KEYS = [f"key-{number}" for number in range(24)]


def places(broker, name):
    return {data(message): message["partition"] for message in broker.read(name)}


def listed(clients, name):
    return sorted(clients.admin().list_topics(name, PATIENCE_SECONDS).topics[name].partitions)


def test_a_record_without_key_or_tenant_stays_in_the_chosen_partition(broker, clients, name):
    broker.apply(topic(name, partitions=4))
    producer = clients.producer()
    for number in range(16):
        producer.send(name, b"%d" % number, partition=number % 4)
    producer.confirmed()
    assert places(broker, name) == {b"%d" % number: number % 4 for number in range(16)}


def test_a_key_goes_where_http_puts_it_whichever_partition_was_chosen(broker, clients, name):
    broker.apply(topic(name, partitions=4))
    over_http = [each["partition"] for each in broker.publish(name, [b"http"] * len(KEYS), partitionkey=KEYS)]
    producer = clients.producer()
    for key in KEYS:
        producer.send(name, key, key=key, partition=0)
    producer.confirmed()
    stored = places(broker, name)
    assert len(set(over_http)) > 1
    assert [stored[key.encode()] for key in KEYS] == over_http


def test_a_batch_that_fans_out_is_confirmed_under_the_chosen_partition_without_an_offset(broker, clients, name):
    broker.apply(topic(name, partitions=4))
    response = clients.connection().produce(name, batch([(key.encode(), b"v") for key in KEYS]), partition=2)
    assert (response["Index"], response["ErrorCode"], response["BaseOffset"]) == (2, 0, -1)


def test_a_tenants_record_goes_to_its_tiers_partition(broker, clients, name):
    broker.apply(topic(name, tiers=gold("acme", partitionsPerTenant=1)))
    [own] = [partition["id"] for partition in broker.topic(name)["partitions"] if partition.get("tenant")]
    clients.producer().send(name, b"v", partition=1 - own, headers={"tenant": "acme"}).confirmed()
    assert places(broker, name) == {b"v": own}


def test_a_record_without_a_tenant_is_kept_out_of_a_tiers_partition(broker, clients, name):
    broker.apply(topic(name, tiers=gold("acme", partitionsPerTenant=1)))
    [own] = [partition["id"] for partition in broker.topic(name)["partitions"] if partition.get("tenant")]
    clients.producer().send(name, b"v", partition=own).confirmed()
    assert places(broker, name) == {b"v": 1 - own}


def test_a_record_for_a_sealed_partition_goes_to_an_open_one(broker, clients, name):
    broker.apply(topic(name, partitions=2))
    broker.apply(topic(name, partitions=1))
    clients.producer().send(name, b"v", partition=1).confirmed()
    assert places(broker, name) == {b"v": 0}


def test_the_client_partitioner_keeps_the_chosen_partition_of_any_record(broker, clients, name):
    broker.apply(topic(name, partitions=4, partitioner="Client"))
    producer = clients.producer()
    for partition in range(4):
        producer.send(name, b"%d" % partition, key="same", headers={"tenant": "acme"}, partition=partition)
    reported = {(report.partition(), report.offset()) for report in producer.confirmed()}
    assert places(broker, name) == {b"%d" % partition: partition for partition in range(4)}
    assert reported == {(message["partition"], message["offset"]) for message in broker.read(name)}


def test_the_client_partitioner_puts_http_keys_where_kafkas_murmur2_does(broker, name):
    broker.apply(topic(name, partitions=5, partitioner="Client"))
    stored = broker.publish(name, [b"v"] * len(KEYS), partitionkey=KEYS, tenant="acme")
    assert [each["partition"] for each in stored] == [(murmur2(key.encode()) & 0x7FFFFFFF) % 5 for key in KEYS]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"partitions": 1}, "partitions"),
        ({"partitioner": "Broker"}, "partitioner"),
        ({"tiers": gold("acme", partitions=1)}, "partitioner"),
    ],
    ids=["fewer partitions", "another partitioner", "tier partitions"],
)
def test_the_client_partitioner_refuses_an_edit_that_would_move_keys(broker, name, change, named):
    spec = {"partitions": 2, "partitioner": "Client"}
    broker.apply(topic(name, **spec))
    result = broker.try_apply(topic(name, **spec | change))
    assert result.returncode == 1
    assert named in result.stderr


def test_the_client_partitioner_refuses_entity_streams(broker, name):
    result = broker.try_apply(topic(name, partitioner="Client", entityStreams=True))
    assert result.returncode == 1
    assert "entityStreams" in result.stderr


def test_a_sealed_partition_is_still_listed_and_read(broker, clients, name):
    broker.apply(topic(name, partitions=2))
    clients.producer().send_all(name, numbered(3), partition=1).confirmed()
    broker.apply(topic(name, partitions=1))
    assert listed(clients, name) == [0, 1]
    assert values(clients.reader(name, [1]).take(3)) == numbered(3)


@pytest.mark.slow
def test_a_removed_partition_is_shown_as_empty_even_by_a_new_listener(broker, processes, clients, name):
    broker.apply(topic(name, partitions=2))
    broker.apply(topic(name, partitions=1))
    eventually("the partition is removed", lambda: len(broker.topic(name)["partitions"]) == 1, seconds=90)
    listener = processes.sidecar(broker).kafka

    assert sorted(clients.admin(at=listener).list_topics(name, PATIENCE_SECONDS).topics[name].partitions) == [0, 1]
    reader = clients.reader(name, [1], at=listener, enable_partition_eof=True)
    poll_until("the reader is at the end", [reader], lambda: reader.errors)
    assert ([error.code() for error in reader.errors], reader.records) == ([KafkaError._PARTITION_EOF], [])
    clients.producer(at=listener).send(name, b"v", partition=1).confirmed()
    assert places(broker, name) == {b"v": 0}
