"""What a test does to a cloud, through its public APIs only, so that a DevStack serves as well as the lab."""

import contextlib
import functools
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from keystoneauth1.identity import v3

from harness.api import Api, ApiError
from harness.tenants import Project
from harness.waiting import wait_for


def together(calls, threads=20):
    """Run the calls at the same time, and return their results in order."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda call: call(), calls))


@dataclass(frozen=True, order=True)
class Host:
    name: str
    uuid: str = field(repr=False)
    service: str = field(repr=False)


class Cloud:
    """One for a whole run. `reset` undoes what a test made, and `close` the rest."""

    def __init__(self, admin):
        self.admin = admin
        self.servers = []
        self.deleted = set()
        self.labels = {}
        self.at_next_use = []
        self._name = f"berth-test-{secrets.token_hex(3)}"
        self._test, self._run = contextlib.ExitStack(), contextlib.ExitStack()
        self._flavors, self._images = {}, {}
        self._roles = {role["name"]: role["id"] for role in admin.keystone.get("/roles")["roles"]}
        self._password = secrets.token_hex(12)
        self._users = {role: self._make_user(role) for role in ("member", "admin")}
        hypervisors = admin.nova.get("/os-hypervisors/detail")["hypervisors"]
        self.hosts = sorted(Host(h["service"]["host"], h["id"], h["service"]["id"]) for h in hypervisors)
        self._enabled = {h["service"]["host"] for h in hypervisors if h["status"] == "enabled"}
        self._run.callback(self.use, [host for host in self.hosts if host.name in self._enabled])

    def after_test(self, undo, *arguments):
        """Call `undo` in `reset`, once the servers are gone."""
        self._test.callback(_unless_gone, undo, *arguments)

    def reset(self):
        self.delete(list(self.servers))
        self.labels = {}
        self._test.close()

    def drop_allocations(self):
        """Nova leaks the allocation of some failed moves. This is for a cloud that has no servers left."""
        placement = self.admin.placement
        for host in self.hosts:
            for consumer in placement.get(f"/resource_providers/{host.uuid}/allocations")["allocations"]:
                _unless_gone(placement.delete, f"/allocations/{consumer}")

    def close(self):
        self._run.close()

    # Hosts

    def use(self, hosts):
        """Enable these hosts, or the first so many, and disable the others."""
        if isinstance(hosts, int):
            assert hosts <= len(self.hosts), f"this test needs {hosts} compute hosts"
            hosts = self.hosts[:hosts]
        wanted = {host.name for host in hosts}
        for host in self.hosts:
            if host.name in wanted ^ self._enabled:
                status = "enabled" if host.name in wanted else "disabled"
                self.admin.nova.put(f"/os-services/{host.service}", {"status": status})
        self._enabled = wanted
        if self.at_next_use:
            self.at_next_use.pop()(hosts)
        return list(hosts)

    def note_disabled(self, hosts):
        """Something else is about to disable these hosts, so `use` must enable them again."""
        self._enabled -= {host.name for host in hosts}

    def label(self, level, **domains):
        """Put hosts in racks or zones with aggregates, as in `label("rack", r1=[a, b], r2=[c])`."""
        for domain, hosts in domains.items():
            key = "availability_zone" if level == "zone" else f"berth:{level}"
            self.aggregate(f"{level}-{domain}", hosts, {key: domain})
            for host in hosts:
                self.labels.setdefault(host.name, {}).setdefault(level, set()).add(domain)

    def aggregate(self, name, hosts, metadata):
        nova = self.admin.nova
        made = nova.post("/os-aggregates", {"aggregate": {"name": f"{self._name}-{name}"}})
        path = f"/os-aggregates/{made['aggregate']['id']}"
        self.after_test(nova.delete, path)
        nova.post(f"{path}/action", {"set_metadata": {"metadata": metadata}})
        for host in hosts:
            nova.post(f"{path}/action", {"add_host": {"host": host.name}})
            self.after_test(nova.post, f"{path}/action", {"remove_host": {"host": host.name}})

    def force_down(self, host):
        path = f"/os-services/{host.service}"
        self.admin.nova.put(path, {"forced_down": True})
        self.after_test(self.admin.nova.put, path, {"forced_down": False})

    def inventories(self, host):
        return self.admin.placement.get(f"/resource_providers/{host.uuid}/inventories")["inventories"]

    def usages(self, host):
        return self.admin.placement.get(f"/resource_providers/{host.uuid}/usages")["usages"]

    # Things to boot

    @functools.cached_property
    def _host_size(self):
        return {
            name: each["total"] - each["reserved"] for name, each in self.inventories(self.hosts[0]).items()
        }

    def flavor(self, vcpus=1, ram_gib=1, disk_gb=1, *, level=None, specs=None):
        """A flavor that takes this much of a host with 8 cores, 32 GiB and 1,000 GB. Big hosts scale it."""
        specs = {**(specs or {}), **({"berth:cpu_level": str(level)} if level else {})}
        key = (vcpus, ram_gib, disk_gb, *sorted(specs.items()))
        if key not in self._flavors:
            size, nova = self._host_size, self.admin.nova
            flavor = nova.create(
                "flavor",
                name=f"{self._name}-{len(self._flavors)}",
                vcpus=vcpus * max(size["VCPU"] // 8, 1),
                ram=ram_gib * max(size["MEMORY_MB"] // 32, 1024),
                disk=disk_gb * max(size["DISK_GB"] // 1000, 1),
            )["id"]
            self._run.callback(nova.delete, f"/flavors/{flavor}")
            if specs:
                nova.post(f"/flavors/{flavor}/os-extra_specs", {"extra_specs": specs})
            self._flavors[key] = flavor
        return self._flavors[key]

    def image(self, name="default"):
        if name not in self._images:
            glance = self.admin.glance
            fields = {"disk_format": "raw", "container_format": "bare", "visibility": "public"}
            image = glance.post("/images", {"name": f"{self._name}-{name}", **fields})["id"]
            self._run.callback(glance.delete, f"/images/{image}")
            binary = {"Content-Type": "application/octet-stream"}
            glance.request("PUT", f"/images/{image}/file", data=bytes(4096), headers=binary)
            self._images[name] = image
        return self._images[name]

    # Tenants

    def domain(self, name):
        keystone = self.admin.keystone
        domain = keystone.create("domain", name=f"{name}-{secrets.token_hex(3)}")["id"]
        self.after_test(keystone.delete, f"/domains/{domain}")
        self.after_test(keystone.patch, f"/domains/{domain}", {"domain": {"enabled": False}})
        return domain

    def project(self, name, *, domain="default", parent=None):
        """A new project, so that no rule outlives its test."""
        place = {"parent_id": parent.id, "domain_id": parent.domain} if parent else {"domain_id": domain}
        record = self.admin.keystone.create("project", name=f"{name}-{secrets.token_hex(3)}", **place)
        self.after_test(self.admin.keystone.delete, f"/projects/{record['id']}")
        return Project(self, record)

    def projects(self, *names):
        return [self.project(name) for name in names]

    def log_in(self, project, role):
        keystone, user = self.admin.keystone, self._users[role]
        keystone.put(f"/projects/{project.id}/users/{user}/roles/{self._roles[role]}")
        auth = v3.Password(keystone.url, user_id=user, password=self._password, project_id=project.id)
        return Api(auth, self.admin.session.verify)

    def _make_user(self, role):
        keystone = self.admin.keystone
        user = keystone.create(
            "user", name=f"{self._name}-{role}", password=self._password, domain_id="default"
        )
        self._run.callback(keystone.delete, f"/users/{user['id']}")
        return user["id"]

    # Servers

    def list_servers(self, **filters):
        """Nova's own list of every project's servers."""
        return self.admin.nova.get("/servers/detail", all_tenants=1, **filters)["servers"]

    def start_together(self, boots):
        """Send the boots at the same time. Each is a project, or (project, options of `start_boot`)."""
        boots = [boot if isinstance(boot, tuple) else (boot, {}) for boot in boots]
        # Shared things are made first, so that the requests really do overlap.
        self.image(), self.flavor()
        for project, _ in boots:
            project.api().session.get_token()
        started = together([functools.partial(project.start_boot, **options) for project, options in boots])
        return [server for servers in started for server in servers]

    def wait(self, servers, status="ACTIVE"):
        """`Server.wait` for many, at far less cost to Nova than asking after each."""
        by_id = {server.id: server for server in servers}

        def at_rest():
            if by_id.keys() & self._ids(status="BUILD"):
                return False
            for body in self.list_servers():
                if body["id"] in by_id:
                    by_id[body["id"]].body = body
            return all(server.is_at_rest() for server in servers)

        wait_for("the servers to come to rest", at_rest, limit_s=900, every_s=0.3 + len(servers) / 40)
        assert not [server for server in servers if status not in (None, server.status)], servers
        return servers

    def delete(self, servers):
        together(
            [functools.partial(_unless_gone, server.act, "forceDelete") for server in servers], threads=4
        )
        ids = {server.id for server in servers}
        if ids:
            wait_for(
                "the servers to go", lambda: not ids & self._ids(), limit_s=900, every_s=0.2 + len(ids) / 40
            )
        # A soft-deleted server was in no list to begin with.
        for server in (server for server in servers if server.status == "SOFT_DELETED"):
            wait_for(f"{server} to go", lambda server=server: not _unless_gone(server.refresh))
        self.servers = [server for server in self.servers if server.id not in ids]
        self.deleted |= ids

    def _ids(self, **filters):
        return {
            server["id"] for server in self.admin.nova.get("/servers", all_tenants=1, **filters)["servers"]
        }


def _unless_gone(call, *arguments):
    try:
        return call(*arguments)
    except ApiError as error:
        if error.status != 404:
            raise
        return None
