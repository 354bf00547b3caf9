"""Publishes, receives and acks with the client that openapi-python-client generates."""

import io
import os

from millrace import Client
from millrace.api.default import ack, describe_subscription, publish, receive
from millrace.models import (
    NewEvent,
    Problem,
    Published,
    Receipts,
    Receive,
    Received,
    Settled,
    SubscriptionStatus,
)
from millrace.types import File

LEAP_SECOND = "2016-12-31T23:59:60Z"

client = Client(os.environ["MILLRACE_SERVER"], httpx_args={"trust_env": False})

event = NewEvent(
    specversion="1.0",
    id="a",
    source="checkout",
    type_="order.placed",
    partitionkey="order-1",
    time=LEAP_SECOND,
    data={"total": 42},
)
event["region"] = "eu"
published = publish.sync("t", client=client, body=event)
assert isinstance(published, Published) and published.id == "a", published

published = publish.sync("t", client=client, body=File(io.BytesIO(b"hi")), ce_id="b")
assert isinstance(published, Published) and published.id == "b", published

refused = publish.sync("missing", client=client, body=event)
assert isinstance(refused, Problem) and refused.status == 404, refused

events = {}
while len(events) < 2:
    received = receive.sync("s", client=client, body=Receive(max_=10, wait="30s"))
    assert isinstance(received, Received) and received.messages, received
    events.update({message.event.id: message.event for message in received.messages})
    receipts = Receipts([message.receipt for message in received.messages])
    settled = ack.sync("s", client=client, body=receipts)
    assert settled == Settled(stale=[]), settled

assert events["a"].data == {"total": 42}, events
assert (events["a"].time, events["a"]["region"]) == (LEAP_SECOND, "eu"), events
assert events["b"].data_base64 == "aGk=", events

status = describe_subscription.sync("s", client=client)
assert isinstance(status, SubscriptionStatus) and status.backlog == 0, status
