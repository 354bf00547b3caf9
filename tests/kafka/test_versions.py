"""Every version that the listener advertises is served."""

from confluent_kafka import KafkaError

from support import calls, wire
from support.batches import batch

# Like Kafka, the listener claims Produce from version 0 only so that librdkafka compresses.
OLDEST_PRODUCE = 3
ERRORS = {
    "SyncGroup": {KafkaError.UNKNOWN_MEMBER_ID},
    "Heartbeat": {KafkaError.UNKNOWN_MEMBER_ID},
    "LeaveGroup": {KafkaError.UNKNOWN_MEMBER_ID},
    "JoinGroup": {KafkaError.MEMBER_ID_REQUIRED},
    "DeleteGroups": {KafkaError.GROUP_ID_NOT_FOUND},
    "ShareAcknowledge": {KafkaError.SHARE_SESSION_NOT_FOUND},
    "CreatePartitions": {KafkaError.TOPIC_AUTHORIZATION_FAILED},
    "DeleteTopics": {KafkaError.TOPIC_AUTHORIZATION_FAILED},
}


def test_each_response_follows_kafkas_schema_of_its_version(broker, clients, name):
    broker.apply(*calls.manifests(name, "default"))
    connection = clients.connection()
    connection.produce(name, batch([(None, b"v")]))
    requests, unexpected = calls.requests(name, name, connection.topic_id(name)), {}
    for call, versions in connection.versions().items():
        if call in calls.HANDSHAKES:
            continue
        for version in versions[OLDEST_PRODUCE:] if call == "Produce" else versions:
            # A group of its own, since a second member would wait for the first to join again.
            own = {"GroupId": f"{name}-{version}"} if call == "JoinGroup" else {}
            response = clients.connection().call(call, version, **requests[call] | own)
            if codes := wire.error_codes(response) - ERRORS.get(call, set()):
                unexpected[call, version] = codes
    assert unexpected == {}
