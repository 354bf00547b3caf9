"""What HTTP publishes, Kafka's clients read, and the other way round."""

import base64
import json

import pytest
from confluent_kafka import KafkaError

from support.api import data
from support.clients import values
from support.manifests import subscription, topic


@pytest.fixture
def event_of(broker, clients, name):
    """Produces a record, and returns it as an HTTP caller sees it."""

    def produce_and_read(value=b"v", spec=None, **record):
        broker.apply(topic(name, **spec or {}))
        clients.producer().send(name, value, **record).confirmed()
        [message] = broker.read(name)
        return message["event"]

    return produce_and_read


def test_an_event_is_a_record_in_the_cloudevents_binding(broker, clients, name):
    broker.apply(topic(name))
    attributes = {"id": "o-1", "source": "checkout", "type": "order.placed", "region": "eu", "tenant": "acme"}
    broker.publish(name, [b"paid"], partitionkey="order-1", datacontenttype="text/plain", **attributes)
    [record] = clients.reader(name).take(1)
    assert (record.key(), record.value()) == (b"order-1", b"paid")
    expected = {f"ce_{attribute}": value.encode() for attribute, value in attributes.items()}
    assert (expected | {"ce_specversion": b"1.0", "content-type": b"text/plain"}).items() <= dict(
        record.headers()
    ).items()


def test_a_record_in_the_cloudevents_binding_is_an_event(event_of):
    attributes = {"specversion": "1.0", "id": "o-1", "source": "checkout", "type": "order.placed", "region": "eu"}
    headers = {f"ce_{attribute}": value for attribute, value in attributes.items()}
    event = event_of('{"total": 42}', key="order-1", headers=headers | {"content-type": "application/json"})
    others = {"partitionkey": "order-1", "datacontenttype": "application/json", "data": {"total": 42}}
    assert (attributes | others).items() <= event.items()


def test_a_bare_record_is_a_valid_event(event_of):
    event = event_of()
    assert all(event[required] for required in ["specversion", "id", "source", "type"])


def test_the_key_and_the_tenant_go_to_the_topics_own_attributes(event_of):
    spec = {"keyAttribute": "subject", "tenantAttribute": "shop"}
    event = event_of(spec=spec, key="order-1", headers={"shop": "acme"})
    assert (event["subject"], event["shop"]) == ("order-1", "acme")


def test_a_header_with_a_plain_name_is_an_attribute(event_of):
    assert event_of(headers={"region": "eu"})["region"] == "eu"


def test_a_header_with_another_name_is_in_kafkaheaders(event_of):
    shown = json.dumps(json.loads(event_of(headers={"X-Request-Id": "r-17"})["kafkaheaders"]))
    assert "X-Request-Id" in shown
    assert "r-17" in shown


def test_the_timestamp_is_in_kafkatimestamp(event_of):
    assert event_of(timestamp=1_700_000_000_123)["kafkatimestamp"] == "1700000000123"


def test_a_binary_key_is_in_kafkakey(event_of):
    assert base64.b64decode(event_of(key=b"\xff\0\xfe")["kafkakey"]) == b"\xff\0\xfe"


def test_a_native_worker_receives_a_record_under_its_tenant(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed"))
    clients.producer().send(name, b"v", headers={"tenant": "acme"}).confirmed()
    assert [each["tenant"] for each in broker.call(f"/v1/subscriptions/{name}/tenants")["tenants"]] == ["acme"]
    assert [data(message) for message in broker.receive(name)] == [b"v"]


def test_a_repeated_cloudevent_is_stored_once_on_a_topic_that_deduplicates(broker, clients, name):
    broker.apply(topic(name, deduplicationWindow="10m"))
    broker.publish(name, [b"first"], id="o-1", source="checkout", partitionkey="k")
    producer = clients.producer().send(name, b"again", key="k", headers={"ce_id": "o-1", "ce_source": "checkout"})
    producer.send_all(name, [b"bare", b"bare"], key="k").confirmed()
    assert broker.values(name) == [b"first", b"bare", b"bare"]


@pytest.fixture
def erased(broker, clients, name):
    """A topic with records about ann, bob and ann again, of whom ann is forgotten."""
    broker.apply(topic(name, erasure={}), subscription(name, "Keyed"))
    producer = clients.producer()
    for subject in ["ann", "bob", "ann"]:
        producer.send(name, f"about {subject}", key="k", headers={"datasubject": subject})
    producer.confirmed()
    assert broker.call(f"/v1/topics/{name}/forget", {"subject": "ann"})["hadKey"]
    return name


def test_erased_records_are_gaps_even_at_the_end_of_the_log(clients, erased):
    reader = clients.reader(erased, enable_partition_eof=True)
    assert reader.first_error().code() == KafkaError._PARTITION_EOF
    assert values(reader.records) == [b"about bob"]


def test_a_share_group_skips_erased_records(broker, clients, erased):
    broker.publish(erased, [b"last"], partitionkey="k", datasubject="bob")
    assert values(clients.share_member(erased).accept(2)) == [b"about bob", b"last"]
    broker.await_counts(erased, backlog=0, removed=2)
