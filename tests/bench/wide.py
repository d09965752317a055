"""Every call, command and study, on a small input and on a large one, to show what grows too fast."""

import os
import subprocess
import time

from bench import samples
from bench.fleet import Fleet, serving
from harness.paths import BERTH_BIN

SIZES = (400, 40_000)


def calls(fleet, service):
    """Every GET in the API's description that this fleet can answer, and the calls that do work."""
    decision = [service.call("POST", "/v1/decisions", fleet.boot(fleet.ids))["id"] for _ in range(50)].pop()
    project, host = fleet.sharing[0], fleet.ids[0]
    ids = {"decisions": decision, "hosts": host, "projects": project, "groups": "g", "domains": "d"}
    service.send("PUT", "/v1/groups/g", {"projects": fleet.alone})
    service.send("PATCH", "/v1/policy", {"weights": {"age": 0.5}})
    for path, methods in service.call("GET", "/openapi.json")["paths"].items():
        before, _, rest = path.partition("{")
        key = ids.get(before.split("/")[-2], "1") if rest else ""
        if "get" in methods:
            yield f"GET {path}", "GET", before + key + rest.partition("}")[2], None
    size = {"project": project, "vcpus": 2, "ram_mib": 4096}
    for method, path, body in [
        ("POST", "/v1/decisions", fleet.boot(fleet.ids)),
        ("POST", "/v1/what-if", size),
        ("POST", "/v1/policy/dry-run", {"patch": {"search": "FF"}}),
        ("PATCH", "/v1/policy", {"weights": {"age": 0.25}}),
        ("PUT", f"/v1/projects/{project}/isolation", {"rules": [{"kind": "alone", "level": "rack"}]}),
        ("DELETE", f"/v1/decisions/{decision}/hold", None),
        ("POST", "/v1/samples", samples.batch(fleet, int(time.time()))),
        ("PUT", "/v1/inventory", fleet.inventory()),
    ]:
        yield f"{method} {path.replace(project, '{id}').replace(decision, '{id}')}", method, path, body


def commands(fleet, scale):
    """`scale` is 1 or 10."""
    host, project = fleet.hosts[0]["name"], fleet.sharing[0]
    yield from ("status", "hosts list", "isolation list", "policy show", "violations", "holds list", "shadow")
    yield from ("ratios list", "tokens list", f"hosts show {host}", f"ratios show {host}")
    yield f"what-if --project {project} --vcpus 2 --ram-mib 4096"
    yield f"simulate isolation --users-a-day {3 * scale}"
    yield f"simulate slackvm --seeds 1 --vms {200 * scale}"


def wide():
    times = {}
    for hosts, scale in zip(SIZES, (1, 10), strict=True):
        fleet = Fleet(hosts, 15 * hosts, hosts // 4)
        with serving(fleet) as service:
            for name, method, path, body in calls(fleet, service):
                times.setdefault(name, []).append(timed(service.status_of, method, path, body))
            env = {"PATH": os.environ["PATH"], "BERTH_URL": service.url, "BERTH_TOKEN": service.api.token}
            for line in commands(fleet, scale):
                options = {"env": env, "cwd": service.scratch.home, "capture_output": True}
                took, done = timed(subprocess.run, [BERTH_BIN, *line.split()], **options)
                name = " ".join(word for word in line.split()[:2] if not word.startswith("-"))
                times.setdefault(f"berth {name}", []).append((took, done.returncode))
    print(f"{'':44}{'small, ms':>10}{'large, ms':>10}  status")
    for name, ((small, _), (large, status)) in times.items():
        print(f"{name:44}{small:10.0f}{large:10.0f}  {status}")


def timed(call, *arguments, **options):
    started = time.perf_counter()
    outcome = call(*arguments, **options)
    return (time.perf_counter() - started) * 1000, outcome
