"""Asks Berth's replicas for a decision, failing over between them inside one deadline."""

import functools
import json
import re
import time
from dataclasses import dataclass
from typing import Any

import urllib3
from oslo_log import log as logging

from nova_berth.callers import Callers
from nova_berth.conf import CONF

LOG = logging.getLogger(__name__)

# The share of an attempt's time that Berth may spend waiting for holds to clear.
WAIT_SHARE = 0.8
RETRY_PAUSE_S = 0.25
# Statuses that fault the request itself, so that every replica would say the same.
INVALID_REQUEST = (400, 413, 422)


class OutageError(Exception):
    """No replica gave a decision."""


class InvalidRequestError(Exception):
    """Berth is up, and will not decide on this request."""


@dataclass(frozen=True)
class Decision:
    id: str
    hosts: list[str]
    rejected: dict[str, int]
    failed_builds: dict[str, int]


class Client:
    """Safe to share between threads, native or green."""

    def __init__(self, ca_file: str | None) -> None:
        self._pools = urllib3.PoolManager(num_pools=1000, maxsize=64, ca_certs=ca_file)
        self._routes: dict[str, tuple[urllib3.HTTPConnectionPool, str]] = {}
        self._callers = Callers()
        self._live: str | None = None

    def decide(self, question: dict[str, Any], deadline_s: float, *, retry: bool) -> Decision:
        """Ask each replica in turn. `retry` goes round again for half the deadline, to outlast a restart."""
        end = time.monotonic() + deadline_s
        token = _token()
        failures: dict[str, str] = {}
        while True:
            urls = sorted(CONF.berth.urls, key=lambda url: url != self._live)
            for url in urls:
                left = end - time.monotonic()
                if left <= 0:
                    break
                # A replica that hangs must leave time for the others.
                budget_s = left if url == urls[-1] else left / 2
                try:
                    decision = self._attempt(url, token, question, budget_s)
                except OutageError as error:
                    failures[url] = str(error)
                    continue
                if failures:
                    LOG.warning("Berth answered at %s after these failures: %s", url, failures)
                self._live = url
                return decision
            if not retry or end - time.monotonic() - RETRY_PAUSE_S < deadline_s / 2:
                raise OutageError(failures or "[berth] urls is empty")
            time.sleep(RETRY_PAUSE_S)

    def post(self, path: str, body: dict[str, Any], timeout_s: float) -> Any:
        """A call that no request waits for, to the first replica that takes it."""
        token = _token()
        failures: dict[str, str] = {}
        for url in sorted(CONF.berth.urls, key=lambda url: url != self._live):
            try:
                response = self._send(url, path, token, body, timeout_s)
            except urllib3.exceptions.HTTPError as error:
                failures[url] = str(error)
                continue
            if response.status == 200:
                return json.loads(response.data)
            failures[url] = f"HTTP {response.status}: {response.data[:500]!r}"
        raise OutageError(failures)

    def _attempt(self, url: str, token: str, question: dict[str, Any], budget_s: float) -> Decision:
        try:
            return self._callers.run(lambda: self._ask(url, token, question, budget_s), budget_s)
        except (InvalidRequestError, OutageError):
            raise
        except Exception as error:
            raise OutageError(f"{type(error).__name__}: {error}") from None

    def _send(self, url: str, path: str, token: str, body: dict[str, Any], timeout_s: float) -> Any:
        if url not in self._routes:
            self._routes[url] = self._pools.connection_from_url(url), urllib3.util.parse_url(url).path or ""
        pool, prefix = self._routes[url]
        return pool.urlopen(
            "POST",
            f"{prefix.rstrip('/')}/v1/{path}",
            body=json.dumps(body).encode(),
            headers={"Content-Type": "application/json", "X-Auth-Token": token},
            retries=False,
            redirect=False,
            timeout=timeout_s,
        )

    def _ask(self, url: str, token: str, question: dict[str, Any], budget_s: float) -> Decision:
        question = {**question, "wait_ms": int(budget_s * WAIT_SHARE * 1000)}
        response = self._send(url, "decisions", token, question, budget_s)
        if response.status != 200:
            error = InvalidRequestError if response.status in INVALID_REQUEST else OutageError
            raise error(f"HTTP {response.status}: {response.data[:500]!r}")
        answer = json.loads(response.data)
        failing = {host["uuid"]: host["failed_builds"] for host in answer["hosts"] if "failed_builds" in host}
        return Decision(answer["id"], [host["uuid"] for host in answer["hosts"]], answer["rejected"], failing)


@functools.lru_cache(maxsize=1)
def shared(ca_file: str | None) -> Client:
    """The process's client. It is made at first use, because Nova builds its filters before workers fork."""
    return Client(ca_file)


def _token() -> str:
    token: str = CONF.berth.token or ""
    if not token and CONF.berth.token_file:
        try:
            with open(CONF.berth.token_file, "rb", buffering=0) as file:
                token = file.readall().decode("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise OutageError(f"cannot read [berth] token_file: {error}") from error
    # Checked here because the HTTP library's own complaint would quote the secret.
    if not re.fullmatch(r"[!-~]+", token):
        raise OutageError("[berth] token or token_file must hold one token, in ASCII and on one line")
    return token
