"""Nova's real `select_destinations`, with stand-ins for its database and for Placement's HTTP API."""

import uuid
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qs, urlsplit

from nova import context, objects
from nova.scheduler import host_manager, manager, request_filter
from nova.scheduler.client import report
from oslo_messaging.rpc.dispatcher import ExpectedException

from scheduling import CELL, make_spec


class WholeCalls:
    """`queries` has the host that each call to Placement was about, or None for the whole fleet."""

    def __init__(self, scheduler, hosts, monkeypatch):
        self.queries, self.without_room, self._hosts = [], set(), {host.uuid: host for host in hosts}
        self._nova = nova = manager.SchedulerManager.__new__(manager.SchedulerManager)
        nova.host_manager, nova.notifier = scheduler.host_manager, mock.Mock()
        cell = objects.CellMapping(uuid=CELL)
        nova.host_manager.cells, nova.host_manager.enabled_cells = {CELL: cell}, [cell]
        placement = report.SchedulerReportClient.__new__(report.SchedulerReportClient)
        placement.get = self._candidates
        service = SimpleNamespace(host="any")
        for owner, name, stand_in in [
            (manager.SchedulerManager, "placement_client", placement),
            (manager.compute_utils, "notify_about_scheduler_action", mock.Mock()),
            (objects.RequestSpec, "to_legacy_request_spec_dict", mock.Mock()),
            (request_filter, "ALL_REQUEST_FILTERS", [request_filter.compute_status_filter]),
            (context, "scatter_gather_cells", lambda ctxt, cells, timeout, load: {CELL: load(ctxt)}),
            (objects.ComputeNodeList, "get_all_by_uuids", lambda _, ids: [self._hosts[each] for each in ids]),
            (objects.Service, "get_by_compute_host", lambda *_: service),
            (objects.ServiceList, "get_by_binary", lambda *_, **__: [service]),
            (host_manager.HostManager, "_get_host_states", lambda _, ctxt, nodes, services: nodes[CELL]),
        ]:
            monkeypatch.setattr(owner, name, stand_in)

    def _candidates(self, url, **options):
        (only,) = parse_qs(urlsplit(url).query).get("in_tree", [None])
        self.queries.append(only)
        hosts = [host for host in self._hosts if only in (None, host) and host not in self.without_room]
        claims = [{"allocations": {host: {"resources": {"VCPU": 2}}}} for host in hosts]
        found = {"allocation_requests": claims, "provider_summaries": {host: {} for host in hosts}}
        return SimpleNamespace(status_code=200, json=lambda: found)

    def select(self):
        """The uuid of one instance's host and then those of its alternates, or None for a refusal."""
        spec = make_spec(instance_uuid=str(uuid.uuid4()), availability_zone=None)
        options = {"instance_uuids": [spec.instance_uuid], "return_objects": True, "return_alternates": True}
        ctxt = context.RequestContext("user", spec.project_id)
        try:
            (selections,) = self._nova.select_destinations(ctxt, spec_obj=spec, **options)
        except ExpectedException:
            return None
        return [selection.compute_node_uuid for selection in selections]
