"""The messages of share groups (KIP-932) in versions 1 and 2, for which kafka-python has no schemas."""


def _fields(**types):
    """A type is the name of a primitive, a list of fields for an array of structs, or a field's own properties."""
    return [{"name": name, "versions": "0+"} | _type(kind) for name, kind in types.items()]


def _type(kind):
    if isinstance(kind, str):
        return {"type": kind}
    return {"type": "[]Struct", "fields": kind} if isinstance(kind, list) else kind


def _struct(fields, nullable=False):
    return {"type": "Struct", "fields": fields} | ({"nullableVersions": "0+"} if nullable else {})


def _since_2(kind):
    return {"type": kind, "versions": "2+"}


def _message(**types):
    return {"flexibleVersions": "0+", "fields": _fields(**types)}


def _by_topic(**partition):
    return _fields(TopicId="uuid", Partitions=_fields(PartitionIndex="int32", **partition))


_SESSION = {"GroupId": "string", "MemberId": "string", "ShareSessionEpoch": "int32"}
_ERROR = {"ErrorCode": "int16", "ErrorMessage": "string"}
_ACKNOWLEDGEMENTS = _by_topic(
    AcknowledgementBatches=_fields(FirstOffset="int64", LastOffset="int64", AcknowledgeTypes="[]int8")
)
_PARTITIONS = _fields(TopicId="uuid", Partitions="[]int32")
_LEADER = _struct(_fields(LeaderId="int32", LeaderEpoch="int32"))
_ENDPOINTS = _fields(NodeId="int32", Host="string", Port="int32", Rack="string")

SCHEMAS = {
    "ShareGroupHeartbeatRequest": _message(
        GroupId="string", MemberId="string", MemberEpoch="int32", RackId="string", SubscribedTopicNames="[]string"
    ),
    "ShareGroupHeartbeatResponse": _message(
        ThrottleTimeMs="int32",
        **_ERROR,
        MemberId="string",
        MemberEpoch="int32",
        HeartbeatIntervalMs="int32",
        Assignment=_struct(_fields(TopicPartitions=_PARTITIONS), nullable=True),
    ),
    "ShareFetchRequest": _message(
        **_SESSION,
        MaxWaitMs="int32",
        MinBytes="int32",
        MaxBytes="int32",
        MaxRecords="int32",
        BatchSize="int32",
        ShareAcquireMode=_since_2("int8"),
        IsRenewAck=_since_2("bool"),
        Topics=_ACKNOWLEDGEMENTS,
        ForgottenTopicsData=_PARTITIONS,
    ),
    "ShareFetchResponse": _message(
        ThrottleTimeMs="int32",
        **_ERROR,
        AcquisitionLockTimeoutMs="int32",
        Responses=_by_topic(
            **_ERROR,
            AcknowledgeErrorCode="int16",
            AcknowledgeErrorMessage="string",
            CurrentLeader=_LEADER,
            Records="records",
            AcquiredRecords=_fields(FirstOffset="int64", LastOffset="int64", DeliveryCount="int16"),
        ),
        NodeEndpoints=_ENDPOINTS,
    ),
    "ShareAcknowledgeRequest": _message(**_SESSION, IsRenewAck=_since_2("bool"), Topics=_ACKNOWLEDGEMENTS),
    "ShareAcknowledgeResponse": _message(
        ThrottleTimeMs="int32",
        **_ERROR,
        AcquisitionLockTimeoutMs=_since_2("int32"),
        Responses=_by_topic(**_ERROR, CurrentLeader=_LEADER),
        NodeEndpoints=_ENDPOINTS,
    ),
}
