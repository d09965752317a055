"""The largest fleet that Berth is meant for."""

import statistics
import time

from bench.fleet import Fleet, serving
from bench.report import figure


def scale():
    fleet = Fleet(40_320, 1_000_000, 10_000)
    memory = {"required": 1024, "target": 400, "lower_is_better": True}
    with serving(fleet) as service:
        figure("Memory after taking the inventory", service.memory_mib(), "MiB", **memory)
        starts, sizes = [], []
        for _ in range(3):
            service.scratch.stop("berth")
            started = time.perf_counter()
            service.start()
            assert service.call("POST", "/v1/decisions", fleet.boot(fleet.some_hosts(1000)))["hosts"]
            starts.append(time.perf_counter() - started)
            service.settle()
            assert service.api.metric("berth_instances") == len(fleet.instances)
            sizes.append(service.memory_mib())
        ready = statistics.median(starts)
        figure("From start to the first decision", ready, "s", required=30, target=5, lower_is_better=True)
        figure("Memory after a start, a ratio pass and an audit", statistics.median(sizes), "MiB", **memory)
        times = []
        for _ in range(21):
            boot, started = fleet.boot(None) | {"scope": {}}, time.perf_counter()
            assert service.call("POST", "/v1/decisions", boot)["hosts"]
            times.append((time.perf_counter() - started) * 1000)
        figure("A decision over the whole fleet, as when asked first", statistics.median(times), "ms")
        figure("Stored for it", service.sql("SELECT max(pg_column_size(hosts)) FROM decisions") / 1024, "KiB")
