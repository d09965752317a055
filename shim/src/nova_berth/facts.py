"""Turns Nova's RequestSpec and HostStates into the fields of POST /v1/decisions.

Fields are chosen one by one, because a serialised RequestSpec can hold database and message bus URLs.
"""

from __future__ import annotations

import functools
from importlib import metadata
from typing import Any

from nova import objects
from nova.scheduler import utils
from nova.scheduler.host_manager import HostState
from nova.virt import hardware
from oslo_context import context

from nova_berth.conf import CONF

LARGEST_ORDINARY_PAGE_KIB = 64
PREFER = "berth:prefer:"


def of_request(spec: objects.RequestSpec) -> dict[str, Any]:
    """What stays the same through every round of a request."""
    # The very sums that Nova asks Placement for, so a volume-backed root disk is left out.
    resources = utils.ResourceRequest.from_request_spec(spec).merged_resources()
    numa = _field(spec, "numa_topology")
    pci = bool(_field(_field(spec, "pci_requests"), "requests"))
    request = {
        "request": (context.get_current() or context.RequestContext(overwrite=False)).request_id,
        "project": spec.project_id,
        "vcpus": spec.vcpus,
        "ram_mib": spec.memory_mb,
        "extra_specs": dict(_field(spec.flavor, "extra_specs") or {}),
        "flavor": _field(spec.flavor, "name"),
        "image": _field(_field(spec, "image"), "id") or None,
        "resources": {name: n for name, n in resources.items() if name not in ("VCPU", "MEMORY_MB")},
        "operation": "move" if is_move(spec) else "boot",
        "spares": CONF.scheduler.max_attempts - 1 if _uses_alternates(spec) else 0,
        "one_per_host": bool(numa) or pci,
        "huge_pages": bool(numa) and any(_is_huge(_field(cell, "pagesize")) for cell in numa.cells),
        "numa": bool(numa) or None,
        "pci": pci,
        "application": _application(spec),
        "prefer": _preferences(spec) or None,
        "group": _group(spec),
        "source_cell": _field(_field(_field(spec, "requested_destination"), "cell"), "uuid"),
        "candidate_limit": CONF.scheduler.max_placement_results,
    }
    return {name: value for name, value in request.items() if value is not None}


def of_hosts(hosts: list[HostState]) -> dict[str, Any]:
    """The candidates, with only those facts that are not zero: most hosts have none."""
    cell = hosts[0].cell_uuid
    facts = {}
    for host in hosts:
        pools = () if host.pci_stats is None else host.pci_stats.pools
        if host.failed_builds or host.num_io_ops or pools or host.cell_uuid != cell:
            known = {
                "failed_builds": host.failed_builds,
                "builds": host.num_io_ops,
                "pci_devices": sum(pool["count"] for pool in pools),
                "cell": host.cell_uuid != cell and host.cell_uuid,
            }
            facts[host.uuid] = {name: value for name, value in known.items() if value}
    return {"candidates": [host.uuid for host in hosts], "cell": cell, "facts": facts}


def of_scheduler() -> dict[str, Any]:
    """How this scheduler is set up, for `berth status` and `berth doctor`."""
    in_shadow = "partial" if CONF.berth.enforce_projects else "shadow"
    return {
        "name": CONF.host,
        "shim_version": _version(),
        "enforcement": "enforced" if CONF.berth.mode == "enforce" else in_shadow,
        "on_outage": CONF.berth.on_outage,
        "filters": [name for name in CONF.filter_scheduler.enabled_filters if name],
        "weighers": [name for name in CONF.filter_scheduler.weight_classes if name],
        "max_placement_results": CONF.scheduler.max_placement_results,
    }


@functools.cache
def _version() -> str:
    return next((found.version for found in metadata.distributions(name="nova-berth")), "unknown")


def claims_nested_providers(hosts: list[HostState]) -> bool:
    """Whether the request takes anything but shared disk from a provider other than the host itself."""
    for host in hosts:
        if not host.allocation_candidates:
            continue
        claims = host.allocation_candidates[0]["allocations"]
        for provider in claims:
            if provider != host.uuid and claims[provider]["resources"].keys() != {"DISK_GB"}:
                return True
    return False


def is_move(spec: objects.RequestSpec) -> bool:
    """The conductor names a cell for every move and unshelve, except a cross-cell move to a named host."""
    destination = _field(spec, "requested_destination")
    return bool(_field(destination, "cell") or _field(destination, "allow_cross_cell_move"))


def _uses_alternates(spec: objects.RequestSpec) -> bool:
    # Of the moves, only resize and cold migration retry on alternates. Filters are not told which move
    # this is, but those two are also the only ones for which the conductor assigns the spec's flavor.
    return not is_move(spec) or "flavor" in spec.obj_what_changed()


def _is_huge(page_kib: int | None) -> bool:
    # "small" and "any" are negative codes like "large", and may be served from ordinary memory.
    return page_kib == hardware.MEMPAGES_LARGE or (page_kib or 0) > LARGEST_ORDINARY_PAGE_KIB


def _application(spec: objects.RequestSpec) -> str | None:
    values = (_field(spec, "scheduler_hints") or {}).get("berth:application")
    return values[0] if values else None


def _preferences(spec: objects.RequestSpec) -> dict[str, list[str]]:
    """A tenant's text. What cannot be UTF-8 is replaced, so that it cannot spoil the whole call."""

    def clean(text: str) -> str:
        return text.encode(errors="replace").decode()

    return {
        clean(key.removeprefix(PREFER)): [clean(value) for value in values]
        for key, values in (_field(spec, "scheduler_hints") or {}).items()
        if key.startswith(PREFER)
    }


def _group(spec: objects.RequestSpec) -> dict[str, Any] | None:
    group = _field(spec, "instance_group")
    if not _field(group, "policy"):
        return None
    facts = {"id": group.uuid, "policy": group.policy, "members": list(_field(group, "members") or ())}
    if group.policy == "anti-affinity":
        facts["max_per_host"] = group.rules.get("max_server_per_host", 1)
    return facts


def _field(obj: Any, name: str) -> Any:
    """A Nova object's field, or None. Reading a field that is not set would raise, or query a database."""
    return getattr(obj, name) if obj is not None and name in obj else None
