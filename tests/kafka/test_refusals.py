"""Each refusal of a publish makes a producer do the right thing: retry, slow down or give up."""

import os
import time

import pytest
from confluent_kafka import KafkaError, KafkaException
from kafka.errors import for_code

from support.batches import TRANSACTIONAL, batch
from support.clients import numbered
from support.manifests import resource, subscription, topic
from support.waiting import PATIENCE_SECONDS, eventually

ORDER = {"ce_type": "order.placed", "content-type": "application/json"}


@pytest.fixture
def orders(broker, name):
    versions = [{"name": "v1", "jsonSchema": {"type": "object", "required": ["total"]}}]
    broker.apply(topic(name), resource("Schema", name, topicRef={"name": name}, type="order.placed", versions=versions))
    return name


def test_a_record_that_breaks_its_schema_is_invalid(broker, clients, orders):
    assert clients.producer().send(orders, "{}", headers=ORDER).refusal().code() == KafkaError.INVALID_RECORD
    assert broker.read(orders) == []


def test_an_idempotent_producer_goes_on_after_a_refused_record(broker, clients, orders):
    producer = clients.producer(enable_idempotence=True)
    producer.send(orders, '{"total": 1}', headers=ORDER).confirmed()
    producer.send(orders, "{}", headers=ORDER).refusal()
    producer.send(orders, '{"total": 2}', headers=ORDER).confirmed()
    assert broker.values(orders) == [b'{"total": 1}', b'{"total": 2}']


def test_a_value_beyond_the_topics_limit_is_too_large(broker, clients, name):
    broker.apply(topic(name, maxMessageBytes="1Ki"))
    producer = clients.producer()
    assert producer.send(name, bytes(1025)).refusal().code() == KafkaError.MSG_SIZE_TOO_LARGE
    producer.send(name, bytes(1024)).confirmed()
    assert broker.values(name) == [bytes(1024)]


def test_a_record_without_a_key_is_invalid_on_a_compacted_topic(broker, clients, name):
    broker.apply(topic(name, compaction=True))
    assert clients.producer().send(name, b"v").refusal().code() == KafkaError.INVALID_RECORD


def test_a_produce_to_an_unknown_topic_says_so_and_creates_none(broker, clients, name):
    assert clients.connection().produce(name, batch([(None, b"v")]))["ErrorCode"] == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert name not in broker.topic_names()


@pytest.mark.parametrize("idempotent", [False, True], ids=["plain", "idempotent"])
def test_a_quota_slows_a_producer_down_and_fails_no_record(broker, clients, name, idempotent):
    broker.apply(topic(name, tenantQuota={"perSecond": 100}))
    producer = clients.producer(enable_idempotence=idempotent)
    started = time.monotonic()
    # One second's worth is a burst, and the rest is a debt of one and a half seconds.
    producer.send_all(name, numbered(250), key="k").confirmed()
    producer.send_all(name, numbered(10, 250), key="k").confirmed()
    assert time.monotonic() - started > 1
    assert broker.values(name) == numbered(260)


def test_a_full_queue_makes_a_producer_retry_until_there_is_room(broker, clients, name):
    broker.apply(topic(name, type="Queue", retention={"maxBytes": "64Ki"}), subscription(name, "Competing"))
    connection = clients.connection()
    connection.produce(name, batch([(None, os.urandom(100_000))]))
    code = eventually("the Queue is full", lambda: connection.produce(name, batch([(None, b"probe")]))["ErrorCode"])
    assert for_code(code).retriable

    producer = clients.producer(enable_idempotence=True).send(name, b"patient")
    assert producer.flush(0.5) == 1
    broker.call(f"/v1/subscriptions/{name}/ack", {"receipts": [each["receipt"] for each in broker.receive(name)]})
    producer.confirmed()
    assert broker.values(name).count(b"patient") == 1


def test_a_transactional_producer_is_told_that_there_are_no_transactions(clients, name):
    with pytest.raises(KafkaException) as raised:
        clients.producer(transactional_id=name).init_transactions(PATIENCE_SECONDS)
    [error] = raised.value.args
    assert error.fatal()
    assert "transaction" in error.str().lower()


def test_a_transactional_batch_is_refused_for_good(broker, clients, name):
    broker.apply(topic(name))
    transactional = batch([(None, b"v")], attributes=TRANSACTIONAL, producer=(1, 0), sequence=0)
    response = clients.connection().produce(name, transactional)
    assert response["ErrorCode"] != 0
    assert not for_code(response["ErrorCode"]).retriable
    assert "transaction" in response["ErrorMessage"].lower()
    assert broker.read(name) == []
