"""Producing: acks, idempotence and compression."""

import struct

import pytest
from kafka.errors import OutOfOrderSequenceNumberError

from support import wire
from support.batches import CODECS, batch, envelope, records
from support.clients import numbered, values
from support.manifests import topic
from support.waiting import eventually


@pytest.mark.parametrize("settings", [{}, {"acks": 1}, {"acks": "all"}, {"enable_idempotence": True}], ids=str)
def test_records_are_stored_in_order_at_the_reported_offsets(broker, clients, name, settings):
    broker.apply(topic(name))
    reports = clients.producer(**settings).send_all(name, numbered(200), key="k").confirmed()
    assert broker.values(name) == numbered(200)
    assert [report.offset() for report in reports] == [message["offset"] for message in broker.read(name)]


def test_records_that_ask_for_no_ack_are_stored(broker, clients, name):
    broker.apply(topic(name))
    producer = clients.producer(acks=0, batch_num_messages=10)
    producer.send_all(name, numbered(100), key="k").confirmed()
    assert eventually("all are stored", lambda: broker.values(name), lambda seen: len(seen) >= 100) == numbered(100)


def test_a_produce_that_asks_for_no_ack_gets_no_response(broker, clients, name):
    broker.apply(topic(name))
    connection = clients.connection()
    connection.send(wire.request("Produce", 8, **wire.produce(name, batch([(None, b"a")])) | {"Acks": 0}))
    assert "Produce" in connection.versions()


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_records_are_stored_as_plain_data(broker, processes, clients, relay, name, codec):
    broker.apply(topic(name))
    relay.target = processes.sidecar(broker, f"--kafka-advertise={relay.address}").kafka
    sent = [number * 5000 for number in numbered(50)]
    clients.producer(at=relay.address, compression_type=codec).send_all(name, sent, key="k").confirmed()
    assert relay.request_bytes < sum(map(len, sent)) / 4, "the client has turned compression off"
    assert broker.values(name) == sent
    assert values(clients.reader(name).take(50)) == sent


def test_snappy_in_the_framing_of_the_java_client_is_read(broker, clients, name):
    def block(literal):
        compressed = bytes([len(literal), len(literal) - 1 << 2]) + literal
        return struct.pack(">i", len(compressed)) + compressed

    broker.apply(topic(name))
    plain = records([(b"k", b"first"), (b"k", b"second")])
    framed = b"\x82SNAPPY\0" + struct.pack(">ii", 1, 1) + block(plain[:9]) + block(plain[9:])
    assert clients.connection().produce(name, envelope(framed, 2, CODECS["snappy"]))["ErrorCode"] == 0
    assert broker.values(name) == [b"first", b"second"]


def new_producer(connection):
    response = connection.call("InitProducerId", 1, TransactionalId=None)
    assert response["ErrorCode"] == 0
    return response["ProducerId"], response["ProducerEpoch"]


def test_each_of_five_repeated_batches_is_stored_once_and_gets_its_first_offset(broker, clients, name):
    broker.apply(topic(name))
    connection = clients.connection()
    producer = new_producer(connection)
    batches = [batch([(b"k", value)], producer=producer, sequence=n) for n, value in enumerate(numbered(5))]
    responses = [connection.produce(name, each) for each in batches * 2]
    assert wire.error_codes(responses) == set()
    assert [response["BaseOffset"] for response in responses] == [m["offset"] for m in broker.read(name)] * 2
    assert broker.values(name) == numbered(5)


def test_a_batch_that_skips_a_sequence_number_is_refused(broker, clients, name):
    broker.apply(topic(name))
    connection = clients.connection()
    producer = new_producer(connection)
    assert connection.produce(name, batch([(b"k", b"0")], producer=producer, sequence=0))["ErrorCode"] == 0
    response = connection.produce(name, batch([(b"k", b"2")], producer=producer, sequence=2))
    assert response["ErrorCode"] == OutOfOrderSequenceNumberError.errno
    assert broker.values(name) == [b"0"]


def test_equal_batches_of_two_producers_are_both_stored(broker, clients, name):
    broker.apply(topic(name))
    for connection in [clients.connection(), clients.connection()]:
        connection.produce(name, batch([(b"k", b"same")], producer=new_producer(connection), sequence=0))
    assert broker.values(name) == [b"same", b"same"]
