"""Bad input gets a quick error or a closed connection, in bounded memory, and the listener serves on."""

import struct
import sys
import zlib

import pytest
from confluent_kafka import KafkaError
from kafka.protocol.api_key import ApiKey

from support import wire
from support.batches import CODECS, batch, envelope, records, signed
from support.clients import Clients
from support.manifests import topic

pytestmark = pytest.mark.xdist_group("bad input")

MIB = 1 << 20
BOMB_MIB = 256
QUICK_SECONDS = 10
MOST = 0x7FFFFFFF


@pytest.fixture(scope="module")
def target(lasting_processes):
    """A broker that no other test makes use memory."""
    broker = lasting_processes.broker()
    broker.apply(topic("orders"))
    return broker


@pytest.fixture
def connection(target):
    def peak_memory():
        return target.peak_memory() if sys.platform == "linux" else 0

    before = peak_memory()
    with Clients(target.kafka) as clients:
        connection = clients.connection()
        connection.socket.settimeout(QUICK_SECONDS)
        yield connection
        assert "Produce" in clients.connection().versions()
    assert target.read("orders") == []
    assert peak_memory() - before < BOMB_MIB / 2 * MIB
    assert "panicked" not in target.log()


def assert_closed(connection):
    with pytest.raises(wire.Closed):
        connection.response("ApiVersions", 0)


@pytest.mark.parametrize("length", [-1, 0, 3, MOST])
def test_an_impossible_length_closes_the_connection(connection, length):
    connection.send_raw(struct.pack(">i", length) + bytes(16))
    assert_closed(connection)


def test_another_protocol_closes_the_connection(connection):
    connection.send_raw(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert_closed(connection)


def test_requests_that_are_announced_and_never_sent_take_no_memory_and_hold_up_nobody(target, connection):
    with Clients(target.kafka) as clients:
        for _ in range(16):
            clients.connection().send_raw(struct.pack(">i", 16 * MIB) + wire.header(ApiKey.Produce, 8))
        ordinary = batch([(None, bytes(20_000))])
        assert connection.produce("missing", ordinary)["ErrorCode"] == KafkaError.UNKNOWN_TOPIC_OR_PART


MALFORMED = {
    "an unknown call": wire.header(9999, 0),
    "a call that is not advertised": wire.header(ApiKey.LeaderAndIsr, 0),
    "an unknown version": wire.header(ApiKey.Metadata, 999) + bytes(16),
    "a negative version": wire.header(ApiKey.Metadata, -1) + bytes(16),
    "a request that is cut short": wire.request("Fetch", 11, **wire.fetch("orders", 0))[:-12],
    "a string beyond the request": wire.header(ApiKey.Metadata, 8) + struct.pack(">ih", 1, 30_000),
    "a huge array": wire.header(ApiKey.Metadata, 8) + struct.pack(">i", MOST),
    "a huge compact array": wire.header(ApiKey.Metadata, 9) + b"\0" + wire.varint(MOST),
    "a huge inner array": wire.header(ApiKey.Produce, 8) + struct.pack(">hhiih1si", -1, -1, 0, 1, 1, b"a", MOST),
    "a huge count of tags": wire.header(ApiKey.Metadata, 9) + wire.varint(MOST),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_request_closes_the_connection(connection, fault):
    connection.send(MALFORMED[fault])
    assert_closed(connection)


def test_millions_of_tiny_entries_close_the_connection(connection):
    count = 4_000_000
    connection.send(wire.header(ApiKey.Metadata, 8) + struct.pack(">i", count) + bytes(2 * count + 3))
    assert_closed(connection)


def test_an_unknown_version_of_api_versions_is_told_the_known_ones(connection):
    connection.send(wire.header(ApiKey.ApiVersions, 999) + bytes(4))
    response = connection.response("ApiVersions", 0)
    assert response["ErrorCode"] == KafkaError.UNSUPPORTED_VERSION
    assert ApiKey.ApiVersions in [each["ApiKey"] for each in response["ApiKeys"]]


GOOD = batch([(b"k", b"value")])
ONE_RECORD = records([(b"k", b"value")])
HEADERS_WITHOUT_END = b"\0\0\0\x01\x01" + signed(MOST)
CORRUPT = {
    "a wrong checksum": GOOD[:-3] + b"x" + GOOD[-2:],
    "a batch that is cut short": GOOD[:-3],
    "a huge count of records": envelope(ONE_RECORD, MOST),
    "a negative count of records": envelope(ONE_RECORD, -5),
    "a huge record": envelope(signed(MOST) + ONE_RECORD, 1),
    "a huge count of headers": envelope(signed(len(HEADERS_WITHOUT_END)) + HEADERS_WITHOUT_END, 1),
    "an unknown codec": envelope(ONE_RECORD, 1, attributes=7),
} | {f"bytes that are not {name}": envelope(b"\xff" * 40, 1, codec) for name, codec in CODECS.items()}


@pytest.mark.parametrize("fault", CORRUPT)
def test_a_corrupt_batch_is_refused(connection, fault):
    assert connection.produce("orders", CORRUPT[fault])["ErrorCode"] != 0


def gzip_bomb():
    compressor = zlib.compressobj(wbits=-15)
    mebibyte = compressor.compress(bytes(MIB)) + compressor.flush(zlib.Z_FULL_FLUSH)
    checksum = 0
    for _ in range(BOMB_MIB):
        checksum = zlib.crc32(bytes(MIB), checksum)
    deflated = mebibyte * BOMB_MIB + compressor.flush()
    return b"\x1f\x8b\x08" + bytes(7) + deflated + struct.pack("<II", checksum, BOMB_MIB * MIB)


def snappy_bomb():
    """Snappy shrinks data at most 21 times, but its header may claim any length."""
    return wire.varint(MOST) + b"\0\0" + b"\xfe\x01\0" * 1000


def lz4_bomb():
    """Blocks of about 4 MiB, each one literal, one long match and the literals that must end a block."""
    block = b"\x1f\0\x01\0" + b"\xff" * (4 * MIB // 255 - 1) + b"\0\xc0" + bytes(12)
    return b"\x04\x22\x4d\x18\x60\x70\x73" + (struct.pack("<I", len(block)) + block) * (BOMB_MIB // 4) + bytes(4)


def zstd_bomb():
    """Blocks that each repeat one byte for 128 KiB."""

    def block(is_last):
        return (128 << 10 << 3 | 1 << 1 | is_last).to_bytes(3, "little") + b"\0"

    return b"\x28\xb5\x2f\xfd\0\x38" + block(False) * (BOMB_MIB * 8 - 1) + block(True)


BOMBS = {"gzip": gzip_bomb, "snappy": snappy_bomb, "lz4": lz4_bomb, "zstd": zstd_bomb}


@pytest.mark.parametrize("codec", CODECS)
def test_a_compression_bomb_is_too_large(connection, codec):
    response = connection.produce("orders", envelope(BOMBS[codec](), 1, CODECS[codec]))
    assert response["ErrorCode"] in [KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE]
