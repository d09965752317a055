"""A project and its servers, as `Cloud` makes them."""

from harness.waiting import wait_for

HOST = "OS-EXT-SRV-ATTR:host"
TASK = "OS-EXT-STS:task_state"


class Server:
    """`status`, `host` and `body` are as of the last `refresh` or `wait`."""

    def __init__(self, cloud, project, uuid, request):
        self.id, self.project, self.request = uuid, project, request
        self.body = {}
        self._cloud = cloud

    def __repr__(self):
        fault = self.body.get("fault", {}).get("message", "")
        return (
            f"<{self.id} of {self.project.name}: {self.status}/{self.body.get(TASK)} on {self.host} {fault}>"
        )

    @property
    def status(self):
        return self.body.get("status")

    @property
    def host(self):
        return next((host for host in self._cloud.hosts if host.name == self.body.get(HOST)), None)

    def refresh(self):
        self.body = self._cloud.admin.nova.get(f"/servers/{self.id}")["server"]
        return self

    def is_at_rest(self):
        return self.status not in (None, "BUILD") and not self.body.get(TASK)

    def wait(self, status="ACTIVE"):
        """Wait until Nova has finished with the server, and check how it ended."""
        wait_for(f"server {self.id} to come to rest", lambda: self.refresh().is_at_rest(), every_s=0.25)
        assert status in (None, self.status), self
        return self

    def reach(self, status):
        """Wait for a status, after an action that Nova begins with no task to show for it."""
        wait_for(f"{self} to be {status}", lambda: self.refresh().status == status and self.is_at_rest())
        return self

    def act(self, action, arguments=None):
        """Start a server action as the administrator. `request` becomes its request id."""
        response = self._cloud.admin.nova.request("POST", f"/servers/{self.id}/action", {action: arguments})
        self.request = response.headers["x-openstack-request-id"]
        return self

    def migrations(self):
        """Newest first."""
        found = self._cloud.admin.nova.get("/os-migrations", instance_uuid=self.id)["migrations"]
        return sorted(found, key=lambda migration: -migration["id"])

    def delete(self):
        """Delete for good, even where the cloud would soft-delete."""
        self._cloud.delete([self])


class Project:
    def __init__(self, cloud, record):
        self.id, self.name, self.domain = record["id"], record["name"], record["domain_id"]
        self._cloud = cloud
        self._logins = {}

    def __repr__(self):
        return f"<project {self.name}>"

    def api(self, role="member"):
        if role not in self._logins:
            self._logins[role] = self._cloud.log_in(self, role)
        return self._logins[role]

    def server_group(self, policy, **rules):
        body = {"name": policy, "policy": policy, **({"rules": rules} if rules else {})}
        group = self.api().nova.post("/os-server-groups", {"server_group": body})["server_group"]["id"]
        self._cloud.after_test(self._cloud.admin.nova.delete, f"/os-server-groups/{group}")
        return group

    def start_boot(self, flavor=None, *, count=1, hints=None, zone=None, on=None, forced_onto=None):
        """Ask for `count` servers in one request, and return them without waiting.

        `on` names a host that the filters still judge. `forced_onto` names one and skips them.
        """
        cloud = self._cloud
        server = {
            "name": "vm",
            "flavorRef": flavor or cloud.flavor(),
            "imageRef": cloud.image(),
            "networks": "none",
        }
        if zone:
            server["availability_zone"] = zone
        if on:
            server["host"] = on.name
        if forced_onto:
            server["availability_zone"] = f":{forced_onto.name}"
        if count > 1:
            server |= {"min_count": count, "max_count": count, "return_reservation_id": True}
        nova = self.api("admin" if on or forced_onto else "member").nova
        response = nova.request("POST", "/servers", {"server": server, "os:scheduler_hints": hints or {}})
        reply = response.json()
        made = nova.get("/servers", **reply)["servers"] if count > 1 else [reply["server"]]
        servers = [
            Server(cloud, self, each["id"], response.headers["x-openstack-request-id"]) for each in made
        ]
        cloud.servers += servers
        assert len(servers) == count
        return servers

    def boot(self, flavor=None, *, expect="ACTIVE", **options):
        """Boot one server, and check how it ended."""
        (server,) = self.start_boot(flavor, **options)
        return server.wait(expect)
