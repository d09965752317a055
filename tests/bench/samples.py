"""How fast samples go in, and how much disk they take."""

import json
import random
import statistics
import time
from collections import defaultdict

from bench.fleet import Fleet, serving
from bench.report import figure
from harness.waiting import wait_for

HOUR, FLEET, RETENTION_HOURS = 3600, 10_000, 7 * 24
SIGNALS = (
    "cpu_wait",
    "cpu_pressure",
    "memory_pressure",
    "swap_pages_per_s",
    "major_faults_per_s",
    "oom_kills",
)


def batch(fleet, *times, vms=False):
    """A sample of every host at each time."""
    draw, residents = random.Random(times[0]), defaultdict(list)
    for vm in fleet.instances if vms else ():
        residents[vm["host"]].append(vm["uuid"])

    def use(scale):
        return {"cpu_cores": round(draw.uniform(0, scale), 3), "ram_used_mib": draw.randrange(scale << 11)}

    each = [
        {"host": host, "at": at, **use(40), "signals": dict.fromkeys(SIGNALS, 0)}
        | {"vms": [{"instance": vm, **use(1)} for vm in residents[host]]}
        for host in fleet.ids
        for at in times
    ]
    return json.dumps({"samples": each}).encode()


def samples():
    for hosts, vms, goals in [(FLEET, False, {"required": 20_000, "target": 100_000}), (1000, True, {})]:
        fleet, now = Fleet(hosts, 25 * hosts, 200), int(time.time())
        bodies = [batch(fleet, now - 60 * age, vms=vms) for age in range(15, 0, -1)]
        with serving(fleet) as service:
            rates = []
            for body in bodies:
                started = time.perf_counter()
                rates.append(
                    service.call("POST", "/v1/samples", body)["stored"] / (time.perf_counter() - started)
                )
            what = f"{hosts:,} hosts in each call, {'with 25 VMs each' if vms else 'no VMs'}"
            figure(what, statistics.median(rates), "samples a second", **goals)


def disk(hosts=40, hours=48):
    fleet = Fleet(hosts, 25 * hosts, 200)
    for vms in (False, True):
        with serving(fleet) as service:
            end = (int(time.time()) // HOUR - 2) * HOUR
            for start in range(end - hours * HOUR, end, HOUR):
                service.send(
                    "POST", "/v1/samples", batch(fleet, *range(start + 300, start + 3601, 300), vms=vms)
                )
            service.settle()
            raw = "SELECT count(*) FROM samples WHERE NOT rolled_up"
            wait_for("the roll-up", lambda service=service, raw=raw: not service.sql(raw), limit_s=900)
            without_dead_rows = (
                "CREATE TABLE kept (LIKE samples INCLUDING ALL); INSERT INTO kept TABLE samples"
            )
            service.sql(f"DO $$ BEGIN {without_dead_rows}; END $$; SELECT 0")
            what = f"{FLEET:,} hosts, {'25 VMs each' if vms else 'no VMs'}"
            rolled_up = service.bytes_in("kept") / hosts / hours * FLEET * RETENTION_HOURS
            figure(f"{what}, rolled-up samples", rolled_up / 1e9, "GB")
            checkpoint = service.sql("SELECT avg(pg_column_size(doc)) FROM ratio_histories")
            figure(f"{what}, checkpoints", checkpoint * FLEET / 1e9, "GB")
