"""A seeded fleet in use, with rules in force, and a Berth that serves it."""

import contextlib
import json
import random
import subprocess
import uuid

import urllib3

from harness.deployment import BERTH_BIN
from harness.scratch import Scratch
from harness.waiting import wait_for

CORES, RAM_MIB, DISK_GB = 64, 256 * 1024, 10_000
FLAVORS = [(1, 2048), (1, 4096), (2, 4096), (2, 8192), (4, 8192), (4, 16384)]
# One project in so many is alone, on hosts of its own. Each of the others has a few enemies.
ALONE = 20
# What the shim sends with any boot.
FROM_THE_SHIM = {
    "flavor": "m1",
    "image": str(uuid.UUID(int=2)),
    "resources": {"DISK_GB": 20},
    "cell": str(uuid.UUID(int=1)),
    "facts": {},
    "wait_ms": 8000,
    "shim": {"mode": "enforce", "on_outage": "refuse"},
    "scheduler": {"name": "bench", "shim_version": "0", "enforcement": "enforced", "on_outage": "refuse"}
    | {"filters": ["BerthFilter"], "weighers": ["nova_berth.BerthWeigher"], "max_placement_results": 10**5},
}


class Fleet:
    def __init__(self, hosts, vms, projects, seed=1):
        self._draw = draw = random.Random(seed)
        self.projects = [self.new_id().replace("-", "") for _ in range(projects)]
        self.alone = self.projects[::ALONE]
        self.sharing = [project for n, project in enumerate(self.projects) if n % ALONE]
        self.hosts = [
            {"uuid": self.new_id(), "name": f"cn{n:05}", "vcpus": CORES, "ram_mib": RAM_MIB}
            | {"domains": {"zone": f"z{n // 4000}", "rack": f"r{n // 40}"}, "resources": {"DISK_GB": DISK_GB}}
            for n in range(hosts)
        ]
        self.ids = [host["uuid"] for host in self.hosts]
        # Enemies come from the other half of the projects, and no host has both halves.
        halves = self.sharing[::2], self.sharing[1::2]
        self.rules = {project: {"kind": "alone", "level": "host"} for project in self.alone}
        for ours, theirs in (halves, halves[::-1]):
            for project in ours:
                self.rules[project] = {"kind": "enemies", "level": "host", "projects": draw.sample(theirs, 3)}
        tenants = [halves[n % 2] if n % ALONE else [draw.choice(self.alone)] for n in range(hosts)]
        # A tenth of the hosts are empty.
        used = [n for n in range(hosts) if n % 10 != 9]
        self.instances = [self.vm(draw.choice(tenants[n]), self.ids[n]) for n in draw.choices(used, k=vms)]

    def new_id(self):
        return str(uuid.UUID(int=self._draw.getrandbits(128)))

    def vm(self, project, host):
        vcpus, ram_mib = self._draw.choice(FLAVORS)
        return {"uuid": self.new_id(), "project": project, "host": host, "vcpus": vcpus, "ram_mib": ram_mib}

    def boot(self, candidates):
        vm = self.vm(self._draw.choice(self.sharing), None)
        question = {"request": f"req-{vm['uuid']}", "instance": vm["uuid"], "candidates": candidates}
        return FROM_THE_SHIM | question | {name: vm[name] for name in ("project", "vcpus", "ram_mib")}

    def some_hosts(self, count):
        return self._draw.sample(self.ids, count)

    def inventory(self):
        return {"hosts": self.hosts, "instances": list(self.instances)}


class Service:
    """A Berth with its private Postgres, whose commits reach the disk."""

    def __init__(self, scratch):
        self.scratch, self.state = scratch, scratch.home / "state"
        self._pool = urllib3.PoolManager(maxsize=8, retries=False)
        self.start()

    def start(self):
        self.api = self.scratch.serve(BERTH_BIN, "serve", "--state-dir", self.state, state=self.state)
        self.url, self.token_file = self.api.url, self.state / "admin.token"

    def _request(self, method, path, body):
        """It costs far less than the tests' client does."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        return self._pool.request(
            method, self.url + path, body=body, headers={"X-Auth-Token": self.api.token}
        )

    def status_of(self, method, path, body):
        return self._request(method, path, body).status

    def send(self, method, path, body=None):
        reply = self._request(method, path, body)
        assert reply.status < 300, (method, path, reply.status, reply.data[:500])
        return reply.data

    def call(self, method, path, body=None):
        return json.loads(self.send(method, path, body))

    def settle(self):
        wait_for("the ratio loop", lambda: not self.call("GET", "/v1/ratios?limit=1")["pending"], limit_s=900)

    def memory_mib(self):
        return self.scratch.processes.find("berth").memory_info().rss / 2**20

    def sql(self, query):
        (address,) = self.state.rglob(".s.PGSQL.5432")
        psql = ["psql", "-XAtq", "-h", address.parent, "-U", "berth", "postgres", "-c", query]
        return float(subprocess.check_output(psql))

    def bytes_in(self, table):
        return self.sql(f"SELECT pg_total_relation_size('{table}')")


@contextlib.contextmanager
def serving(fleet):
    with Scratch.open() as scratch:
        service = Service(scratch)
        for project, rule in fleet.rules.items():
            service.send("PUT", f"/v1/projects/{project}/isolation", {"rules": [rule]})
        service.send("PUT", "/v1/inventory", fleet.inventory())
        service.settle()
        yield service
