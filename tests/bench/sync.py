"""What following a cloud costs Nova and Placement, and what a full read costs decisions."""

import contextlib
import statistics
import time
from collections import Counter

from bench.copied_cloud import cloud_of
from bench.fleet import Fleet
from harness.deployment import CHANGES, EVERYTHING, Deployment
from harness.waiting import wait_for


def sync():
    fleet = Fleet(1000, 5000, 200)
    with cloud_of(fleet, servers=True) as lab, contextlib.closing(Deployment(lab)) as deployment:

        def tally():
            costs = Counter()
            for name in ("nova", "placement"):
                workers = lab.processes.find(name).children()
                costs[f"{name} calls"] = len(getattr(deployment, name).calls)
                costs[f"{name} CPU s"] = sum(sum(each.cpu_times()[:2]) for each in workers)
            return costs

        @contextlib.contextmanager
        def costing(what):
            before, started = tally(), time.monotonic()
            yield
            costs = ", ".join(f"{name} {amount:.1f}" for name, amount in (tally() - before).items())
            print(f"{what}, {time.monotonic() - started:.0f} s: {costs}", flush=True)

        with costing("Two replicas' first read of 1,000 hosts and 5,000 servers"):
            berth = deployment.start(ready=False, cloud={"sync_interval_s": 10, "full_sync_interval_s": 3600})
            wait_for("the first read", lambda: berth.readiness().get("ready"), every_s=1, limit_s=400)
        assert berth.metric("berth_instances") > len(fleet.instances)
        # Reads of changes overlap, so the first few list the copies again.
        time.sleep(30)
        deployment.wait_for_reads(CHANGES, 1)
        with costing("A quiet minute"):
            time.sleep(60)

        # A new leader reads everything.
        leader = deployment.leader()
        (berth,) = (replica.api for replica in deployment.replicas if replica is not leader)
        leader.kill()
        deployment.wait_for_reads(EVERYTHING, 1)
        times = []
        for _ in range(200):
            boot, started = fleet.boot(fleet.ids), time.perf_counter()
            assert berth.post("/v1/decisions", boot)["hosts"]
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.05)
        median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
        print(f"Decisions during a full read, beside Nova: p50 {median:.1f} ms, p99 {p99:.1f} ms")
