"""Tombstones and empty values on a compacted topic."""

import pytest

from support.manifests import topic
from support.waiting import eventually


def test_a_tombstone_and_an_empty_value_are_told_apart(broker, clients, name):
    broker.apply(topic(name, compaction=True))
    clients.producer().send(name, None, key="deleted").send(name, b"", key="empty").confirmed()
    assert [record.value() for record in clients.reader(name).take(2)] == [None, b""]
    assert ["kafkaempty" in message["event"] for message in broker.read(name)] == [False, True]


def test_a_deletion_over_http_is_a_tombstone(broker, clients, name):
    broker.apply(topic(name, compaction=True))
    broker.publish(name, [b""], partitionkey="ann")
    assert [(record.key(), record.value()) for record in clients.reader(name).take(1)] == [(b"ann", None)]


@pytest.mark.slow
def test_compaction_leaves_the_newest_record_of_each_key(broker, clients, name):
    broker.apply(topic(name, compaction=True))
    newest = [(b"deleted", None), (b"empty", b""), (b"\xff", b"new")]
    producer = clients.producer()
    for key, value in [(b"\xfe", b"only")] + [(key, b"old") for key, _ in newest] + newest:
        producer.send(name, value, key=key)
    offsets = [report.offset() for report in producer.confirmed()]
    eventually("the old records are removed", lambda: len(broker.read(name)) == 4, seconds=60)

    read = clients.reader(name).take(4)
    assert [(record.key(), record.value()) for record in read] == [(b"\xfe", b"only"), *newest]
    assert [record.offset() for record in read] == offsets[:1] + offsets[4:]
