"""kcat, with the older librdkafka of the distribution."""

import json

from support.clients import numbered
from support.manifests import subscription, topic


def test_it_lists_a_topics_partitions(broker, clients, name):
    broker.apply(topic(name, partitions=3))
    [listed] = json.loads(clients.kcat("-L", "-J", "-t", name))["topics"]
    assert [partition["partition"] for partition in listed["partitions"]] == [0, 1, 2]


def test_it_reads_to_the_end_what_it_produced(broker, clients, name):
    broker.apply(topic(name, partitions=3))
    clients.kcat("-P", "-t", name, "-K:", "-H", "region=eu", stdin="ann:1\nbob:2\n")
    read = clients.kcat("-C", "-t", name, "-e", "-f", "%k %s %h\n")
    assert sorted(read.splitlines()) == ["ann 1 region=eu", "bob 2 region=eu"]


def test_it_reads_the_last_records(broker, clients, name):
    broker.apply(topic(name))
    broker.publish(name, numbered(10))
    assert clients.kcat("-C", "-t", name, "-e", "-o", "-2").split() == ["8", "9"]


def test_it_works_off_a_subscriptions_backlog(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Partitioned"))
    broker.publish(name, numbered(3))
    assert clients.kcat("-e", "-G", name, name).split() == ["0", "1", "2"]
    broker.await_counts(name, backlog=0)
