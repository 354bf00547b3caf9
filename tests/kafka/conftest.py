"""Fixtures. Each pytest worker has one broker for all its tests, which keep apart by the names that they use."""

import contextlib
import itertools

import pytest

pytest.register_assert_rewrite("support")

from support.clients import Clients
from support.processes import Processes
from support.relay import Relay
from support.trust import Trust

_numbers = itertools.count()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture
def name():
    """A name that no other test has, for a topic and its subscription."""
    return f"t{next(_numbers)}x"


@pytest.fixture(scope="session")
def lasting_processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("shared")) as processes:
        yield processes


@pytest.fixture
def processes(tmp_path):
    """Starts processes that end with the test."""
    with Processes(tmp_path) as processes:
        yield processes


@pytest.fixture(scope="session")
def shared_broker(lasting_processes):
    return lasting_processes.broker("--kafka-create-topics")


@pytest.fixture
def broker(shared_broker):
    earlier = len(shared_broker.log())
    yield shared_broker
    print(f"The broker logged:\n{shared_broker.log()[earlier:][-2000:]}")


@pytest.fixture
def clients(broker, processes):
    """Clients of `broker`. They close before the test's own processes end, or they would wait for those."""
    with Clients(broker.kafka) as clients:
        yield clients


@pytest.fixture
def relay():
    with contextlib.closing(Relay()) as relay:
        yield relay


@pytest.fixture(scope="session")
def trust(tmp_path_factory):
    return Trust(tmp_path_factory.mktemp("trust"))


@pytest.fixture(scope="session")
def secure_broker(lasting_processes, trust):
    """A broker that asks for TLS and tokens. Its HTTP calls are made as an ordinary account of `shop`."""
    broker = lasting_processes.spawn("serve", "--kafka-create-topics", *trust.broker_arguments)
    broker.admin_arguments = trust.admin_arguments
    return broker.await_ready(trust.tls, trust.token("shop:test"))
