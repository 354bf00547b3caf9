"""Share sessions without a client, for what librdkafka does not do, such as renewing."""

import itertools
import time

import pytest
from confluent_kafka import KafkaError

from support import wire
from support.manifests import subscription, topic
from support.waiting import eventually

ACCEPT, RENEW = 1, 4
SHARE_SESSION_NOT_FOUND = 122
DEADLINE_SECONDS = 2


class Session:
    """Of the group and the topic that are both called `name`."""

    def __init__(self, connection, name):
        self._connection, self._name = connection, name
        self._topic_id = connection.topic_id(name)
        self.epochs = itertools.count()

    def fetch(self):
        return self._call("ShareFetch", [], MaxWaitMs=20_000, MaxRecords=1, MaxBytes=1 << 20)

    def acknowledge(self, offset, kind):
        batch = {"FirstOffset": offset, "LastOffset": offset, "AcknowledgeTypes": [kind]}
        return wire.error_codes(self._call("ShareAcknowledge", [batch], IsRenewAck=kind == RENEW))

    def add_partitions(self, indexes):
        return self._call("ShareFetch", [], indexes, MaxWaitMs=0, MaxRecords=0, MaxBytes=0)["ErrorCode"]

    def _call(self, api, batches, indexes=(0,), **fields):
        partitions = [{"PartitionIndex": index, "AcknowledgementBatches": batches} for index in indexes]
        topics = [{"TopicId": self._topic_id, "Partitions": partitions}]
        member = {"GroupId": self._name, "MemberId": "m", "ShareSessionEpoch": next(self.epochs)}
        return self._connection.call(api, 2, **member, Topics=topics, **fields)


@pytest.fixture
def offset(broker, name):
    """The offset of the topic's first message, of two."""
    broker.apply(topic(name), subscription(name, "Competing", ackDeadline=f"{DEADLINE_SECONDS}s"))
    return broker.publish(name, [b"first", b"second"])[0]["offset"]


@pytest.fixture
def session(clients, name, offset):
    return Session(clients.connection(), name)


def test_a_fetch_leases_no_more_than_it_asks_for_until_the_ack_deadline(session, offset):
    response = session.fetch()
    [partition] = response["Responses"][0]["Partitions"]
    assert partition["AcquiredRecords"] == [{"FirstOffset": offset, "LastOffset": offset, "DeliveryCount": 1}]
    assert response["AcquisitionLockTimeoutMs"] == DEADLINE_SECONDS * 1000


def test_renewing_keeps_a_record_past_its_deadline(broker, name, session, offset):
    def renew():
        assert session.acknowledge(offset, RENEW) == set()
        return time.monotonic() - leased_at

    session.fetch()
    leased_at = time.monotonic()
    eventually("the first deadline has passed", renew, lambda held_for: held_for > 1.5 * DEADLINE_SECONDS)
    broker.await_counts(name, inFlight=1, failing=0)
    assert session.acknowledge(offset, ACCEPT) == set()
    broker.await_counts(name, backlog=1)


def test_a_record_that_the_session_does_not_hold_cannot_be_accepted(broker, name, session, offset):
    session.fetch()
    assert session.acknowledge(offset + 1, ACCEPT) == {KafkaError.INVALID_RECORD_STATE}
    assert broker.subscription(name)["backlog"] == 2


def test_a_request_with_a_wrong_epoch_is_refused(session, offset):
    session.fetch()
    next(session.epochs)
    assert session.acknowledge(offset, ACCEPT) == {KafkaError.INVALID_SHARE_SESSION_EPOCH}


def test_a_session_that_names_ever_more_partitions_is_ended(session):
    assert session.add_partitions(range(30_000)) == 0
    assert session.add_partitions(range(30_000, 50_001)) == KafkaError.INVALID_REQUEST
    assert session.add_partitions([0]) == SHARE_SESSION_NOT_FOUND
