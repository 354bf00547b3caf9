"""Manifests, with the spec's fields as keyword arguments."""


def resource(kind, name, namespace=None, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "millrace.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}


def topic(name, **spec):
    return resource("Topic", name, **spec)


def subscription(name, delivery, of=None, **spec):
    """A Subscription to the topic `of`, or else to the topic of its own name."""
    return resource("Subscription", name, **{"topicRef": {"name": of or name}, "delivery": delivery} | spec)


def gold(*tenants, **tier):
    """A Topic's `tiers`, with one tier."""
    return [{"name": "gold", "tenants": list(tenants)} | tier]
