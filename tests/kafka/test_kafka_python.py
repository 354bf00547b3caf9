"""kafka-python, which shares no code with librdkafka."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from support.clients import await_shares, by_key, numbered, poll_until
from support.manifests import subscription, topic
from support.waiting import PATIENCE_SECONDS, eventually


def take(consumer, count):
    """Polls for long, since kafka-python 3.0.13 discards a join that ends between two polls, and joins again."""
    records = []
    while len(records) < count:
        batches = consumer.poll(PATIENCE_SECONDS * 1000)
        assert batches, f"only {len(records)} of {count} records came"
        records += [record for batch in batches.values() for record in batch]
    return records


def test_a_group_reads_what_a_producer_sent_in_each_keys_order_and_commits(broker, name):
    broker.apply(topic(name, partitions=3), subscription(name, "Partitioned"))
    sent = [(b"key-%d" % (number % 10), value) for number, value in enumerate(numbered(200))]
    with closing(KafkaProducer(bootstrap_servers=broker.kafka)) as producer:
        for future in [producer.send(name, value, key) for key, value in sent]:
            future.get(PATIENCE_SECONDS)
    with closing(KafkaConsumer(name, group_id=name, bootstrap_servers=broker.kafka)) as consumer:
        assert by_key((record.key, record.value) for record in take(consumer, 200)) == by_key(sent)
    broker.await_counts(name, backlog=0)


def test_a_gzipped_record_comes_back_as_it_was_sent(broker, name):
    broker.apply(topic(name))
    sent = {"value": b"v" * 1000, "key": b"\xff", "headers": [("hop", b"1"), ("hop", b"\xfe")]}
    with closing(KafkaProducer(bootstrap_servers=broker.kafka, compression_type="gzip")) as producer:
        stored = producer.send(name, **sent, timestamp_ms=17).get(PATIENCE_SECONDS)
    with closing(KafkaConsumer(name, bootstrap_servers=broker.kafka, auto_offset_reset="earliest")) as consumer:
        [record] = take(consumer, 1)
    assert {field: getattr(record, field) for field in sent} == sent
    assert (record.offset, record.timestamp) == (stored.offset, 17)


def test_it_shares_a_group_with_librdkafka(broker, clients, name):
    broker.apply(topic(name, partitions=2), subscription(name, "Partitioned"))
    clients.producer().send(name, b"v", partition=0).send(name, b"v", partition=1).confirmed()
    other = clients.member(name, enable_auto_commit=False)
    await_shares([other], 2)
    with (
        closing(KafkaConsumer(name, group_id=name, bootstrap_servers=broker.kafka)) as consumer,
        ThreadPoolExecutor() as pool,
    ):
        taken = pool.submit(take, consumer, 1)
        poll_until("each has a partition", [other], lambda: taken.done() and len(other.partitions) == 1)
        assert sorted([*other.partitions, *(record.partition for record in taken.result())]) == [0, 1]


def test_its_position_reaches_the_end_offset_past_a_gap(broker, name):
    broker.apply(topic(name, erasure={}))
    broker.publish(name, [b"kept", b"erased"], datasubject=["bob", "ann"])
    broker.call(f"/v1/topics/{name}/forget", {"subject": "ann"})
    partition = TopicPartition(name, 0)
    with closing(KafkaConsumer(bootstrap_servers=broker.kafka)) as consumer:
        consumer.assign([partition])
        consumer.seek_to_beginning()
        assert [record.value for record in take(consumer, 1)] == [b"kept"]
        end = consumer.end_offsets([partition])[partition]
        eventually("it is at the end", lambda: not consumer.poll(100) and consumer.position(partition) == end)


def test_its_admin_client_creates_and_deletes_a_topic(broker, name):
    with closing(KafkaAdminClient(bootstrap_servers=broker.kafka)) as admin:
        admin.create_topics({name: {"num_partitions": 2, "replication_factor": 1}})
        assert len(admin.describe_topics([name])[0]["partitions"]) == 2
        admin.delete_topics([name])
        assert name not in admin.list_topics()
