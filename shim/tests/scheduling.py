"""Nova's real scheduler, with hosts handed to it in place of a database, and claims that always succeed."""

import uuid

from nova import context, objects
from nova.scheduler import host_manager, manager, utils

CELL = "00000000-0000-4000-8000-0000000000c1"
PROJECT = "0123456789abcdef0123456789abcdef"


def make_hosts(count):
    """Stock weighers prefer the last, which has the most free memory."""
    hosts = []
    for n in range(count):
        host = host_manager.HostState(f"host{n}", f"node{n}", CELL)
        host.uuid = str(uuid.UUID(int=n + 1))
        host.free_ram_mb = 65536 * (n + 1)
        host.vcpus_total, host.cpu_allocation_ratio, host.hypervisor_type = 8, 4.0, "QEMU"
        hosts.append(host)
    return hosts


def make_spec(extra_specs=None, **fields):
    flavor = objects.Flavor(vcpus=2, memory_mb=4096, root_gb=20, ephemeral_gb=5, swap=512)
    flavor.extra_specs = extra_specs or {}
    empty = ("numa_topology", "pci_requests", "instance_group", "ignore_hosts", "force_hosts", "force_nodes")
    defaults = {
        **dict.fromkeys(empty),
        "flavor": flavor,
        "image": objects.ImageMeta(properties=objects.ImageMetaProps()),
        "project_id": PROJECT,
        "num_instances": 1,
        "requested_destination": None,
        "requested_resources": [],
        "scheduler_hints": {},
        "is_bfv": False,
    }
    spec = objects.RequestSpec(**{**defaults, **fields})
    spec.obj_reset_changes(recursive=True)
    return spec


def make_group(policy, members=(), **rules):
    rules = {name: str(value) for name, value in rules.items()}
    return objects.InstanceGroup(
        uuid=str(uuid.uuid4()),
        policy=policy,
        policies=[policy],
        members=list(members),
        hosts=[],
        _rules=rules,
    )


def uuids(hosts):
    return [host.uuid for host in hosts]


class Scheduler:
    def __init__(self, monkeypatch):
        for loader in ("refresh_cells_caches", "_init_aggregates"):
            monkeypatch.setattr(host_manager.HostManager, loader, lambda self: None)
        monkeypatch.setattr(utils, "claim_resources", self._claim)
        monkeypatch.setattr(manager.SchedulerManager, "placement_client", self)
        self.claims = set()
        self.host_manager = host_manager.HostManager()

    def _claim(self, ctxt, client, spec, instance, *args, **kwargs):
        self.claims.add(instance)
        return True

    def delete_allocation_for_instance(self, ctxt, instance, force):
        self.claims.remove(instance)

    def place(self, hosts, spec=None, *, instances=None, alternates=True, elsewhere=None):
        """For each instance, the uuid of its host and then those of its alternates.

        `elsewhere` is what each host's claim takes from a provider other than the host.
        """
        spec = spec or make_spec()
        ctxt = context.RequestContext("user", spec.project_id)
        nova = manager.SchedulerManager.__new__(manager.SchedulerManager)
        nova.host_manager = self.host_manager
        nova._get_all_host_states = lambda *args: iter(hosts)
        other = {"other": {"resources": elsewhere}} if elsewhere else {}
        candidates = {
            host.uuid: [{"allocations": {host.uuid: {"resources": {"VCPU": 2}}, **other}}]
            if host.uuid
            else []
            for host in hosts
        }
        instances = instances or [str(uuid.uuid4()) for _ in range(spec.num_instances)]
        self.request_id = ctxt.request_id
        selections = nova._schedule(ctxt, spec, instances, candidates, {}, "1.36", alternates)
        return [[selection.compute_node_uuid for selection in each] for each in selections]
