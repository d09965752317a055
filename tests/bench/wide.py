"""Every call and command of the service, on a small fleet and a large one, to show what grows too fast."""

import json
import re
import shlex
import time
import uuid
from datetime import UTC, datetime, timedelta

import urllib3

from bench import samples
from bench.fleet import Fleet, serving
from bench.studies import OFFLINE
from bench.timing import FOUND, LIMIT_S, Timings, account_for, commands_of
from harness.paths import BERTH_BIN, MEASURED

SIZES = (400, 40_000)
SKIPPED = {
    "POST /v1/plans/{id}/apply": "needs a cloud",
    "berth plans apply": "needs a cloud",
    "berth export": "needs a cloud",
    "GET /v1/prometheus": "needs a Prometheus",
    "berth ratios prometheus": "needs a Prometheus",
}
ALONE = [{"kind": "alone", "level": "host"}]
PROFILE = {"series": {"cores": 4, "period_s": 5, "samples": [{"cpu": 0.5, "misses": 0.9}] * 100}}
# In place of the id that a call would have given, had it succeeded in time.
NO_ID = str(uuid.UUID(int=0))


def wide(small=False):
    timings = Timings()
    for hosts in SIZES[:1] if small else SIZES:
        started, fleet = time.monotonic(), labelled_fleet(hosts)
        with serving(fleet) as service:
            site = Site(fleet, service, timings)
            print(f"Setting up {site.size} took {time.monotonic() - started:.0f} s", flush=True)
            for step in (reads, commands, decisions, rules, policy, plans, upkeep, loads):
                step(site)
            if hosts == SIZES[0]:
                site.command("demo --exit")
                account_for(endpoints(service) | online_commands(), site.timed, SKIPPED)
    timings.finish()


def labelled_fleet(hosts):
    """With traits for exposure and seeking to judge, and a rack for the open pool."""
    fleet = Fleet(hosts, 15 * hosts, hosts // 4)
    for n, host in enumerate(fleet.hosts):
        host["traits"] = [trait for trait, every in [("CUSTOM_FAST", 3), ("CUSTOM_SSD", 7)] if not n % every]
    for host in fleet.hosts[-40:]:
        host["aggregates"] = ["open"]
    return fleet


def endpoints(service):
    paths = service.call("GET", "/openapi.json")["paths"]
    return {"GET /openapi.json"} | {f"{verb.upper()} {path}" for path in paths for verb in paths[path]}


def online_commands():
    return {name for name in commands_of(BERTH_BIN) if not name.startswith(OFFLINE)}


class Site:
    """A served fleet with something behind every call: decisions, a broken rule, an agent and so on."""

    def __init__(self, fleet, service, timings):
        self.fleet, self.service, self.timings, self.timed = fleet, service, timings, set()
        self.size = f"{len(fleet.ids):,} hosts"
        self._pool = urllib3.PoolManager(retries=False, timeout=LIMIT_S)
        self.vm = next(vm for vm in fleet.instances if vm["project"] not in fleet.alone)
        self.host, self.project, self.customer = self.vm["host"], self.vm["project"], fleet.alone[0]
        host = fleet.hosts[fleet.ids.index(self.host)]
        self.host_name, self.rack = host["name"], host["domains"]["rack"]
        self.rack_hosts = [each["uuid"] for each in fleet.hosts if each["domains"]["rack"] == self.rack]
        self.yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"

        call = service.call
        call("PATCH", "/v1/policy", {"seeking": {"label": "CUSTOM_FAST"}})
        call("PUT", "/v1/groups/all", {"projects": fleet.alone})
        call("PUT", "/v1/interference/profiles/db", PROFILE)
        call("POST", "/v1/samples", {"samples": [{"host": self.host, "cpu_cores": 8}]})
        # Its VMs share their hosts, so there are violations to list and to repair.
        call("PUT", f"/v1/projects/{self.project}/isolation", {"rules": ALONE})
        offered = [fleet.some_hosts(min(len(fleet.ids), 1000)) for _ in range(25)]
        self.decisions = [call("POST", "/v1/decisions", fleet.boot(hosts))["id"] for hosts in offered]
        for hosts in offered:
            call("POST", "/v1/decisions", fleet.boot(hosts) | {"shim": {"mode": "shadow"}})
        agent = call("POST", "/v1/tokens", {"name": "agent", "scope": "samples", "host": self.host})
        self.agent_token = agent["token"]
        service.settle()

    def call(self, endpoint, body=None, *, at=None, query="", note="", expected=200, token=None):
        """Time an endpoint as the API's description names it, with `at` for its parameter."""
        method, path = endpoint.split()
        url = self.service.url + re.sub(r"{\w+}", str(at), path) + (query and f"?{query}")
        headers = {"X-Auth-Token": token or self.service.api.token}
        body = json.dumps(body).encode() if isinstance(body, dict) else body

        def work():
            try:
                reply = self._pool.request(method, url, body=body, headers=headers)
            except urllib3.exceptions.ReadTimeoutError as error:
                raise TimeoutError from error
            return reply.status, reply.data

        self.timed.add(endpoint)
        said = self.timings.measure(endpoint + (note and f", {note}"), self.size, work, expected)
        return json.loads(said) if said and said.startswith(b"{") else {}

    def command(self, line, *arguments, note="", expected=0):
        """`line` names the row, so what differs between fleets goes in `arguments`."""
        words, home = [*shlex.split(line), *arguments], self.service.scratch.home
        self.timed.add(f"berth {line}")
        return self.timings.command(
            f"berth {line}" + (note and f", {note}"),
            self.size,
            lambda: self.service.api.command(*words, limit_s=LIMIT_S, cwd=home),
            expected,
        )

    def add_scheduler(self, name):
        scheduler = {"id": self.fleet.new_id(), "name": name}
        self.call("POST /v1/open-pool/sync", scheduler, note=name)
        return scheduler["id"]


def agent_report(instance):
    cores = [str(cpu) for cpu in range(64)]
    return {
        **{"version": "1", "interval_s": 300, "pins": False, "isolates": False},
        "machine": {"shared": "0-63", "sockets": ["0-63"], "nodes": ["0-63"], "cores": cores},
        "layout": {"fit": "whole", "pools": []},
        "guests": [{"instance": instance, "seconds": 10, "cpu_cores": 1, "counters": {"instructions": 1e9}}],
    }


def reads(site):
    site.call("PUT /v1/agent", agent_report(site.vm["uuid"]), token=site.agent_token)
    site.call("GET /v1/agent", token=site.agent_token)
    for path in ("healthz", "readyz", "metrics", "openapi.json"):
        site.call(f"GET /{path}")
    for path in (
        *(
            "status",
            "hosts",
            "host-names",
            "projects",
            "groups",
            "isolation",
            "violations",
            "dedicated",
            "decisions",
        ),
        *("holds", "shadow", "ratios", "policy", "policy/hardened", "policy/versions"),
        *("exposure", "seekers", "interference/hosts", "interference/profiles", "emergency", "tokens"),
    ):
        site.call(f"GET /v1/{path}")
    for path, at in [
        ("hosts/{uuid}", site.host),
        ("hosts/{uuid}/samples", site.host),
        ("interference/hosts/{uuid}", site.host),
        ("interference/profiles/{id}", "db"),
        ("decisions/{id}", site.decisions[0]),
        ("policy/versions/{id}", 1),
        ("groups/{id}", "all"),
        ("groups/{id}/isolation", "all"),
        ("projects/{id}/isolation", site.project),
        ("domains/{id}/isolation", "default"),
    ]:
        site.call(f"GET /v1/{path}", at=at)
    site.call("GET /v1/dedicated/statement", query=f"project={site.customer}&from={site.yesterday}")


def commands(site):
    run, home = site.command, site.service.scratch.home
    for line in (
        *("status", "doctor", "hosts list", "isolation list", "groups list", "groups show all"),
        *("dedicated list", "holds list", "shadow", "exposure", "seekers", "ratios list"),
        *("interference hosts", "interference list", "interference show db"),
        *("policy history", "policy diff", "tokens list", "emergency show", "completions bash"),
    ):
        run(line)
    run("violations", expected=FOUND)
    run("hosts show", site.host_name)
    run("ratios show", site.host_name)
    run("interference record --seconds 0", site.host_name)
    run("dedicated export", site.customer, "--from", site.yesterday)
    run("what-if --vcpus 2 --ram 4096", "--project", site.customer)
    run("explain", site.decisions[0])
    run("holds release", site.decisions.pop())

    (home / "rules.json").write_text(run("isolation show -f json", site.customer) or "")
    run("isolation add", site.customer, "enemies", site.project)
    run("isolation remove", site.customer, "enemies")
    run("isolation set", site.customer, "rules.json")
    run("groups set some", *site.fleet.alone[:5])
    run("groups add some", site.project)
    run("groups remove some", site.project)
    run("groups delete some")

    (home / "policy.json").write_text(run("policy show -f json") or "")
    run("policy set weights.age 0.5 --dry-run")
    run("policy set weights.age 0.5")
    run("policy use hardened")
    run("policy rollback")
    run("policy apply policy.json")

    run("interference set xz", MEASURED)
    run("interference delete xz")
    run("tokens create reader --scope read")
    run("tokens revoke reader")
    run("emergency start --reason drill")
    run("emergency end")


def decisions(site, note=""):
    fleet = site.fleet
    site.call("POST /v1/what-if", {"project": site.customer, "vcpus": 2, "ram_mib": 4096}, note=note)
    made = site.call("POST /v1/decisions", fleet.boot(fleet.ids), note=note)
    assert made.get("hosts") != [], f"a refusal is not the work to time: {made}"
    site.call("DELETE /v1/decisions/{id}/hold", at=made.get("id", NO_ID), note=note, expected=204)


def rules(site):
    call, by_rack = site.call, [{"kind": "alone", "level": "rack"}]
    call("POST /v1/isolation/preview", {"owner": {"project": site.project}, "rules": by_rack})
    call("PUT /v1/groups/{id}", {"projects": site.fleet.alone}, at="some")
    for kind, owner in [("domains", "default"), ("groups", "some"), ("projects", site.customer)]:
        call(f"PUT /v1/{kind}/{{id}}/isolation", {"rules": by_rack}, at=owner)
        before = ALONE if kind == "projects" else []
        site.service.call("PUT", f"/v1/{kind}/{owner}/isolation", {"rules": before})
    call("DELETE /v1/groups/{id}", at="some", expected=204)


def policy(site):
    before = site.service.call("GET", "/v1/policy")
    site.call("POST /v1/policy/dry-run", {"patch": {"search": "FF"}})
    site.call("PATCH /v1/policy", {"weights": {"age": 0.25}})
    site.call("POST /v1/policy/rollback", {"version": 1})
    site.call("PUT /v1/policy", before)


def plans(site):
    call, run = site.call, site.command
    call("POST /v1/plans", {"drain": [site.host]}, note="drain a host")
    call("POST /v1/plans", {"rebalance": {}}, note="rebalance")
    plan = call("POST /v1/plans", {"drain": site.rack_hosts}, note="drain a rack").get("id", NO_ID)
    call("GET /v1/plans")
    call("GET /v1/plans/{id}", at=plan)
    call("POST /v1/plans/{id}/cancel", at=plan)
    run("drain", site.host_name, note="a host")
    run("drain", f"rack:{site.rack}", note="a rack")
    # The usual budget repairs only some of the violations.
    run("rebalance", expected=FOUND)
    run("plans list")
    run("plans show", plan)
    run("plans cancel", plan)

    call("PATCH /v1/policy", {"reserves": [{"one": "rack"}]}, note="reserve a rack")
    call("GET /v1/reserve")
    call("POST /v1/reserve/what-if", {"lose": site.rack_hosts})
    run("reserve show")
    run("reserve what-if", f"rack:{site.rack}")
    decisions(site, note="with the reserve")
    site.service.call("PATCH", "/v1/policy", {"reserves": None})


def upkeep(site):
    call = site.call
    call("PUT /v1/emergency", {"reason": "drill"})
    call("DELETE /v1/emergency")
    call("PUT /v1/interference/profiles/{id}", PROFILE, at="web")
    call("DELETE /v1/interference/profiles/{id}", at="web", expected=204)
    call("POST /v1/tokens", {"name": "spare", "scope": "read"}, expected=201)
    call("DELETE /v1/tokens/{id}", at="spare", expected=204)

    call("PATCH /v1/policy", {"open_pool": "open"}, note="open a pool")
    first, second = map(site.add_scheduler, ("first", "second"))
    call("GET /v1/open-pool")
    site.command("open-pool show")
    call("DELETE /v1/open-pool/schedulers/{id}", at=first, expected=204)
    site.command("open-pool retire", second)


def loads(site):
    """These come last, since they leave the service with work that would slow other rows."""
    fleet, service = site.fleet, site.service
    for action in ("restore", "resume"):
        site.command(f"ratios {action}")
    for action in ("restore", "resume"):
        site.call(f"POST /v1/ratios/{action}", {}, expected=202)
    inventory = fleet.inventory()
    site.call("PUT /v1/inventory", inventory, note="unchanged")
    newcomer = fleet.hosts[-1] | {"uuid": fleet.new_id(), "name": "newcomer"}
    site.call("PUT /v1/inventory", inventory | {"hosts": [*fleet.hosts, newcomer]}, note="one more host")
    site.call("POST /v1/samples", samples.batch(fleet, int(time.time())))

    def restart():
        service.start()
        return 0, ""

    service.scratch.stop("berth")
    site.timed.add("berth serve")
    site.timings.measure("berth serve, until ready", site.size, restart, 0)
