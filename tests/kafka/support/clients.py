"""Kafka's clients. They have their default settings, apart from those that a test gives."""

import contextlib
import subprocess

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, AcknowledgeType, TopicPartition
from confluent_kafka.admin import AdminClient

from support.waiting import PATIENCE_SECONDS, eventually
from support.wire import Connection


def numbered(count, start=0):
    return [b"%d" % number for number in range(start, start + count)]


def values(records):
    return [record.value() for record in records]


def by_key(pairs):
    """The values of each key, in the order given."""
    grouped = {}
    for key, value in pairs:
        grouped.setdefault(key, []).append(value)
    return grouped


class Clients(contextlib.ExitStack):
    """Makes clients of one listener, or of the one `at`, and closes them at the end of its `with` block.

    A setting is a keyword argument, with `_` for each `.` of librdkafka's name.
    """

    def __init__(self, address):
        super().__init__()
        self._address = address

    def producer(self, **settings):
        return Producer(self._settings(**settings))

    def consumer(self, group="unused", **settings):
        return self._closing(Consumer(self._settings(group_id=group, **settings)))

    def member(self, group, topic=None, **settings):
        """A member of a classic group, subscribed to `topic` or else to the topic of the group's name."""
        return self.consumer(group, **settings).join(topic or group)

    def reader(self, topic, partitions=(0,), offset=OFFSET_BEGINNING, **settings):
        """A consumer that is assigned partitions by hand."""
        consumer = self.consumer(**{"enable_auto_commit": False} | settings)
        consumer.assign([TopicPartition(topic, partition, offset) for partition in partitions])
        return consumer

    def share_member(self, group, topic=None, **settings):
        settings = {"group_id": group, "share_acknowledgement_mode": "explicit"} | settings
        member = self._closing(ShareMember(self._settings(**settings)))
        member.subscribe([topic or group])
        return member

    def admin(self, **settings):
        """Kept to the end, since a client that is collected cancels its calls."""
        return self.enter_context(AdminClient(self._settings(**settings)))

    def connection(self, at=None, tls=None):
        return self._closing(Connection(at or self._address, tls))

    def kcat(self, *arguments, stdin=""):
        command = ["kcat", "-F", "/dev/null", "-b", self._address, *arguments]
        result = subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _closing(self, client):
        self.callback(client.close)
        return client

    def _settings(self, at=None, **settings):
        named = {name if name.endswith("_cb") else name.replace("_", "."): value for name, value in settings.items()}
        return {"bootstrap.servers": at or self._address} | named


class Producer(confluent_kafka.Producer):
    def __init__(self, settings):
        super().__init__(settings)
        self._reports = []

    def send(self, topic, value, **record):
        self.produce(topic, value, on_delivery=lambda _, report: self._reports.append(report), **record)
        return self

    def send_all(self, topic, values, **record):
        for value in values:
            self.send(topic, value, **record)
        return self

    def reports(self):
        """Waits for the outcome of each record that was sent since the last call."""
        assert self.flush(PATIENCE_SECONDS) == 0, "some records have no outcome"
        reports, self._reports = self._reports, []
        return reports

    def confirmed(self):
        reports = self.reports()
        assert [report.error() for report in reports if report.error()] == []
        return reports

    def refusal(self):
        """The error of the one record that was sent."""
        [report] = self.reports()
        assert report.error(), "the record was accepted"
        return report.error()


class Consumer(confluent_kafka.Consumer):
    """Keeps what it has polled in `records` and `errors`, and its rebalances in `partitions`, `revoked` and `lost`."""

    def __init__(self, settings):
        super().__init__(settings)
        self.records, self.errors = [], []
        self.partitions, self.revoked, self.lost = set(), [], []

    def join(self, *topics):
        def assigned(_, partitions):
            self.partitions |= {each.partition for each in partitions}

        def taken_into(history):
            def taken(_, partitions):
                history.extend(each.partition for each in partitions)
                self.partitions -= {each.partition for each in partitions}

            return taken

        self.subscribe(list(topics), assigned, taken_into(self.revoked), taken_into(self.lost))
        return self

    def step(self):
        while (record := self.poll(0)) is not None:
            if record.error():
                self.errors.append(record.error())
            else:
                self.records.append(record)

    def take(self, count):
        """Waits for `count` records, and returns all that have come since the last call."""
        poll_until(f"{count} records come", [self], lambda: len(self.records) >= count)
        records, self.records = self.records, []
        return records

    def first_error(self):
        poll_until("the consumer reports an error", [self], lambda: self.errors)
        return self.errors[0]

    def commit_at(self, topic, offset, partition=0):
        [result] = self.commit(offsets=[TopicPartition(topic, partition, offset)], asynchronous=False)
        assert result.error is None

    def committed_at(self, topic, partition=0):
        [result] = self.committed([TopicPartition(topic, partition)], PATIENCE_SECONDS)
        assert result.error is None
        return result.offset

    def __repr__(self):
        return f"<{len(self.records)} records, partitions {self.partitions}, errors {self.errors[:3]}>"


def poll_until(what, consumers, holds):
    def step():
        for consumer in consumers:
            consumer.step()
        return consumers

    eventually(what, step, lambda _: holds())


def await_shares(members, partitions):
    """Waits until each member has some of the partitions, and each partition has one member."""

    def are_shared():
        held = sorted(partition for member in members for partition in member.partitions)
        return held == list(range(partitions)) and all(member.partitions for member in members)

    poll_until("the members share the partitions", members, are_shared)


class ShareMember(confluent_kafka.ShareConsumer):
    def next_batch(self):
        records = eventually("records come", lambda: list(self.poll(0.1)))
        assert [record.error() for record in records if record.error()] == []
        return records

    def settle(self, records, verdict=AcknowledgeType.ACCEPT):
        for record in records:
            self.acknowledge(record, verdict)
        assert [error for error in self.commit_sync(PATIENCE_SECONDS).values() if error] == []

    def accept(self, count):
        """Accepts records until there have been `count`, and returns them."""
        accepted = []
        while len(accepted) < count:
            self.settle(records := self.next_batch())
            accepted += records
        return accepted
