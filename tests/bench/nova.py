"""Berth inside a real Nova, beside stock Nova. `scheduler.py` does the timing, in a process of its own."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pymysql

from bench.fleet import CORES, DISK_GB, RAM_MIB, Fleet, serving
from bench.report import figure
from harness.deployment import Deployment
from harness.lab import HostSpec, Lab

TEMPLATE = HostSpec("template", vcpus=CORES, ram_gib=RAM_MIB // 1024, disk_gb=DISK_GB)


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


def sync(minutes=1):
    """What two replicas ask of a cloud that has 1,000 hosts and no servers."""
    with cloud_of(Fleet(1000, 0, 200)) as lab, contextlib.closing(Deployment(lab)) as deployment:

        def tally():
            costs = Counter()
            for name in ("nova", "placement"):
                workers = lab.processes.find(name).children()
                costs[f"{name} calls"] = len(getattr(deployment, name).calls)
                costs[f"{name} CPU s"] = round(sum(sum(each.cpu_times()[:2]) for each in workers), 1)
            return costs

        before, started = tally(), time.monotonic()
        deployment.start(cloud={"sync_interval_s": 10})
        ready = tally()
        print(f"The first read, in {time.monotonic() - started:.0f} s: {dict(ready - before)}")
        time.sleep(60 * minutes)
        print(f"The next {minutes} min: {dict(tally() - ready)}")


@contextlib.contextmanager
def cloud_of(fleet):
    """A lab whose one real host is copied, row by row. Nothing can boot on the copies."""
    lab = Lab.start([TEMPLATE])
    try:
        socket = str(lab.home / "mariadb.sock")
        with pymysql.connect(unix_socket=socket, user="root", cursorclass=pymysql.cursors.DictCursor) as db:
            _copy_hosts(db.cursor(), fleet)
            db.commit()
        yield lab
    finally:
        lab.stop()


def _copy_hosts(cursor, fleet):
    def rows(table):
        cursor.execute(f"SELECT * FROM {table}")
        return [row for row in cursor.fetchall() if row.get("host", TEMPLATE.name) == TEMPLATE.name]

    def insert(table, new):
        names = [name for name in new[0] if name != "id"]
        statement = f"INSERT INTO {table} (`{'`, `'.join(names)}`) VALUES ({', '.join(['%s'] * len(names))})"
        cursor.executemany(statement, [[row[name] for name in names] for row in new])
        return cursor.lastrowid

    tables = [
        "cell1.services",
        "cell1.compute_nodes",
        "nova_api.host_mappings",
        "placement.resource_providers",
    ]
    tables += ["placement.inventories", "placement.resource_provider_traits"]
    templates = {table: rows(table) for table in tables}

    def copy(table, **changes):
        return insert(table, [row | changes for row in templates[table]])

    providers = {}
    for host in fleet.hosts:
        name, uuid = host["name"], host["uuid"]
        service = copy("cell1.services", host=name, uuid=fleet.new_id())
        copy("cell1.compute_nodes", host=name, hypervisor_hostname=name, uuid=uuid, service_id=service)
        copy("nova_api.host_mappings", host=name)
        providers[uuid] = copy("placement.resource_providers", name=name, uuid=uuid)
        copy("placement.inventories", resource_provider_id=providers[uuid])
        copy("placement.resource_provider_traits", resource_provider_id=providers[uuid])
    cursor.execute("UPDATE placement.resource_providers SET root_provider_id = id")
    classes = {row["name"]: row["id"] for row in rows("placement.resource_classes")}
    allocations = [
        {"resource_provider_id": providers[vm["host"]], "consumer_id": vm["uuid"]}
        | {"resource_class_id": classes[name], "used": used}
        for vm in fleet.instances
        for name, used in (("VCPU", vm["vcpus"]), ("MEMORY_MB", vm["ram_mib"]), ("DISK_GB", 20))
    ]
    if allocations:
        insert("placement.allocations", allocations)
