"""Millrace's own HTTP API, through which the tests see what Kafka's clients did."""

import base64
import json
import urllib.error
import urllib.parse
import urllib.request

from support.waiting import PATIENCE_SECONDS, eventually


class Api:
    def __init__(self, url, tls=None, token=None):
        self.url = url
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def call(self, path, body=None, headers=None):
        """GET, or POST if there is a body."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, self._headers | (headers or {}))
        try:
            with self._opener.open(request, timeout=PATIENCE_SECONDS) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            error.add_note(error.read().decode())
            raise

    def is_ready(self):
        try:
            self._opener.open(self.url + "/readyz", timeout=PATIENCE_SECONDS).close()
        except OSError:
            return False
        return True

    def publish(self, topic, values, **attributes):
        """Publishes an event for each of `values`, in one batch. An attribute is a string, or a list of one each."""
        events = [
            {"specversion": "1.0", "id": str(index), "source": "test", "type": "message"}
            | {name: given[index] if isinstance(given, list) else given for name, given in attributes.items()}
            | {"data_base64": base64.b64encode(value).decode()}
            for index, value in enumerate(values)
        ]
        return self.call(f"/v1/topics/{topic}/messages", events, {"content-type": "application/cloudevents-batch+json"})

    def read(self, topic, namespace=None):
        """Every message of the topic, each key's in order."""
        path = f"/v1/namespaces/{namespace}/topics/{topic}" if namespace else f"/v1/topics/{topic}"
        messages, page = [], {"cursor": "earliest", "caughtUp": False}
        while not page["caughtUp"]:
            page = self.call(f"{path}/messages?limit=10000&from={urllib.parse.quote(page['cursor'])}")
            messages += page["messages"]
        return messages

    def values(self, topic, namespace=None):
        return [data(message) for message in self.read(topic, namespace)]

    def topic(self, name):
        return self.call(f"/v1/topics/{name}")

    def topic_names(self):
        return [topic["name"] for topic in self.call("/v1/topics")["topics"]]

    def subscription(self, name):
        return self.call(f"/v1/subscriptions/{name}")

    def await_counts(self, name, **counts):
        """Waits until these fields of the subscription's status have these values."""
        return eventually(
            f"{name} has {counts}", lambda: self.subscription(name), lambda s: counts.items() <= s.items()
        )

    def receive(self, name, **request):
        return self.call(f"/v1/subscriptions/{name}/receive", {"max": 100, "wait": "20s"} | request)["messages"]

    def dead_letters(self, name):
        return self.call(f"/v1/subscriptions/{name}/dead-letters")["messages"]


def data(message):
    event = message["event"]
    if "data" in event:
        return json.dumps(event["data"]).encode()
    return base64.b64decode(event.get("data_base64", ""))
