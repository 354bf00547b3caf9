"""Reading partitions that are assigned by hand: offsets, times, and gaps in the log."""

import time

import pytest
from confluent_kafka import OFFSET_END, KafkaError, TopicPartition

from support import wire
from support.clients import numbered, values
from support.manifests import subscription, topic
from support.waiting import PATIENCE_SECONDS, eventually


@pytest.fixture
def offsets(broker, name):
    """The offsets of ten messages in the topic `name`."""
    broker.apply(topic(name))
    return [each["offset"] for each in broker.publish(name, numbered(10))]


def test_a_consumer_gets_only_the_partitions_that_it_is_assigned(broker, clients, name):
    broker.apply(topic(name, partitions=3))
    producer = clients.producer()
    for partition in range(3):
        producer.send_all(name, numbered(5, 5 * partition), partition=partition)
    producer.confirmed()
    assert values(clients.reader(name, [1]).take(5)) == numbered(5, 5)


def test_a_seek_to_an_offset_reads_from_there(clients, name, offsets):
    reader = clients.reader(name)
    assert [record.offset() for record in reader.take(10)] == offsets
    reader.seek(TopicPartition(name, 0, offsets[6]))
    assert values(reader.take(4)) == numbered(4, 6)


def test_the_watermarks_enclose_the_log(clients, name, offsets):
    watermarks = clients.consumer().get_watermark_offsets(TopicPartition(name, 0), PATIENCE_SECONDS)
    assert watermarks == (offsets[0], offsets[-1] + 1)


def offset_at(clients, name, milliseconds):
    return clients.consumer().offsets_for_times([TopicPartition(name, 0, milliseconds)], PATIENCE_SECONDS)[0].offset


def test_a_seek_to_a_time_reads_from_the_first_record_of_that_time(broker, clients, name, offsets):
    old = clients.reader(name).take(10)[-1].timestamp()[1]
    eventually("the clock has moved on", lambda: time.time() * 1000 > old + 2)
    clients.producer().send(name, b"new").confirmed()
    assert values(clients.reader(name, offset=offset_at(clients, name, old + 1)).take(1)) == [b"new"]


def test_a_time_after_the_last_record_has_no_offset(clients, name, offsets):
    assert offset_at(clients, name, int(time.time() + 3600) * 1000) == OFFSET_END


def test_an_offset_beyond_the_end_is_out_of_range(clients, name, offsets):
    assert clients.connection().fetch(name, offsets[-1] + 100)["ErrorCode"] == KafkaError.OFFSET_OUT_OF_RANGE


def test_an_offset_that_retention_has_removed_is_out_of_range(broker, clients, name, offsets):
    broker.apply(topic(name, retention={"maxAge": "1s"}))
    eventually("retention has emptied the topic", lambda: broker.topic(name)["messages"] == 0)
    assert clients.connection().fetch(name, offsets[0])["ErrorCode"] == KafkaError.OFFSET_OUT_OF_RANGE


def test_a_waiting_fetch_returns_as_soon_as_there_is_a_record(broker, clients, name, offsets):
    connection = clients.connection()
    longer_than_the_test_waits = 4 * PATIENCE_SECONDS * 1000
    fetch = wire.fetch(name, offsets[-1] + 1) | {"MinBytes": 1, "MaxWaitMs": longer_than_the_test_waits}
    connection.send(wire.request("Fetch", 11, **fetch))
    broker.publish(name, [b"awaited"])
    assert b"awaited" in connection.response("Fetch", 11)["Responses"][0]["Partitions"][0]["Records"]


def test_a_record_larger_than_the_fetch_size_is_still_read(broker, clients, name):
    broker.apply(topic(name))
    broker.publish(name, [bytes(50_000), b"next"])
    assert values(clients.reader(name, max_partition_fetch_bytes=1000).take(2)) == [bytes(50_000), b"next"]


def test_a_consumer_reaches_the_end_past_a_redriven_copy(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed"))
    [stored] = broker.publish(name, [b"once"])
    broker.call(f"/v1/subscriptions/{name}/reject", {"receipts": [broker.receive(name)[0]["receipt"]]})
    broker.call(f"/v1/subscriptions/{name}/dead-letters/redrive", {"all": True})
    assert broker.receive(name)[0]["offset"] > stored["offset"]

    reader = clients.reader(name, enable_partition_eof=True)
    assert reader.first_error().code() == KafkaError._PARTITION_EOF
    assert values(reader.records) == [b"once"]


def test_expired_records_are_gaps_even_at_the_end_of_the_log(broker, clients, name):
    broker.apply(topic(name))
    past, future = "2001-01-01T00:00:00Z", "2200-01-01T00:00:00Z"
    stored = broker.publish(name, numbered(3), millraceexpiresat=[past, future, past])
    assert [each["offset"] for each in stored] == [0, 1, 2]

    reader = clients.reader(name, enable_partition_eof=True)
    assert reader.first_error().code() == KafkaError._PARTITION_EOF
    assert [(record.offset(), record.value()) for record in reader.records] == [(1, b"1")]


def test_consumers_that_read_no_answers_do_not_starve_another(processes, clients, name):
    # With this little memory, a listener has 16 MiB for the answers that it has not sent yet.
    broker = processes.broker("--memory=256Mi")
    broker.apply(topic(name))
    broker.publish(name, [bytes(20_000)] * 200)
    everything = wire.fetch(name, 0)
    everything["Topics"][0]["Partitions"][0]["PartitionMaxBytes"] = 8 << 20
    healthy = clients.connection(broker.kafka)

    def fetched_bytes():
        return len(healthy.call("Fetch", 11, **everything)["Responses"][0]["Partitions"][0]["Records"])

    assert fetched_bytes() > 1 << 20
    for _ in range(9):
        stalled = clients.connection(broker.kafka)
        # More answers than the sockets' buffers take.
        for _ in range(8):
            stalled.send(wire.request("Fetch", 11, **everything))
    eventually("the stalled consumers hold the memory", fetched_bytes, lambda size: size < 1 << 20)
    assert len(clients.reader(name, at=broker.kafka).take(200)) == 200
