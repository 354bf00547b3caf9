"""A broker that asks for tokens takes them by SASL, over TLS."""

import time
from contextlib import closing

import pytest
from confluent_kafka import KafkaError
from kafka import KafkaProducer

from support import wire
from support.clients import Clients, values
from support.manifests import resource
from support.waiting import PATIENCE_SECONDS, eventually

pytestmark = pytest.mark.xdist_group("secure")


@pytest.fixture
def clients(secure_broker, processes):
    with Clients(secure_broker.kafka) as clients:
        yield clients


@pytest.fixture
def orders(secure_broker, name):
    secure_broker.apply(resource("Topic", name, "shop"))
    return name


def sasl(trust, mechanism, token):
    settings = {"security_protocol": "SASL_SSL", "ssl_ca_location": trust.ca_file, "sasl_mechanism": mechanism}
    if mechanism == "PLAIN":
        return settings | {"sasl_username": "anyone", "sasl_password": token}
    return settings | {"oauth_cb": lambda _: (token, time.time() + 3600)}


@pytest.mark.parametrize("mechanism", ["PLAIN", "OAUTHBEARER"])
def test_a_client_with_a_token_works_in_the_tokens_namespace(secure_broker, trust, clients, orders, mechanism):
    settings = sasl(trust, mechanism, trust.token("shop:checkout"))
    clients.producer(**settings).send(orders, b"v").confirmed()
    member = clients.member(orders, auto_offset_reset="earliest", **settings)
    assert secure_broker.values(orders) == values(member.take(1)) == [b"v"]


def test_kafka_python_authenticates(secure_broker, trust, orders):
    settings = {"security_protocol": "SASL_SSL", "ssl_cafile": trust.ca_file, "sasl_mechanism": "PLAIN"}
    settings |= {"sasl_plain_username": "anyone", "sasl_plain_password": trust.token("shop:checkout")}
    with closing(KafkaProducer(bootstrap_servers=secure_broker.kafka, **settings)) as producer:
        producer.send(orders, b"v").get(PATIENCE_SECONDS)
    assert secure_broker.values(orders) == [b"v"]


@pytest.mark.parametrize("mechanism", ["PLAIN", "OAUTHBEARER"])
def test_a_client_with_a_bad_token_is_told_that_authentication_failed(trust, clients, mechanism):
    errors = []
    wrongly_signed = trust.token("shop:checkout")[:-8] + "A" * 8
    producer = clients.producer(error_cb=errors.append, **sasl(trust, mechanism, wrongly_signed))
    eventually("the client reports an error", lambda: producer.poll(0.05) and errors)
    assert errors[0].code() == KafkaError._AUTHENTICATION


def test_an_expired_token_is_refused_and_opens_nothing(trust, clients):
    connection = clients.connection(tls=trust.tls)
    response = connection.authenticate(trust.token("shop:checkout", seconds=-3600))
    assert response["ErrorCode"] == KafkaError.SASL_AUTHENTICATION_FAILED
    with pytest.raises(wire.Closed):
        connection.call("Metadata", 8)


def test_a_session_lasts_no_longer_than_its_token(trust, clients):
    response = clients.connection(tls=trust.tls).authenticate(trust.token("shop:checkout", seconds=600))
    assert 0 < response["SessionLifetimeMs"] <= 600_000


def test_a_connection_is_closed_once_its_token_has_expired(trust, clients):
    def is_closed():
        try:
            connection.call("FindCoordinator", 2, Key="any")
        except wire.Closed:
            return True
        return False

    connection = clients.connection(tls=trust.tls)
    assert connection.authenticate(trust.token("shop:checkout", seconds=3))["ErrorCode"] == 0
    assert eventually("the connection is closed", is_closed)


def test_another_mechanism_is_told_the_two_that_work(trust, clients):
    response = clients.connection(tls=trust.tls).call("SaslHandshake", 1, Mechanism="SCRAM-SHA-256")
    assert response["ErrorCode"] == KafkaError.UNSUPPORTED_SASL_MECHANISM
    assert sorted(response["Mechanisms"]) == ["OAUTHBEARER", "PLAIN"]


def test_a_client_without_tls_is_not_served(clients):
    with pytest.raises(wire.Closed):
        clients.connection().versions()


def test_a_large_request_before_authentication_closes_the_connection(trust, clients):
    connection = clients.connection(tls=trust.tls)
    connection.send_raw((8 << 20).to_bytes(4, "big") + wire.header(18, 0))
    with pytest.raises(wire.Closed):
        connection.response("ApiVersions", 0)


def test_a_sidecars_clients_need_no_token_and_have_the_sidecars_rights(
    secure_broker, trust, processes, clients, name, tmp_path
):
    closed = resource("Topic", f"{name}-closed", "shop", access={"publishers": []})
    secure_broker.apply(resource("Topic", name, "shop"), closed)
    (tmp_path / "token").write_text(trust.token("shop:checkout"))
    sidecar = processes.sidecar(secure_broker, f"--ca-file={trust.ca_file}", f"--token-file={tmp_path}/token")
    producer = clients.producer(at=sidecar.kafka)
    producer.send(name, b"v").confirmed()
    assert producer.send(f"{name}-closed", b"v").refusal().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
