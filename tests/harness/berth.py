"""Berth's API, in the words that the tests use."""

import subprocess
import uuid

from keystoneauth1 import exceptions, session

from harness.api import ApiError, Endpoint
from harness.paths import BERTH_BIN
from harness.processes import listens
from harness.waiting import wait_for

ASKED_FIRST = "Berth was asked first, and found the candidates itself."


def alone(level="host"):
    return {"kind": "alone", "level": level}


def friends(*projects, level="host", **others):
    return {"kind": "friends", "level": level, "projects": [project.id for project in projects], **others}


def enemies(*projects, level="host", **others):
    return {"kind": "enemies", "level": level, "projects": [project.id for project in projects], **others}


def serve(processes, name, port, *command, state, **options):
    """Start a `berth serve` whose state folder is `state`, and return its API as soon as it listens."""
    token = state / "admin.token"
    processes.start(name, *command, "--listen", f"127.0.0.1:{port}", **options)
    processes.wait_until(name, lambda: listens(port) and token.exists())
    return Berth(f"http://127.0.0.1:{port}", token.read_text().strip())


class Berth(Endpoint):
    """One address of Berth."""

    def __init__(self, url, token):
        super().__init__(session.Session(timeout=120), url, {"X-Auth-Token": token})
        self.token = token

    def command(self, *words, limit_s=600, cwd=None):
        """Run the command line against this address, with none of the developer's logins."""
        options = {"env": {"BERTH_URL": self.url, "BERTH_TOKEN": self.token}, "timeout": limit_s, "cwd": cwd}
        return subprocess.run([BERTH_BIN, *words], capture_output=True, text=True, **options)

    def readiness(self):
        """The body of /readyz, or {} from a replica that does not answer."""
        try:
            body = self.get("/readyz")
        except ApiError as error:
            if error.status != 503:
                raise
            body = error.response.json()
            assert not body["ready"], f"503 with {body}"
            return body
        except exceptions.ConnectionError:
            return {}
        assert body["ready"], f"200 with {body}"
        return body

    def wait_ready(self):
        wait_for(f"{self.url} to be ready", lambda: self.readiness().get("ready"), every_s=0.1)

    def metric(self, name, absent=None):
        """The sum of a metric over its labels."""
        lines = self.request("GET", "/metrics").text.splitlines()
        values = [float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
        assert values or absent is not None, f"/metrics has no {name}"
        return sum(values) if values else absent

    def set_rules(self, project, *rules):
        return self.put(f"/v1/projects/{project.id}/isolation", {"rules": rules})

    def rules(self, project):
        return self.get(f"/v1/projects/{project.id}/isolation")["rules"]

    def holds(self):
        return self.get("/v1/holds")["holds"]

    def violations(self):
        return self.get("/v1/violations")["violations"]

    def decisions(self, server):
        """Newest first."""
        return self.get("/v1/decisions", instance=server.id)["decisions"]

    def paths(self, server):
        """Whether each of the server's decisions was asked "first" or was "ordinary". Oldest first."""
        decisions = reversed(self.decisions(server))
        return ["first" if ASKED_FIRST in each["notes"] else "ordinary" for each in decisions]

    def why_refused(self, server):
        """The rejections of the server's latest decision, which must have found no host."""
        decision = self.decisions(server)[0]
        assert decision["hosts"] == [], decision
        return decision["rejections"]

    def ask(self, project, hosts, **fields):
        """Ask for a decision as the shim would, on a VM that Nova has never heard of."""
        question = {"request": f"req-{uuid.uuid4()}", "instance": str(uuid.uuid4()), "project": project.id}
        question |= {"vcpus": 1, "ram_mib": 1024, "count": 1, "extra_specs": {}, "wait_ms": 0}
        return self.post("/v1/decisions", {**question, "candidates": [host.uuid for host in hosts], **fields})

    def residents(self, host):
        return {resident["uuid"] for resident in self.get(f"/v1/hosts/{host.uuid}")["residents"]}

    def hosts_of(self, server, hosts):
        return {host for host in hosts if server.id in self.residents(host)}

    def wait_for_hosts_in_service(self, count):
        wait_for("Berth to see the hosts", lambda: self.get("/v1/reserve")["hosts_in_service"] == count)

    def wait_for_enabled(self, hosts):
        question = {"project": "any", "vcpus": 1, "ram_mib": 1, "candidates": [host.uuid for host in hosts]}

        def offered():
            answer = self.post("/v1/what-if", question)
            return answer["lawful_hosts"] + sum(len(each["hosts"]) for each in answer["rejections"])

        wait_for("Berth to see the hosts enabled", lambda: offered() == len(hosts))

    def wait_for_no_holds(self):
        def none():
            assert not self.holds()
            return True

        wait_for("every hold to end", none)

    def catch_up(self, cloud):
        """Wait until Berth holds nothing, and knows the racks, zones and servers that the test has made."""
        self.wait_for_no_holds()
        placed = {(server.id, server.host) for server in cloud.servers if server.status == "ACTIVE"}

        def caught_up():
            seen = {host["name"]: host for host in self.get("/v1/hosts")["hosts"]}
            for name, levels in cloud.labels.items():
                for level, domains in levels.items():
                    assert set(seen[name]["domains"].get(level, ())) == domains, seen[name]
            residents = {(each, host) for host in cloud.hosts for each in self.residents(host)}
            assert placed <= residents, f"Berth lacks {placed - residents}"
            gone = {each for each, _ in residents} & cloud.deleted
            assert not gone, f"Berth still has {gone}"
            return True

        wait_for("Berth to catch up with Nova", caught_up)
