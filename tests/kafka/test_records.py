"""What a Kafka consumer gets back is exactly what a Kafka producer sent."""

import time

import pytest
from confluent_kafka import TIMESTAMP_CREATE_TIME

from support.manifests import topic


@pytest.fixture
def round_trip(broker, clients, name):
    def send_and_read(value=b"v", **record):
        broker.apply(topic(name))
        clients.producer().send(name, value, **record).confirmed()
        [read] = clients.reader(name).take(1)
        return read

    return send_and_read


@pytest.mark.parametrize("value", [None, b"", b"\xff\0\xfe", b' {"a": 1}\n'], ids=repr)
def test_a_value_comes_back(round_trip, value):
    assert round_trip(value).value() == value


@pytest.mark.parametrize("key", [None, b"", "naïve".encode(), b"\xff\0\xfe", b"a\0\nb"], ids=repr)
def test_a_key_comes_back(round_trip, key):
    assert round_trip(key=key).key() == key


HEADERS = {
    "none": None,
    "plain": [("region", b"eu"), ("app", b"shop")],
    "repeated": [("hop", b"1"), ("other", b"x"), ("hop", b"2")],
    "null and empty": [("null", None), ("empty", b"")],
    "binary": [("raw", b"\xff\0\xfe")],
    "odd names": [("X-Trace.Id", b"1"), ("x-trace.id", b"2"), ("größe", b"3")],
    "named like attributes": [("id", b"1"), ("type", b"2"), ("time", b"noon"), ("partitionkey", b"3"), ("data", b"4")],
    "named like Millrace's own": [("kafkaheaders", b"["), ("kafkatimestamp", b"x"), ("kafkaempty", b"true")],
    "a tenant": [("tenant", b"acme")],
    "a CloudEvent": [
        ("ce_specversion", b"1.0"),
        ("ce_type", b"order.placed"),
        ("ce_source", b"checkout"),
        ("ce_id", b"o-1"),
        ("content-type", b"text/plain"),
    ],
}


@pytest.mark.parametrize("kind", HEADERS)
def test_headers_come_back_in_order(round_trip, kind):
    read = round_trip(headers=HEADERS[kind])
    assert (read.key(), read.headers()) == (None, HEADERS[kind])


def test_each_record_of_a_batch_keeps_its_timestamp(broker, clients, name):
    broker.apply(topic(name))
    sent = [1_700_000_000_123, 1, int(time.time() * 1000) + 60_000, 1_700_000_000_122]
    producer = clients.producer()
    for timestamp in sent:
        producer.send(name, b"v", timestamp=timestamp)
    producer.confirmed()
    assert [read.timestamp() for read in clients.reader(name).take(4)] == [(TIMESTAMP_CREATE_TIME, t) for t in sent]
