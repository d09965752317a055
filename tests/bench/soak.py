"""Twenty minutes of boots, deletions and samples, watching memory and the tables."""

import time
from collections import deque

from bench import samples
from bench.fleet import Fleet, serving

MINUTES, BOOTS_A_SECOND = 20, 50
TABLES = ("log", "holds", "instances", "sample_arrivals", "samples", "decisions", "hold_ends", "stays")
# What is two minutes old is made to look past its retention, so that pruning has its usual work.
AGE = """
UPDATE decisions SET id = overlay(id::text PLACING '0000' FROM 1)::uuid
WHERE id > '0001{zeros}' AND (doc->>'made_at')::bigint < extract(epoch FROM now()) - 120;
UPDATE hold_ends SET ended_at = '2000-01-01' WHERE ended_at < now() - interval '2 minutes';
UPDATE stays SET since = '2000-01-01', until = '2000-01-02' WHERE until < now() - interval '2 minutes';
SELECT 0""".format(zeros="0" * 28)


def soak():
    fleet = Fleet(2000, 30_000, 400)
    fleet.instances = deque(fleet.instances, maxlen=len(fleet.instances))
    with serving(fleet) as service:
        print("minute    MiB", *(f"{table:>16}" for table in TABLES), "(rows)", flush=True)
        started = time.monotonic()
        for second in range(1, MINUTES * 60 + 1):
            for _ in range(BOOTS_A_SECOND):
                boot = fleet.boot(fleet.some_hosts(1000))
                host = service.call("POST", "/v1/decisions", boot)["hosts"][0]["uuid"]
                size = {name: boot[name] for name in ("project", "vcpus", "ram_mib")}
                fleet.instances.append({"uuid": boot["instance"], "host": host, **size})
            if second % 10 == 0:
                service.send("PUT", "/v1/inventory", fleet.inventory())
            if second % 60 == 0:
                service.send("POST", "/v1/samples", samples.batch(fleet, int(time.time()), vms=True))
                service.send("GET", "/metrics")
                service.sql(AGE)
                rows = (f"{service.sql(f'SELECT count(*) FROM {table}'):16.0f}" for table in TABLES)
                print(f"{second // 60:6} {service.memory_mib():6.0f}", *rows, flush=True)
            time.sleep(max(started + second - time.monotonic(), 0))
