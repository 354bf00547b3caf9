"""Three brokers, of which the one that leads the group's partition, and so coordinates the group, dies."""

import pytest

from support.clients import Clients, numbered, poll_until, values
from support.manifests import subscription, topic
from support.waiting import eventually


@pytest.mark.parametrize("group", ["orders", "undeclared"])
def test_no_commit_is_lost_and_the_member_goes_on(processes, group):
    brokers = processes.cluster()
    brokers[0].apply(topic("orders", replicationFactor=3), subscription("orders", "Partitioned"))
    eventually("there are three replicas", lambda: len(brokers[0].topic("orders")["partitions"][0]["replicas"]) == 3)
    brokers[0].publish("orders", numbered(10))
    leader = brokers[0].topic("orders")["partitions"][0]["leader"]
    [doomed] = [broker for broker in brokers if broker.url.endswith(leader)]
    survivor, other_survivor = (broker for broker in brokers if broker is not doomed)

    with Clients(survivor.kafka) as clients:
        member = clients.member(group, "orders", enable_auto_commit=False, auto_offset_reset="earliest")
        records = member.take(10)
        member.commit(records[6], asynchronous=False)
        doomed.kill()

        assert clients.consumer(group, at=other_survivor.kafka).committed_at("orders") == records[7].offset()
        clients.producer(enable_idempotence=True).send("orders", b"after").confirmed()
        poll_until("the member reads on", [member], lambda: b"after" in values(member.records))
        assert set(values(member.records)) <= {*numbered(3, 7), b"after"}
