"""Asks Berth before Placement, so that Nova loads a few hosts and not all. Only this file patches Nova.

Nova schedules a copy of the request on Berth's shortlist, with its own Placement query and all its filters.
If they rule out any of those hosts, it schedules the original in the ordinary way.
"""

from __future__ import annotations

import copy
import functools
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

from nova import context, exception, objects
from oslo_log import log as logging
from oslo_utils import importutils

from nova_berth import client, facts
from nova_berth.conf import CONF
from nova_berth.request import Request

LOG = logging.getLogger(__name__)

RELEASES = ("32", "33", "34")
# Each host costs one call to Placement.
MOST_INSTANCES = 16
# What Berth cannot read from Nova's API: the cell and the PCI devices of the hosts that this process has met.
_lasting: dict[str, dict[str, Any]] = {}
_installing = threading.Lock()


class _Attempt:
    def __init__(self, host_manager: Any, spec: objects.RequestSpec, instances: list[str]) -> None:
        self.spec, self._host_manager, self._instances = spec.obj_clone(), host_manager, instances
        self._cell = host_manager.enabled_cells[0].uuid
        self._assumed = dict(_lasting)
        self._decision: client.Decision | None = None
        self._outage: client.OutageError | None = None

    def propose(self, resources: Any) -> list[str]:
        """Berth's shortlist from the whole fleet, which it now holds, or nothing."""
        request = Request.of(self.spec)
        question = facts.of_request(self.spec)
        # Only Placement and Nova's filters know where NUMA guests, devices and bare metal fit.
        if question["one_per_host"] or question["resources"].keys() - {"DISK_GB"}:
            return []
        question |= {"instance": self._instances[0], "count": len(self._instances)}
        question |= {"scope": self._scope(resources), "cell": self._cell, "facts": self._assumed}
        try:
            self._decision = request.ask(question, CONF.berth.deadline)
        except client.OutageError as error:
            self._outage = error
            return []
        request.intercept = functools.partial(self._confirm, self._decision)
        return self._decision.hosts

    def _scope(self, resources: Any) -> dict[str, Any]:
        group = resources.get_request_group(None)
        names = {each.uuid: each.name for each in list(self._host_manager.aggs_by_id.values())}
        destination = self.spec.requested_destination
        stays = destination and "cell" in destination and not destination.allow_cross_cell_move
        return {
            "traits": sorted(group.required_traits | self.spec.root_required),
            "forbidden_traits": sorted(group.forbidden_traits | self.spec.root_forbidden),
            "aggregates": [[names.get(uuid, uuid) for uuid in either] for either in group.aggregates or ()],
            "forbidden_aggregates": [names.get(uuid, uuid) for uuid in group.forbidden_aggregates],
            "ignored_hosts": self.spec.ignore_hosts or [],
            "cell": destination.cell.uuid if stays and destination.cell else None,
        }

    def _confirm(self, decision: client.Decision, question: dict[str, Any]) -> client.Decision:
        """The proposal answers the first round, if all its hosts got this far and are as Berth assumed."""
        seen = self._learn(question)
        stands = not question["one_per_host"] and all(
            seen.get(host) == self._assumed.get(host, {})
            and question["facts"].get(host, {}).get("failed_builds") == decision.failed_builds.get(host)
            for host in decision.hosts
        )
        return decision if stands else client.Decision(decision.id, [], {}, {})

    def withdraw(self, question: dict[str, Any]) -> None:
        """Begins the ordinary path. An outage has already had its deadline."""
        self._learn(question)
        if self._outage:
            raise self._outage
        if self._decision:
            question["withdraws"] = self._decision.id

    def _learn(self, question: dict[str, Any]) -> dict[str, dict[str, Any]]:
        seen = {}
        for host in question["candidates"]:
            known = {"cell": question["cell"], **question["facts"].get(host, {})}
            lasting = {"cell": known["cell"] != self._cell and known["cell"]}
            lasting["pci_devices"] = known.get("pci_devices")
            seen[host] = {name: value for name, value in lasting.items() if value}
            if seen[host]:
                _lasting[host] = seen[host]
            else:
                _lasting.pop(host, None)
        return seen


def _suits(spec: Any, instances: list[str] | None) -> bool:
    if not (CONF.berth.ask_first and isinstance(spec, objects.RequestSpec) and instances):
        return False
    destination = spec.requested_destination
    named = spec.force_hosts or spec.force_nodes or (destination and ("host" in destination))
    # Other hints are for Nova's filters, or mark a rebuild.
    hints = spec.scheduler_hints if "scheduler_hints" in spec else None
    plain = all(hint == "group" or hint.startswith("berth:") for hint in hints or ())
    return plain and not named and len(instances) <= MOST_INSTANCES and Request.of(spec).mode == "enforce"


def _select_destinations(stock: Any, manager: Any, ctxt: Any, *args: Any, **kwargs: Any) -> Any:
    spec, instances = kwargs.get("spec_obj"), kwargs.get("instance_uuids", [])
    # Berth cannot see that a cell is disabled, and would propose its hosts for ever.
    enabled = manager.host_manager.enabled_cells
    if enabled and len(enabled) == len(manager.host_manager.cells) and _suits(spec, instances):
        attempt, marked = _Attempt(manager.host_manager, spec, instances), copy.copy(ctxt)
        marked.berth_attempt = attempt
        try:
            return stock(manager, marked, *args, **{**kwargs, "spec_obj": attempt.spec})
        except Exception as error:
            # Nova has freed its claims. Over RPC it wraps the exceptions that callers expect.
            if not isinstance(getattr(error, "exc_info", (None, error))[1], exception.NoValidHost):
                raise
        LOG.info("Asking Berth first settled nothing; taking the ordinary path", instance_uuid=instances[0])
        Request.of(spec).intercept = attempt.withdraw
    return stock(manager, ctxt, *args, **kwargs)


def _candidates(stock: Any, placement: Any, ctxt: Any, resources: Any) -> Any:
    if not hasattr(ctxt, "berth_attempt"):
        return stock(placement, ctxt, resources)

    def on(host: str) -> Any:
        narrowed = copy.deepcopy(resources)
        narrowed.get_request_group(None).in_tree = host
        return stock(placement, ctxt, narrowed)

    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(on, ctxt.berth_attempt.propose(resources)))
    except Exception as error:
        LOG.warning("Cannot ask Berth first: %r", error)
        return None
    if not found or not all(each and each[0] for each in found):
        return None
    summaries = {uuid: summary for _, some, _ in found for uuid, summary in some.items()}
    return [claim for claims, _, _ in found for claim in claims], summaries, found[0][2]


def _computes(stock: Any, manager: Any, ctxt: Any, cells: Any, compute_uuids: Any) -> Any:
    """Nova's own version loads every compute service, however few nodes it wants."""
    if not hasattr(ctxt, "berth_attempt"):
        return stock(manager, ctxt, cells, compute_uuids)

    def load(cell_ctxt: Any) -> Any:
        nodes = objects.ComputeNodeList.get_all_by_uuids(cell_ctxt, compute_uuids)
        return nodes, {node.host: objects.Service.get_by_compute_host(cell_ctxt, node.host) for node in nodes}

    results = context.scatter_gather_cells(ctxt, cells, context.CELL_TIMEOUT, load)
    loaded = {cell: each for cell, each in results.items() if not context.is_cell_failure_sentinel(each)}
    services = {host: service for _, some in loaded.values() for host, service in some.items()}
    return {cell: nodes for cell, (nodes, _) in loaded.items()}, services


# Each method, with the parameters that Nova's own must have. The RPC version vouches for those of the first.
RPC_VERSION = "4.5"
_PATCHES: tuple[tuple[str, str, str, Any], ...] = (
    ("manager.SchedulerManager", "select_destinations", "args kwargs", _select_destinations),
    (
        "client.report.SchedulerReportClient",
        "get_allocation_candidates",
        "self context resources",
        _candidates,
    ),
    ("host_manager.HostManager", "_get_computes_for_cells", "self context cells compute_uuids", _computes),
)


def install() -> None:
    """Patches Nova the first time that the option is seen to be on."""
    if CONF.berth.ask_first:
        with _installing:
            _install()


@functools.cache
def _install() -> None:
    try:
        if (release := metadata.version("nova")).split(".")[0] not in RELEASES:
            raise ValueError(f"it is tested with Nova {', '.join(RELEASES)}, and this is {release}")
        owners = [importutils.import_class(f"nova.scheduler.{path}") for path, *_ in _PATCHES]
        if owners[0].target.version != RPC_VERSION:
            raise ValueError(f"the scheduler's RPC version is not {RPC_VERSION}")
        for owner, (path, name, parameters, _) in zip(owners, _PATCHES, strict=True):
            if list(inspect.signature(getattr(owner, name)).parameters) != parameters.split():
                raise ValueError(f"{path}.{name} is not as expected")
    except (AttributeError, ImportError, ValueError) as error:
        LOG.warning("[berth] ask_first is off, and every request takes the ordinary path: %s", error)
        return
    for owner, (_, name, _, patch) in zip(owners, _PATCHES, strict=True):
        setattr(owner, name, _in_place_of(getattr(owner, name), patch))


def _in_place_of(stock: Any, patch: Any) -> Any:
    return functools.wraps(stock)(lambda *args, **kwargs: patch(stock, *args, **kwargs))
