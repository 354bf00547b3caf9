"""The table of rights, for every call that the listener advertises and every kind of caller."""

import types

import pytest
from confluent_kafka import KafkaError

from support import wire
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
}
BEFORE_AUTHENTICATION = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}

EVERYONE = set(ACCOUNTS)
IN_SHOP = EVERYONE - {"stranger"}
# A group id is looked up in the caller's namespace, so for the stranger it names another, undeclared group.
MEMBERS = {"subscriber", "stranger"}


def one_partition(shop, **partition):
    return [{"Name": shop.topic, "Partitions": [{"PartitionIndex": 0} | partition]}]


def share_session(shop, epoch):
    topics = [{"TopicId": shop.topic_id, "Partitions": [{"PartitionIndex": 0}]}]
    return {"GroupId": shop.share_group, "MemberId": "m", "ShareSessionEpoch": epoch, "Topics": topics}


def join(shop):
    protocol = {"ProtocolType": "test", "Protocols": [{"Name": "test"}]}
    return {"GroupId": shop.group, "SessionTimeoutMs": 30_000, "RebalanceTimeoutMs": 30_000} | protocol


# For each call: who may make it, a version, and the request.
RIGHTS = {
    "Produce": ({"publisher"}, 8, lambda shop: wire.produce(shop.topic, batch([(None, b"v")]))),
    "InitProducerId": (EVERYONE, 1, lambda _: {"TransactionalId": None}),
    "Fetch": ({"subscriber"}, 11, lambda shop: wire.fetch(shop.topic, 0)),
    "ListOffsets": (IN_SHOP, 5, lambda shop: {"ReplicaId": -1, "Topics": one_partition(shop, Timestamp=-1)}),
    "Metadata": (IN_SHOP, 8, lambda shop: {"Topics": [{"Name": shop.topic}]}),
    "DescribeConfigs": (
        IN_SHOP,
        2,
        lambda shop: {"Resources": [{"ResourceType": 2, "ResourceName": shop.topic, "ConfigurationKeys": None}]},
    ),
    "DescribeCluster": (EVERYONE, 0, lambda _: {}),
    "FindCoordinator": (EVERYONE, 2, lambda shop: {"Key": shop.group}),
    "JoinGroup": (MEMBERS, 5, join),
    "SyncGroup": (MEMBERS, 3, lambda shop: {"GroupId": shop.group, "MemberId": "m"}),
    "Heartbeat": (MEMBERS, 3, lambda shop: {"GroupId": shop.group, "MemberId": "m"}),
    "LeaveGroup": (MEMBERS, 2, lambda shop: {"GroupId": shop.group, "MemberId": "m"}),
    "OffsetCommit": ({"subscriber"}, 7, lambda shop: {"GroupId": shop.group, "Topics": one_partition(shop)}),
    "OffsetFetch": (
        {"subscriber", "viewer"},
        5,
        lambda shop: {"GroupId": shop.group, "Topics": [{"Name": shop.topic, "PartitionIndexes": [0]}]},
    ),
    "ListGroups": (EVERYONE, 2, lambda _: {}),
    "DescribeGroups": (EVERYONE, 4, lambda shop: {"Groups": [shop.group]}),
    "DeleteGroups": (EVERYONE - {"viewer"}, 1, lambda _: {"GroupsNames": ["undeclared"]}),
    "ShareGroupHeartbeat": (
        {"subscriber"},
        1,
        lambda shop: {"GroupId": shop.share_group, "MemberId": "m", "SubscribedTopicNames": [shop.topic]},
    ),
    "ShareFetch": ({"subscriber"}, 1, lambda shop: share_session(shop, 0) | {"MaxRecords": 1, "MaxBytes": 1000}),
    "ShareAcknowledge": ({"subscriber"}, 1, lambda shop: share_session(shop, 1)),
    "CreateTopics": (
        EVERYONE - {"viewer"},
        4,
        lambda shop: {"Topics": [{"Name": f"{shop.group}-new", "NumPartitions": 1, "ReplicationFactor": -1}]},
    ),
    "CreatePartitions": (set(), 1, lambda shop: {"Topics": [{"Name": shop.topic, "Count": 2, "Assignments": None}]}),
    "DeleteTopics": (set(), 3, lambda shop: {"TopicNames": [shop.topic]}),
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
    secure_broker.apply(
        resource("Topic", name, "shop", access=ACCESS, partitioner="Client"),
        resource("Subscription", name, "shop", topicRef={"name": name}, delivery="Partitioned"),
        resource("Subscription", f"{name}-share", "shop", topicRef={"name": name}, delivery="Competing"),
    )
    publisher, topic = connect("publisher"), f"shop__{name}"
    assert publisher.produce(topic, batch([(None, b"secret")]))["ErrorCode"] == 0
    return types.SimpleNamespace(
        topic=topic, topic_id=publisher.topic_id(topic), group=name, share_group=f"{name}-share"
    )


def test_the_table_has_every_advertised_call(connect):
    advertised = connect(None).versions()
    assert advertised.keys() == RIGHTS.keys() | BEFORE_AUTHENTICATION
    assert [call for call, (_, version, _) in RIGHTS.items() if version not in advertised[call]] == []


@pytest.mark.parametrize("call", RIGHTS)
def test_a_call_is_denied_to_all_but_those_with_the_right(connect, shop, call):
    allowed, version, request = RIGHTS[call]
    with pytest.raises(wire.Closed):
        connect(None).call(call, version, **request(shop))
    responses = {caller: connect(caller).call(call, version, **request(shop)) for caller in ACCOUNTS}
    codes = {caller: wire.error_codes(response) for caller, response in responses.items()}
    assert {caller for caller in ACCOUNTS if not codes[caller] & DENIALS} == allowed, codes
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

    member = connect("subscriber").call("JoinGroup", 3, **join(shop))["MemberId"]
    left = connect("stranger").call("LeaveGroup", 2, GroupId=shop.group, MemberId=member)
    assert left["ErrorCode"] == KafkaError.UNKNOWN_MEMBER_ID
    assert members("stranger") == []
    assert [each["MemberId"] for each in members("subscriber")] == [member]


def test_an_undeclared_group_commits_only_for_a_subscriber(connect, shop):
    request = {"GroupId": "undeclared-reader", "Topics": one_partition(shop)}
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
