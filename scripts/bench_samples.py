#!/usr/bin/env python3
"""Measures how fast samples go in and how much disk they take, on a Berth and a Postgres of its own.

Usage: scripts/bench_samples.py BERTH_BINARY
"""

import contextlib
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HOUR, FLEET, VMS, RETENTION_HOURS = 3600, 10_000, 25, 7 * 24
SIGNALS = (
    "cpu_wait",
    "cpu_pressure",
    "memory_pressure",
    "swap_pages_per_s",
    "major_faults_per_s",
    "oom_kills",
)
Json = dict[str, Any]


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.1)


class Berth:
    def __init__(self, port: int, state: Path) -> None:
        self.port, self.state = port, state

    def call(self, method: str, path: str, body: bytes | None = None) -> Any:
        headers = {"X-Auth-Token": (self.state / "admin.token").read_text().strip()}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", body, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def settle(self) -> None:
        wait_for(lambda: not self.call("GET", "/v1/ratios")["pending"])

    def number(self, query: str) -> float:
        (address,) = self.state.rglob(".s.PGSQL.5432")
        psql = ["psql", "-XAtq", "-h", str(address.parent), "-U", "berth", "postgres", "-c", query]
        return float(subprocess.check_output(psql))

    def bytes_in(self, table: str) -> float:
        return self.number(f"SELECT pg_total_relation_size('{table}')")


@contextlib.contextmanager
def serving(hosts: int, vms: int) -> Iterator[Berth]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as state:
        serve = [sys.argv[1], "serve", "--listen", f"127.0.0.1:{port}", "--state-dir", state]
        # A bare environment keeps the shell's cloud and database out of it.
        with subprocess.Popen(serve, env={"PATH": "/usr/bin:/bin"}, stderr=subprocess.PIPE) as process:
            try:
                if not any(b"listening" in line for line in process.stderr or ()):
                    sys.exit("Berth did not start")
                berth = Berth(port, Path(state))
                berth.call("PUT", "/v1/inventory", json.dumps(inventory(hosts, vms)).encode())
                berth.settle()
                yield berth
            finally:
                process.terminate()


def name(host: int, vm: int = -1) -> str:
    return str(uuid.UUID(int=host << 32 | vm + 1))


def inventory(hosts: int, vms: int) -> Json:
    return {
        "hosts": [{"uuid": name(h), "name": f"h{h}", "vcpus": 64, "ram_mib": 2**19} for h in range(hosts)],
        "instances": [
            {"uuid": name(h, v), "project": "p", "host": name(h), "vcpus": 4, "ram_mib": 2**14}
            for h in range(hosts)
            for v in range(vms)
        ],
    }


def batch(hosts: int, vms: int, times: list[int]) -> bytes:
    def use(scale: int) -> Json:
        return {
            "cpu_cores": round(random.uniform(0, scale), 3),
            "ram_used_mib": random.randrange(scale << 13),
        }

    samples = [
        {"host": name(h), "at": at, **use(40), "signals": dict.fromkeys(SIGNALS, 0)}
        | {"vms": [{"instance": name(h, v), **use(2)} for v in range(vms)]}
        for h in range(hosts)
        for at in times
    ]
    return json.dumps({"samples": samples}).encode()


def speed(hosts: int, vms: int, calls: int) -> None:
    with serving(hosts, vms) as berth:
        now = int(time.time())
        bodies = [batch(hosts, vms, [now - 60 * age]) for age in range(calls, 0, -1)]
        started = time.monotonic()
        stored = sum(berth.call("POST", "/v1/samples", body)["stored"] for body in bodies)
        storing = time.monotonic() - started
        berth.settle()
        planning = time.monotonic() - started
        print(f"{hosts} hosts, {vms} VMs each: {stored / storing:.0f} samples a second stored", end=", ")
        print(f"{stored / planning:.0f} also planned; {berth.bytes_in('samples') / stored:.0f} bytes each")


def disk(vms: int, hosts: int = 40, hours: int = 48) -> None:
    with serving(hosts, vms) as berth:
        end = (int(time.time()) // HOUR - 2) * HOUR
        for start in range(end - hours * HOUR, end, HOUR):
            berth.call("POST", "/v1/samples", batch(hosts, vms, [start + 300 * n for n in range(1, 13)]))
        berth.settle()
        wait_for(lambda: not berth.number("SELECT count(*) FROM samples WHERE NOT rolled_up"))
        without_dead_rows = "CREATE TABLE kept (LIKE samples INCLUDING ALL); INSERT INTO kept TABLE samples"
        berth.number(f"DO $$ BEGIN {without_dead_rows}; END $$; SELECT 0")
        rolled_up = berth.bytes_in("kept") / hosts / hours * FLEET * RETENTION_HOURS
        checkpoint = berth.number("SELECT avg(pg_column_size(doc)) FROM ratio_histories")
        change = berth.number("SELECT avg(pg_column_size(doc)) FROM ratio_plans") / 2
        print(f"{FLEET} hosts, {vms} VMs each: {rolled_up / 1e9:.2f} GB of rolled-up samples", end=", ")
        print(f"{checkpoint * FLEET / 1e9:.2f} GB of checkpoints; {change:.0f} bytes a change of ratio")


if __name__ == "__main__":
    random.seed(1)
    speed(FLEET, 0, calls=10)
    speed(1000, VMS, calls=10)
    disk(0)
    disk(VMS)
