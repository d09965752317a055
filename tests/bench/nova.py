"""Berth inside a real Nova, beside stock Nova. `scheduler.py` does the timing, in a process of its own."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from bench.copied_cloud import cloud_of
from bench.fleet import Fleet, serving
from bench.report import figure


def medians_ms(fleet, service, task, *config):
    job = service.scratch.home / "job.json"
    where = {"url": service.url, "token_file": str(service.token_file)}
    job.write_text(json.dumps({"task": task, "projects": fleet.sharing, **fleet.inventory(), **where}))
    output = subprocess.check_output([sys.executable, Path(__file__).with_name("scheduler.py"), job, *config])
    times = json.loads(output.splitlines()[-1])
    return {name: statistics.median(each) * 1000 for name, each in times.items()}


def weighers():
    for hosts in (1000, 10_000):
        fleet = Fleet(hosts, 15 * hosts, hosts // 5)
        with serving(fleet) as service:
            took = medians_ms(fleet, service, "weighers")
        print(f"{hosts:,} hosts:", ", ".join(f"{name} {ms:.2f} ms" for name, ms in took.items()))
        figure("Berth", took["stock"] / took["Berth"], "times faster", required=10, target=50)


def select():
    fleet = Fleet(1000, 15_000, 200)
    for host in fleet.hosts:
        # Nova asks Placement for it.
        host["traits"] = ["OWNER_NOVA"]
    with cloud_of(fleet) as lab, serving(fleet) as service:
        took = medians_ms(fleet, service, "select", "--config-file", lab.etc / "nova.conf")
    print(", ".join(f"{name} {ms:.0f} ms" for name, ms in took.items()))
    figure("Asking first", took["stock"] / took["asking first"], "times faster", required=2, target=10)
