"""Record batches, byte by byte."""

import struct

from kafka.record.util import calc_crc32c

from support.wire import varint

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
TRANSACTIONAL = 0x10


def batch(pairs, **options):
    """A batch of (key, value) pairs."""
    return envelope(records(pairs), len(pairs), **options)


def records(pairs):
    bodies = [b"\0\0" + signed(index) + _sized(key) + _sized(value) + b"\0" for index, (key, value) in enumerate(pairs)]
    return b"".join(map(_sized, bodies))


def envelope(payload, count, attributes=0, producer=(-1, -1), sequence=-1):
    """A batch with a right length and checksum around any payload. `producer` is its id and epoch."""
    checked = struct.pack(">hiqqqhii", attributes, count - 1, 1, 1, *producer, sequence, count) + payload
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked


def signed(number):
    return varint(number << 1 ^ number >> 63)


def _sized(raw):
    return signed(-1) if raw is None else signed(len(raw)) + raw
