"""A full disk, and the largest batches."""

import os
import sys

import pytest
from confluent_kafka import KafkaError

from support.batches import batch
from support.clients import Clients
from support.manifests import topic
from support.waiting import eventually

MIB = 1 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="it mounts a file system in a namespace")
def test_a_full_disk_makes_a_producer_retry_until_there_is_room(processes):
    broker = processes.broker_on_small_disk()
    broker.apply(topic("filler"), topic("orders"))
    with Clients(broker.kafka) as clients:
        connection, filler = clients.connection(), batch([(None, os.urandom(MIB))])
        code = eventually("the disk is full", lambda: connection.produce("filler", filler)["ErrorCode"])
        assert code == KafkaError.KAFKA_STORAGE_ERROR

        producer = clients.producer(enable_idempotence=True).send("orders", b"patient")
        assert producer.flush(0.5) == 1
        purged = broker.run("delete", "topic", "filler", "--purge")
        assert purged.returncode == 0, purged.stderr
        producer.confirmed()
    assert broker.values("orders") == [b"patient"]


def test_a_batch_has_8_mib_or_the_topics_largest_record(broker, clients, name):
    def code(count, mebibytes):
        return connection.produce(name, batch([(None, bytes(mebibytes * MIB))] * count))["ErrorCode"]

    connection = clients.connection()
    broker.apply(topic(name))
    assert [code(7, 1), code(8, 1)] == [0, KafkaError.MSG_SIZE_TOO_LARGE]
    broker.apply(topic(name, maxMessageBytes="9Mi"))
    eventually("the listener knows the new limit", lambda: code(1, 9) == 0)
