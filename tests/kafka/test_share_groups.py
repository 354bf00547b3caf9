"""A share group is a Keyed or Competing Subscription."""

import pytest
from confluent_kafka import AcknowledgeType, KafkaException

from support.api import data
from support.clients import by_key, numbered, values
from support.manifests import gold, resource, subscription, topic
from support.waiting import eventually

QUICK_RETRY = {"backoff": "10ms"}


@pytest.mark.parametrize("delivery", ["Keyed", "Competing"])
def test_accepting_acks(broker, clients, name, delivery):
    broker.apply(topic(name, partitions=3, type="Queue"), subscription(name, delivery))
    broker.publish(name, numbered(30), partitionkey=[f"key-{number}" for number in range(30)])
    records = clients.share_member(name).accept(30)
    assert sorted(values(records)) == sorted(numbered(30))
    assert {record.delivery_count() for record in records} == {1}
    broker.await_counts(name, backlog=0, deadLetters=0)


def test_by_default_the_next_poll_accepts(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed"))
    broker.publish(name, numbered(2), partitionkey="k")
    member = clients.share_member(name, share_acknowledgement_mode="implicit")
    assert [values(member.next_batch()), values(member.next_batch())] == [[b"0"], [b"1"]]


def test_a_member_gets_a_record_as_it_was_sent(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed", kafkaGroup=f"Group.{name}"))
    headers = [("hop", b"1"), ("hop", None)]
    clients.producer().send(name, b"v", key=b"\xff", headers=headers, timestamp=17).confirmed()
    [record] = clients.share_member(f"Group.{name}", name).accept(1)
    assert (record.key(), record.value(), record.headers(), record.timestamp()[1]) == (b"\xff", b"v", headers, 17)


def test_releasing_spends_an_attempt_until_the_record_is_a_dead_letter(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed", retry=QUICK_RETRY | {"maxAttempts": 3}))
    broker.publish(name, [b"poison"])
    member, counts = clients.share_member(name), []
    for _ in range(3):
        [record] = member.next_batch()
        counts.append(record.delivery_count())
        member.settle([record], AcknowledgeType.RELEASE)
    assert counts == [1, 2, 3]
    [letter] = eventually("it is a dead letter", lambda: broker.dead_letters(name))
    assert (data(letter), letter["attempts"]) == (b"poison", 3)


def test_a_released_record_waits_for_its_backoff_and_holds_up_only_its_key(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed", retry={"backoff": "5m"}))
    broker.publish(name, [b"failing", b"behind"], partitionkey="stuck")
    member = clients.share_member(name)
    member.settle(member.next_batch(), AcknowledgeType.RELEASE)
    broker.publish(name, [b"free"], partitionkey="other")
    assert values(member.accept(1)) == [b"free"]
    broker.await_counts(name, backlog=2, inFlight=0)


def test_a_rejected_record_is_a_dead_letter_that_can_be_redriven(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed"))
    broker.publish(name, [b"bad"])
    member = clients.share_member(name)
    member.settle(member.next_batch(), AcknowledgeType.REJECT)
    assert [data(letter) for letter in broker.dead_letters(name)] == [b"bad"]
    broker.call(f"/v1/subscriptions/{name}/dead-letters/redrive", {"all": True})
    assert [(record.value(), record.delivery_count()) for record in member.accept(1)] == [(b"bad", 1)]


def test_each_record_of_a_batch_gets_its_own_verdict(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Competing", retry=QUICK_RETRY))
    broker.publish(name, [b"ACCEPT", b"RELEASE", b"REJECT"])
    member = clients.share_member(name)
    records = member.next_batch()
    assert len(records) == 3
    for record in records:
        member.acknowledge(record, AcknowledgeType[record.value().decode()])
    member.settle([])
    assert values(member.accept(1)) == [b"RELEASE"]
    assert [data(letter) for letter in broker.dead_letters(name)] == [b"REJECT"]


def test_closing_gives_records_back_without_spending_an_attempt(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed", ackDeadline="5m"))
    broker.publish(name, [b"held"])
    member = clients.share_member(name)
    member.next_batch()
    member.close()
    assert [(data(message), message["attempt"]) for message in broker.receive(name)] == [(b"held", 1)]


def test_a_record_that_is_held_past_its_deadline_goes_to_another_member(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Keyed", ackDeadline="1s", retry=QUICK_RETRY))
    broker.publish(name, [b"held"])
    clients.share_member(name).next_batch()
    [record] = clients.share_member(name).next_batch()
    assert (record.value(), record.delivery_count()) == (b"held", 2)


def test_a_filter_decides_what_the_group_gets(broker, clients, name):
    only = {"types": ["order.*"], "expression": 'event.region == "eu"'}
    broker.apply(topic(name), subscription(name, "Keyed", filter=only))
    producer = clients.producer()
    for kind, region in [("order.placed", "us"), ("user.joined", "eu"), ("order.paid", "eu")]:
        producer.send(name, f"{kind} {region}", key="k", headers={"ce_type": kind, "region": region})
    producer.confirmed()
    assert values(clients.share_member(name).accept(1)) == [b"order.paid eu"]
    broker.await_counts(name, backlog=0)


@pytest.mark.parametrize("delivery", [None, "Partitioned"], ids=["undeclared", "partitioned"])
def test_a_group_without_a_keyed_or_competing_subscription_is_refused(broker, clients, name, delivery):
    broker.apply(topic(name), *([subscription(name, delivery)] if delivery else []))
    broker.publish(name, [b"v"])
    member = clients.share_member(name)
    with pytest.raises(KafkaException):
        member.next_batch()


def test_each_key_has_one_record_out_and_keeps_its_order_through_a_promotion(broker, clients, name):
    def send(pairs):
        for key, value in pairs:
            producer.send(name, value, key=key, headers={"tenant": "acme"})
        producer.confirmed()

    def work_until(count):
        def one_round():
            batches = [list(member.poll(0.02)) for member in members]
            out = [record for batch in batches for record in batch]
            assert len({record.key() for record in out}) == len(out), "two records of a key are out at once"
            handled.extend(out)
            for member, batch in zip(members, batches, strict=True):
                member.settle(batch)
            return len(handled)

        eventually(f"{count} records are handled", one_round, lambda seen: seen >= count)

    sent = [(b"key-%d" % (number % 12), value) for number, value in enumerate(numbered(96))]
    broker.apply(topic(name, partitions=2), subscription(name, "Keyed"))
    producer, members, handled = clients.producer(), [clients.share_member(name), clients.share_member(name)], []
    send(sent[:48])
    work_until(12)
    assert len(handled) < 48, "no backlog is left in the old partitions"
    broker.apply(topic(name, partitions=2, tiers=gold("acme", partitionsPerTenant=2)))
    send(sent[48:])
    work_until(96)

    assert len({record.partition() for record in handled}) == 4
    assert by_key((record.key(), record.value()) for record in handled) == by_key(sent)


def test_a_quiet_tenant_does_not_wait_behind_a_noisy_ones_backlog(broker, clients, name):
    broker.apply(topic(name), subscription(name, "Competing"))
    broker.publish(name, [b"noisy"] * 3000, tenant="noisy")
    member = clients.share_member(name)
    member.accept(1)
    broker.publish(name, [b"quiet"], tenant="quiet")
    # The client may have fetched one batch ahead.
    assert any(b"quiet" in values(member.accept(1)) for _ in range(2))
    assert broker.subscription(name)["backlog"] > 0


def test_members_behind_a_tiers_sidecar_serve_only_its_tenants(broker, processes, clients, name):
    workers = resource("ConsumerGroup", name, subscriptionRef={"name": name}, tier="gold")
    broker.apply(topic(name, tiers=gold("acme")), subscription(name, "Competing"), workers)
    broker.publish(name, [b"acme", b"globex"], tenant=["acme", "globex"])
    assert values(clients.share_member(name).accept(1)) == [b"globex"]
    broker.publish(name, [b"globex"], tenant="globex")
    sidecar = processes.sidecar(broker, f"--kafka-tier-of={name}")
    assert values(clients.share_member(name, at=sidecar.kafka).accept(1)) == [b"acme"]
