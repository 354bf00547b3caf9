"""Kafka's protocol without a client, for requests that no client would send, and for exact error codes.

A message is a dict with the field names of Kafka's schemas. A field that is left out has its default.
"""

import functools
import io
import socket
import struct

from kafka.protocol.api_key import ApiKey
from kafka.protocol.schemas.load_json import load_json

from support import share_schemas
from support.waiting import PATIENCE_SECONDS

_FORMATS = {"bool": ">?", "int8": ">b", "int16": ">h", "int32": ">i", "int64": ">q", "uuid": "16s"}


class Closed(Exception):
    """The listener has closed the connection."""


class Connection:
    def __init__(self, address, tls=None):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)

    def close(self):
        self.socket.close()

    def call(self, api, version, **fields):
        self.send(request(api, version, **fields))
        return self.response(api, version)

    def send(self, frame):
        self.send_raw(struct.pack(">i", len(frame)) + frame)

    def send_raw(self, raw):
        try:
            self.socket.sendall(raw)
        except ConnectionError as error:
            raise Closed from error

    def response(self, api, version):
        frame = io.BytesIO(self._read(int.from_bytes(self._read(4), "big")))
        frame.read(4)
        codec = _Codec(f"{api}Response", version)
        if api != "ApiVersions":
            codec.skip_tags(frame)
        response = codec.read_struct(frame, codec.fields)
        assert frame.read() == b"", f"bytes follow the response to {api} {version}"
        return response

    def versions(self):
        """The versions that the listener advertises, by the name of the call."""
        keys = self.call("ApiVersions", 3, ClientSoftwareName="test", ClientSoftwareVersion="1")["ApiKeys"]
        return {ApiKey(key["ApiKey"]).name: range(key["MinVersion"], key["MaxVersion"] + 1) for key in keys}

    def authenticate(self, token):
        assert self.call("SaslHandshake", 1, Mechanism="PLAIN")["ErrorCode"] == 0
        return self.call("SaslAuthenticate", 1, AuthBytes=f"\0user\0{token}".encode())

    def topic_id(self, name):
        return self.call("Metadata", 10, Topics=[{"Name": name}])["Topics"][0]["TopicId"]

    def produce(self, topic, batch, partition=0):
        """The response for the one partition."""
        return self.call("Produce", 8, **produce(topic, batch, partition))["Responses"][0]["PartitionResponses"][0]

    def fetch(self, topic, offset, partition=0):
        """The response for the one partition."""
        return self.call("Fetch", 11, **fetch(topic, offset, partition))["Responses"][0]["Partitions"][0]

    def _read(self, count):
        received = b""
        while len(received) < count:
            try:
                chunk = self.socket.recv(count - len(received))
            except ConnectionError as error:
                raise Closed from error
            if not chunk:
                raise Closed
            received += chunk
        return received


def produce(topic, batch, partition=0):
    partitions = [{"Index": partition, "Records": batch}]
    return {"Acks": -1, "TimeoutMs": 20_000, "TopicData": [{"Name": topic, "PartitionData": partitions}]}


def fetch(topic, offset, partition=0):
    partitions = [{"Partition": partition, "FetchOffset": offset, "PartitionMaxBytes": 1 << 20}]
    return {"ReplicaId": -1, "Topics": [{"Topic": topic, "Partitions": partitions}]}


def header(key, version):
    return struct.pack(">hhih", key, version, 1, 4) + b"test"


def request(api, version, **fields):
    """A request with its header, and without its length."""
    codec = _Codec(f"{api}Request", version)
    return header(ApiKey[api], version) + codec.no_tags + codec.write_struct(fields, codec.fields)


def error_codes(response):
    """Every error code anywhere in a response, other than 0."""
    if isinstance(response, list):
        return set().union(*map(error_codes, response))
    if not isinstance(response, dict):
        return set()
    own = {value for name, value in response.items() if name.endswith("ErrorCode") and value}
    return own | error_codes(list(response.values()))


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def _read_varint(source):
    byte = source.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | _read_varint(source) << 7


@functools.cache
def _schema(name):
    return share_schemas.SCHEMAS.get(name) or load_json(name)


class _Codec:
    """Writes and reads one version of one message. Tagged fields are left out."""

    def __init__(self, name, version):
        self._version = version
        self._is_flexible = self._is_in(_schema(name)["flexibleVersions"])
        self.fields = _schema(name)["fields"]
        self.no_tags = b"\0" if self._is_flexible else b""

    def write_struct(self, values, fields):
        assert values.keys() <= {field["name"] for field in fields}, f"unknown fields in {list(values)}"
        written = [self._write(values.get(f["name"], self._default(f)), f["type"], f) for f in self._present(fields)]
        return b"".join(written) + self.no_tags

    def read_struct(self, source, fields):
        values = {field["name"]: self._read(source, field["type"], field) for field in self._present(fields)}
        self.skip_tags(source)
        return values

    def skip_tags(self, source):
        for _ in range(_read_varint(source) if self._is_flexible else 0):
            _read_varint(source)
            source.read(_read_varint(source))

    def _is_in(self, versions):
        if versions == "none":
            return False
        low, _, high = versions.replace("+", "-999").partition("-")
        return int(low) <= self._version <= int(high or low)

    def _present(self, fields):
        return [field for field in fields if self._is_in(field["versions"]) and "tag" not in field]

    def _default(self, field):
        kind, default = field["type"], str(field.get("default", ""))
        if default == "null" and self._is_in(field.get("nullableVersions", "none")):
            return None
        if kind.startswith("int"):
            return int(default or "0", 0)
        return {"bool": default == "true", "string": "", "uuid": b"", "bytes": b"", "records": b""}.get(kind, [])

    def _write(self, value, kind, field):
        if kind in _FORMATS:
            return struct.pack(_FORMATS[kind], value)
        if kind[0].isupper():
            return self.write_struct(value, field["fields"])
        value = value.encode() if isinstance(value, str) else value
        length = -1 if value is None else len(value)
        prefix = varint(length + 1) if self._is_flexible else struct.pack(">h" if kind == "string" else ">i", length)
        if kind.startswith("[]"):
            return prefix + b"".join(self._write(item, kind[2:], field) for item in value or [])
        return prefix + (value or b"")

    def _read(self, source, kind, field):
        if kind in _FORMATS:
            return struct.unpack(_FORMATS[kind], source.read(struct.calcsize(_FORMATS[kind])))[0]
        if kind[0].isupper():
            is_null = kind == field["type"] and "nullableVersions" in field and source.read(1) != b"\x01"
            return None if is_null else self.read_struct(source, field["fields"])
        if self._is_flexible:
            length = _read_varint(source) - 1
        else:
            length = self._read(source, "int16" if kind == "string" else "int32", field)
        if length < 0:
            return None
        if kind.startswith("[]"):
            return [self._read(source, kind[2:], field) for _ in range(length)]
        return source.read(length).decode() if kind == "string" else source.read(length)
