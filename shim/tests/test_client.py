"""Failover, the deadline, keep-alive, tokens and TLS."""

import ssl
import subprocess
import time

import pytest

from nova_berth.client import Client, OutageError

QUESTION = {"candidates": ["h1"]}
FAULTS = {
    "stopped": lambda replica: replica.close(),
    "hung": lambda replica: replica.hang(),
    "trickling": lambda replica: replica.trickle(),
    "not ready": lambda replica: replica.answer(503),
    "refusing the token": lambda replica: replica.answer(401),
    "not Berth": lambda replica: replica.answer(200, "<html>"),
    "missing fields": lambda replica: replica.answer(200, "{}"),
}


def decide(client, deadline_s=30, retry=False):
    return client.decide(QUESTION, deadline_s, retry=retry).hosts


@pytest.mark.parametrize("fault", FAULTS)
def test_fails_over_and_remembers_the_live_replica(start_replica, fault):
    bad, good = start_replica(), start_replica()
    FAULTS[fault](bad)
    client = Client(None)

    assert decide(client, 3) == decide(client) == ["h1"]
    assert len(bad.questions) == (fault != "stopped")
    assert len(good.questions) == 2


@pytest.mark.parametrize("fault", ["stopped", "hung", "trickling"])
def test_one_deadline_covers_every_replica(start_replica, fault):
    replicas = [start_replica() for _ in range(5)]
    for replica in replicas:
        FAULTS[fault](replica)
    started = time.monotonic()

    with pytest.raises(OutageError, match=replicas[0].url):
        decide(Client(None), 1, retry=True)

    # A deadline for each replica would take 5 s.
    assert time.monotonic() - started < 3


def test_berth_may_wait_for_less_than_its_attempt_has(start_replica):
    first, second = start_replica(), start_replica()
    first.answer(503)

    decide(Client(None), 100)

    assert 35_000 < first.questions[0]["wait_ms"] <= 40_000
    assert 75_000 < second.questions[0]["wait_ms"] <= 80_000


def test_retrying_outlasts_a_restart(berth):
    def restart(handler):
        berth.behave = None
        handler.reply(503, "{}")

    berth.behave = restart

    assert decide(Client(None), retry=True) == ["h1"]
    assert len(berth.questions) == 2


def test_calls_share_a_connection(berth):
    client = Client(None)

    for _ in range(5):
        decide(client)

    assert len(berth.connections) == 1


def test_a_token_file_can_be_replaced_while_running(berth, configure, tmp_path):
    path = tmp_path / "token"
    configure(token=None, token_file=str(path))
    client = Client(None)

    with pytest.raises(OutageError, match="token_file"):
        decide(client)
    for text in ("first\n", "second\r\n", "\ufeffthird"):
        path.write_text(text)
        decide(client)

    assert berth.tokens == ["first", "second", "third"]


@pytest.mark.parametrize("text", ["", "hunter2\nhunter2", "hunter2 \u2603"])
def test_a_file_that_holds_no_token_is_named_and_never_quoted(berth, configure, tmp_path, text):
    (tmp_path / "token").write_text(text)
    configure(token=None, token_file=str(tmp_path / "token"))

    with pytest.raises(OutageError, match="token_file") as outage:
        decide(Client(None))

    assert "hunter2" not in str(outage.value)


def test_https_needs_a_trusted_certificate(start_replica, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=berth -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    berth = start_replica(tls=tls)

    assert decide(Client(str(certificate))) == ["h1"]
    with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
        decide(Client(None))
    assert len(berth.questions) == 1
