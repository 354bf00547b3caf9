"""An idempotent producer's retries, when its listener dies after the records were stored."""

import pytest

from support.api import data
from support.clients import by_key, numbered
from support.manifests import gold, topic
from support.waiting import eventually

ROUTES_AFTERWARDS = {
    "the same": {"partitions": 3},
    "more partitions": {"partitions": 6},
    "fewer partitions": {"partitions": 1},
    "a promotion": {"partitions": 3, "tiers": gold("acme", partitionsPerTenant=2)},
}


@pytest.mark.parametrize("routes", ROUTES_AFTERWARDS)
def test_each_record_is_stored_once_and_in_its_keys_order(broker, processes, clients, relay, name, routes):
    def start_sidecar():
        sidecar = processes.sidecar(broker, f"--kafka-advertise={relay.address}")
        relay.target, relay.loses_responses = sidecar.kafka, False
        return sidecar

    def send(pairs):
        for key, value in pairs:
            producer.send(name, value, key=key, headers={"tenant": key.partition("-")[0]})

    sent = [(f"{['acme', 'globex'][n % 2]}-{n % 20}", value) for n, value in enumerate(numbered(600))]
    broker.apply(topic(name, partitions=3))
    sidecar = start_sidecar()
    producer = clients.producer(at=relay.address, enable_idempotence=True, batch_num_messages=20)
    send(sent[:200])
    producer.confirmed()

    relay.loses_responses = True
    send(sent[200:400])
    eventually("records are stored that the producer will retry", lambda: broker.topic(name)["messages"] > 200)
    sidecar.kill()
    broker.apply(topic(name, **ROUTES_AFTERWARDS[routes]))
    start_sidecar()
    send(sent[400:])

    assert len(producer.confirmed()) == 400
    assert by_key((message["event"]["partitionkey"], data(message)) for message in broker.read(name)) == by_key(sent)
