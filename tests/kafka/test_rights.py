"""The table of rights, for every call that the listener advertises and every kind of caller."""

import types

import pytest
from confluent_kafka import KafkaError

from support import calls, wire
from support.batches import batch
from support.clients import Clients
from support.manifests import resource

pytestmark = pytest.mark.xdist_group("secure")

ACCOUNTS = {
    "publisher": "shop:checkout",
    "subscriber": "shop:packer",
    "viewer": "shop:millrace-role-viewer",
    "stranger": "other:packer",
}
ACCESS = {
    "publishers": [{"namespace": "shop", "serviceAccount": "checkout"}],
    "subscribers": [{"namespace": "shop", "serviceAccount": "packer"}],
}
DENIALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    # The topic exists, so these say that it is hidden from the caller.
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
    # A caller that was refused the record has none to acknowledge.
    KafkaError.INVALID_RECORD_STATE,
}

EVERYONE = set(ACCOUNTS)
IN_SHOP = EVERYONE - {"stranger"}
PROGRAMS = EVERYONE - {"viewer"}
# A group id is looked up in the caller's namespace, so for the stranger it names another, undeclared group.
MEMBERS = {"subscriber", "stranger"}

RIGHTS = {
    "Produce": {"publisher"},
    "InitProducerId": EVERYONE,
    "Fetch": {"subscriber"},
    "ListOffsets": IN_SHOP,
    "Metadata": IN_SHOP,
    "DescribeConfigs": IN_SHOP,
    "DescribeCluster": EVERYONE,
    "FindCoordinator": EVERYONE,
    "JoinGroup": MEMBERS,
    "SyncGroup": MEMBERS,
    "Heartbeat": MEMBERS,
    "LeaveGroup": MEMBERS,
    "OffsetCommit": {"subscriber"},
    "OffsetFetch": {"subscriber", "viewer"},
    "ListGroups": EVERYONE,
    "DescribeGroups": EVERYONE,
    "DeleteGroups": PROGRAMS,
    "ShareGroupHeartbeat": {"subscriber"},
    "ShareFetch": {"subscriber"},
    "ShareAcknowledge": {"subscriber"},
    "CreateTopics": PROGRAMS,
    # A resource declares the topic.
    "CreatePartitions": set(),
    "DeleteTopics": set(),
}


@pytest.fixture(scope="module")
def tokens(trust):
    return {caller: trust.token(account) for caller, account in ACCOUNTS.items()}


@pytest.fixture
def connect(secure_broker, trust, tokens):
    with Clients(secure_broker.kafka) as clients:

        def connect_as(caller):
            connection = clients.connection(tls=trust.tls)
            if caller:
                assert connection.authenticate(tokens[caller])["ErrorCode"] == 0
            return connection

        yield connect_as


@pytest.fixture
def shop(secure_broker, connect, name):
    """A topic of the namespace `shop` with one record, a classic group and a share group."""
    secure_broker.apply(*calls.manifests(name, "shop", access=ACCESS))
    publisher, topic = connect("publisher"), f"shop__{name}"
    assert publisher.produce(topic, batch([(None, b"secret")]))["ErrorCode"] == 0
    return types.SimpleNamespace(
        topic=topic, group=name, requests=calls.requests(name, topic, publisher.topic_id(topic))
    )


def test_the_table_has_every_advertised_call(connect):
    assert connect(None).versions().keys() == RIGHTS.keys() | calls.HANDSHAKES


@pytest.mark.parametrize("call", RIGHTS)
def test_a_call_is_denied_to_all_but_those_with_the_right(connect, shop, call):
    without_token = connect(None)
    version = without_token.versions()[call][-1]
    with pytest.raises(wire.Closed):
        without_token.call(call, version, **shop.requests[call])
    responses = {}
    for caller in ACCOUNTS:
        connection = connect(caller)
        if call == "ShareAcknowledge":
            connection.call("ShareFetch", version, **shop.requests["ShareFetch"])
        responses[caller] = connection.call(call, version, **shop.requests[call])
    codes = {caller: wire.error_codes(response) for caller, response in responses.items()}
    assert {caller for caller in ACCOUNTS if not codes[caller] & DENIALS} == RIGHTS[call], codes
    assert [caller for caller in EVERYONE - {"subscriber"} if "secret" in str(responses[caller])] == []


def test_a_stranger_is_listed_none_of_another_namespaces_topics_and_groups(connect, shop):
    def lists(caller):
        connection = connect(caller)
        return [str(connection.call("Metadata", 8, Topics=None)), str(connection.call("ListGroups", 2))]

    assert [shop.group in listed for listed in lists("viewer")] == [True, True]
    assert [shop.group in listed for listed in lists("stranger")] == [False, False]


def test_a_stranger_cannot_tell_whether_a_topic_exists(connect, shop):
    topics = connect("stranger").call("Metadata", 8, Topics=[{"Name": shop.topic}, {"Name": "shop__missing"}])["Topics"]
    assert [topic["ErrorCode"] for topic in topics] == [KafkaError.TOPIC_AUTHORIZATION_FAILED] * 2


def test_a_stranger_neither_sees_nor_removes_the_member_of_a_group_with_the_same_id(connect, shop):
    def members(caller):
        return connect(caller).call("DescribeGroups", 4, Groups=[shop.group])["Groups"][0]["Members"]

    member = connect("subscriber").call("JoinGroup", 3, **shop.requests["JoinGroup"])["MemberId"]
    left = connect("stranger").call("LeaveGroup", 2, GroupId=shop.group, MemberId=member)
    assert left["ErrorCode"] == KafkaError.UNKNOWN_MEMBER_ID
    assert members("stranger") == []
    assert [each["MemberId"] for each in members("subscriber")] == [member]


def test_an_undeclared_group_commits_only_for_a_subscriber(connect, shop):
    request = shop.requests["OffsetCommit"] | {"GroupId": "undeclared-reader"}
    codes = {caller: wire.error_codes(connect(caller).call("OffsetCommit", 7, **request)) for caller in ACCOUNTS}
    assert {caller for caller in ACCOUNTS if not codes[caller] & DENIALS} == {"subscriber"}


def test_a_created_topic_is_deleted_only_by_a_program_of_its_namespace(connect, name):
    created = {"Name": name, "NumPartitions": 1, "ReplicationFactor": -1}
    assert wire.error_codes(connect("publisher").call("CreateTopics", 4, Topics=[created])) == set()
    deleted = [
        not wire.error_codes(connect(caller).call("DeleteTopics", 3, TopicNames=[f"shop__{name}"]))
        for caller in ["stranger", "viewer", "publisher"]
    ]
    assert deleted == [False, False, True]


def test_revoking_access_stops_the_fetches_of_an_open_connection(secure_broker, connect, shop):
    subscriber = connect("subscriber")
    assert b"secret" in subscriber.fetch(shop.topic, 0)["Records"]
    others = {"subscribers": [{"namespace": "shop", "serviceAccount": "another"}]}
    secure_broker.apply(resource("Topic", shop.group, "shop", access=others, partitioner="Client"))
    assert subscriber.fetch(shop.topic, 0)["ErrorCode"] == KafkaError.TOPIC_AUTHORIZATION_FAILED
