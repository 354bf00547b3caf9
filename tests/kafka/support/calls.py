"""A sound request for each call that the listener serves."""

from support import wire
from support.batches import batch
from support.manifests import resource

HANDSHAKES = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}


def manifests(name, namespace, **spec):
    """The topic, the classic group and the share group that `requests` are about."""
    return [
        resource("Topic", name, namespace, partitioner="Client", **spec),
        resource("Subscription", name, namespace, topicRef={"name": name}, delivery="Partitioned"),
        resource("Subscription", f"{name}-share", namespace, topicRef={"name": name}, delivery="Competing"),
    ]


def requests(name, topic, topic_id):
    """The fields of each call, for all its versions. `topic` is the Kafka name of the topic `name`."""

    def one_partition(**partition):
        return [{"Name": topic, "Partitions": [{"PartitionIndex": 0} | partition]}]

    def share_session(epoch, **partition):
        topics = [{"TopicId": topic_id, "Partitions": [{"PartitionIndex": 0} | partition]}]
        return {"GroupId": f"{name}-share", "MemberId": "m", "ShareSessionEpoch": epoch, "Topics": topics}

    member = {"GroupId": name, "MemberId": "m"}
    timeouts = {"SessionTimeoutMs": 30_000, "RebalanceTimeoutMs": 30_000}
    accept_first = {"FirstOffset": 0, "LastOffset": 0, "AcknowledgeTypes": [1]}
    return {
        "Produce": wire.produce(topic, batch([(None, b"secret")])),
        "InitProducerId": {"TransactionalId": None},
        "Fetch": wire.fetch(topic, 0),
        "ListOffsets": {"ReplicaId": -1, "Topics": one_partition(Timestamp=-1)},
        "Metadata": {"Topics": [{"Name": topic}]},
        "DescribeConfigs": {"Resources": [{"ResourceType": 2, "ResourceName": topic, "ConfigurationKeys": None}]},
        "DescribeCluster": {},
        "FindCoordinator": {"Key": name, "CoordinatorKeys": [name]},
        "JoinGroup": {"GroupId": name, "ProtocolType": "test", "Protocols": [{"Name": "test"}]} | timeouts,
        "SyncGroup": member,
        "Heartbeat": member,
        "LeaveGroup": member | {"Members": [{"MemberId": "m"}]},
        "OffsetCommit": {"GroupId": name, "Topics": one_partition()},
        "OffsetFetch": {"GroupId": name, "Topics": [{"Name": topic, "PartitionIndexes": [0]}]},
        "ListGroups": {},
        "DescribeGroups": {"Groups": [name]},
        "DeleteGroups": {"GroupsNames": [f"{name}-undeclared"]},
        "ShareGroupHeartbeat": {"GroupId": f"{name}-share", "MemberId": "m", "SubscribedTopicNames": [topic]},
        "ShareFetch": share_session(0) | {"MaxRecords": 1, "MaxBytes": 1000, "MaxWaitMs": 1000},
        "ShareAcknowledge": share_session(1, AcknowledgementBatches=[accept_first]),
        "CreateTopics": {
            "Topics": [{"Name": f"{name}-new", "NumPartitions": 1, "ReplicationFactor": -1}],
            "validateOnly": True,
        },
        "CreatePartitions": {"Topics": [{"Name": topic, "Count": 2, "Assignments": None}]},
        "DeleteTopics": {"TopicNames": [topic]},
    }
