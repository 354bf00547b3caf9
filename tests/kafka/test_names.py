"""The names by which Kafka's clients know topics and brokers."""

from support.clients import values
from support.manifests import resource, subscription, topic
from support.waiting import PATIENCE_SECONDS


def test_a_listener_looks_like_a_cluster_of_one_broker(broker, clients):
    cluster = clients.admin().list_topics(timeout=PATIENCE_SECONDS)
    assert [f"{each.host}:{each.port}" for each in cluster.brokers.values()] == [broker.kafka]
    assert clients.admin().describe_cluster().result(PATIENCE_SECONDS).cluster_id == cluster.cluster_id


def test_a_listener_names_the_address_that_it_is_told_to_advertise(broker, processes, clients):
    sidecar = processes.sidecar(broker, "--kafka-advertise=localhost:19092")
    brokers = clients.connection(sidecar.kafka).call("Metadata", 8)["Brokers"]
    assert [(each["Host"], each["Port"]) for each in brokers] == [("localhost", 19092)]


def test_a_topic_is_listed_written_and_read_by_its_kafka_name(broker, clients, name):
    kafka_name = f"Shop.Order_Events-{name}"
    broker.apply(topic(name, kafkaName=kafka_name), subscription(name, "Partitioned"))
    assert {name, kafka_name} & set(clients.admin().list_topics(timeout=PATIENCE_SECONDS).topics) == {kafka_name}
    clients.producer().send(kafka_name, b"v").confirmed()
    assert broker.values(name) == values(clients.member(name, kafka_name).take(1)) == [b"v"]


def test_two_topics_of_a_namespace_cannot_share_a_kafka_name(broker, name):
    broker.apply(topic(name))
    result = broker.try_apply(topic(f"{name}-other", kafkaName=name))
    assert result.returncode == 1
    assert "kafkaName" in result.stderr


def test_a_topic_of_another_namespace_has_that_as_a_prefix(broker, clients, name):
    broker.apply(resource("Topic", name, "finance"))
    clients.producer().send(f"finance__{name}", b"v").confirmed()
    assert broker.values(name, "finance") == values(clients.reader(f"finance__{name}").take(1)) == [b"v"]


def test_a_group_commits_to_its_subscription_to_another_namespaces_topic(broker, clients, name):
    broker.apply(
        resource("Topic", name, "finance", access={"subscribers": [{"namespace": "default"}]}),
        subscription(name, "Partitioned", topicRef={"name": name, "namespace": "finance"}),
    )
    clients.producer().send_all(f"finance__{name}", [b"a", b"b"]).confirmed()
    member = clients.member(name, f"finance__{name}", enable_auto_commit=False)
    member.commit(member.take(2)[0], asynchronous=False)
    broker.await_counts(name, backlog=1)


def test_a_kafka_name_is_matched_before_a_namespace_prefix(broker, clients, name):
    broker.apply(resource("Topic", name, "finance"), topic(name, kafkaName=f"finance__{name}"))
    clients.producer().send(f"finance__{name}", b"v").confirmed()
    assert (broker.values(name), broker.values(name, "finance")) == ([b"v"], [])


def test_a_sidecars_clients_are_in_its_namespace(broker, processes, clients, name):
    broker.apply(resource("Topic", name, "finance"), topic(name))
    clients.producer(at=processes.sidecar(broker, "--namespace=finance").kafka).send(name, b"v").confirmed()
    assert (broker.values(name), broker.values(name, "finance")) == ([], [b"v"])
