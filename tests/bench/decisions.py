"""Decisions over HTTP, from wrk on the same machine. Every answer leaves a hold, and none ends."""

import json
import secrets
import statistics
import subprocess
import threading
import time
from pathlib import Path

from bench import samples
from bench.fleet import Fleet, serving
from bench.report import figure

RUNS, CANDIDATES = 5, 1000
EXPIRED = "SELECT count(*) FROM decisions WHERE id < '00010000-0000-0000-0000-000000000000'"


class Load:
    def __init__(self, fleet, service):
        self._service, self._bodies = service, service.scratch.home / "bodies"
        boots = (fleet.boot(fleet.some_hosts(CANDIDATES)) for _ in range(500))
        rests = ({k: v for k, v in boot.items() if k not in ("request", "instance")} for boot in boots)
        self._bodies.write_text("".join(json.dumps(rest)[1:] + "\n" for rest in rests))

    def run(self, connections, seconds=2, *, overloaded=False):
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        command += ["-s", Path(__file__).with_suffix(".lua"), self._service.url, "--"]
        command += [self._bodies, self._service.token_file, secrets.token_hex(4)]
        outcome = json.loads(subprocess.check_output(command).splitlines()[-1])
        assert overloaded or not outcome["failed"], outcome
        return outcome | {"rate": outcome["placed"] / outcome["seconds"]}


def decisions():
    fleet = Fleet(10_000, 150_000, 2000)
    with serving(fleet) as service:
        load, runs = Load(fleet, service), {1: [], 12: [], 32: []}
        for _ in range(RUNS):
            for connections, outcomes in runs.items():
                outcomes.append(load.run(connections, 1 if connections == 1 else 2))

        def median(connections, name):
            return statistics.median(outcome[name] for outcome in runs[connections])

        for n in (12, 32):
            figure(f"{n} callers", median(n, "rate"), "decisions a second", required=1000, target=2500)
            figure(f"{n} callers, p99", median(n, "p99"), "ms", target=10, lower_is_better=True)
        figure("One caller, median", median(1, "p50"), "ms")
        answers = sum(outcome["placed"] for outcomes in runs.values() for outcome in outcomes)
        assert service.sql("SELECT count(*) FROM holds") >= answers
        figure("Stored for each", service.bytes_in("decisions") / answers / 1024, "KiB")


def busy():
    """One caller's decisions while other work runs, and then far too many callers."""
    fleet = Fleet(10_000, 150_000, 2000)
    inventory = json.dumps(fleet.inventory()).encode()
    now = int(time.time())
    usage = iter([samples.batch(fleet, now - 600 * age) for age in range(12, 0, -1)])
    with serving(fleet) as service:

        def forecast():
            service.send("POST", "/v1/samples", next(usage))
            service.settle()

        def prune():
            service.sql(
                "INSERT INTO decisions SELECT ('0000' || substr(gen_random_uuid()::text, 5))::uuid, request, "
                "instance, project, refused, NULL, doc, hosts FROM decisions, generate_series(1, 5); SELECT 0"
            )
            service.scratch.stop("berth")
            service.start()

        load = Load(fleet, service)
        for name, before, during in [
            ("Idle", None, lambda: time.sleep(1)),
            ("Whole inventories", None, lambda: service.send("PUT", "/v1/inventory", inventory)),
            ("Forecasts of every host", None, forecast),
            ("Pruning", prune, lambda: time.sleep(1)),
        ]:
            if before:
                before()
            done = threading.Event()

            def repeat(during=during, done=done):
                while not done.is_set():
                    during()

            other = threading.Thread(target=repeat)
            other.start()
            expired = service.sql(EXPIRED)
            outcome = load.run(1, 3)
            assert before is not prune or expired > service.sql(EXPIRED), "no pruning ran beside it"
            done.set()
            other.join()
            print(f"{name}:", ", ".join(f"{key} {outcome[key]:.1f} ms" for key in ("p50", "p99", "max")))
        service.send("PATCH", "/v1/policy", {"reserves": [{"one": "rack"}]})
        service.settle()
        outcome = load.run(1, 3)
        print("With a reserve:", ", ".join(f"{key} {outcome[key]:.1f} ms" for key in ("p50", "p99", "max")))
        service.send("PATCH", "/v1/policy", {"reserves": []})
        outcome = load.run(8000, 5, overloaded=True)
        print(f"8,000 callers: {outcome}, in {service.memory_mib():.0f} MiB")
