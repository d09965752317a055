"""The filter that asks Berth for a shortlist, and the weigher that replays its order."""

from __future__ import annotations

from collections.abc import Iterable

from nova import objects
from nova.scheduler import filters, utils, weights
from nova.scheduler.host_manager import HostState
from oslo_log import log as logging

from nova_berth import ask_first, client, open_pool
from nova_berth.conf import CONF
from nova_berth.request import Request
from nova_berth.rounds import Rounds

LOG = logging.getLogger(__name__)

# Nova scales weights to 0..1, and its largest stock multiplier is 1e6. With this one, a single step down a
# shortlist of 10,000 hosts still outweighs them all.
MULTIPLIER = 1e12
# A replica that hangs must not hold up a cloud that is only trying Berth.
SHADOW_DEADLINE_S = 2.0


class BerthFilter(filters.BaseHostFilter):
    """Keeps the hosts on Berth's shortlist."""

    def __init__(self) -> None:
        if CONF.filter_scheduler.enabled_filters[-1:] != [type(self).__name__]:
            raise ValueError(
                "Put BerthFilter last in [filter_scheduler] enabled_filters: "
                "a later filter could remove every host on Berth's shortlist."
            )
        ask_first.install()

    def filter_all(
        self, filter_obj_list: Iterable[HostState], spec_obj: objects.RequestSpec
    ) -> list[HostState]:
        hosts = list(filter_obj_list)
        # SIGHUP may have turned it on.
        ask_first.install()
        open_pool.keep_in_sync()
        request = Request.of(spec_obj)
        if request.mode == "off" or request.gave_up or _is_exempt(spec_obj, hosts):
            return hosts
        if request.mode == "enforce":
            return _enforce(request, spec_obj, hosts)
        try:
            _ask(request, spec_obj, hosts, min(CONF.berth.deadline, SHADOW_DEADLINE_S))
        except Exception as error:
            LOG.warning("Berth recorded no shadow decision: %r", error, instance_uuid=spec_obj.instance_uuid)
            request.gave_up = True
        return hosts


class BerthWeigher(weights.BaseHostWeigher):
    """Puts the shortlist in Berth's order. It weighs all hosts alike when Berth made no shortlist."""

    def weight_multiplier(self, host_state: HostState) -> float:
        return MULTIPLIER

    def _weigh_object(self, host_state: HostState, weight_properties: objects.RequestSpec) -> int:
        request: Request | None = getattr(weight_properties, "_berth", None)
        return request.weights.get(host_state.uuid, 0) if request else 0


def _is_exempt(spec: objects.RequestSpec, hosts: list[HostState]) -> bool:
    """A rebuild stays on its host, and a bare-metal node is shared with nobody."""
    return utils.request_is_rebuild(spec) or all(host.hypervisor_type == "ironic" for host in hosts)


def _enforce(request: Request, spec: objects.RequestSpec, hosts: list[HostState]) -> list[HostState]:
    # A refusal is an empty list. The tenant then gets Nova's usual words, which name nothing, and Nova frees
    # the claims of earlier rounds, which it does not do when a filter raises.
    instance = spec.instance_uuid
    request.weights = {}
    try:
        if request.rounds:
            hosts = request.rounds.offer(hosts)
        if request.in_pool:
            return open_pool.admit(spec, hosts)
        decision = _ask(request, spec, hosts, CONF.berth.deadline)
    except client.OutageError as error:
        LOG.error(
            "Berth gave no answer; on_outage is %s: %s", request.on_outage, error, instance_uuid=instance
        )
        if request.on_outage == "open_pool":
            request.in_pool = True
            return open_pool.admit(spec, hosts)
        request.gave_up = request.on_outage == "pass"
        return hosts if request.gave_up else []
    except Exception:
        # Never passed like an outage: a tenant could then escape the rules by sending a bad hint.
        LOG.exception("Refusing a request that Berth cannot decide on", instance_uuid=instance)
        return []
    LOG.info(
        "Berth's decision %s shortlists %d of %d hosts; rejected: %s",
        decision.id,
        len(decision.hosts),
        len(hosts),
        decision.rejected,
        instance_uuid=instance,
    )
    request.weights = {uuid: len(decision.hosts) - rank for rank, uuid in enumerate(decision.hosts)}
    return [host for host in hosts if host.uuid in request.weights]


def _ask(
    request: Request, spec: objects.RequestSpec, hosts: list[HostState], deadline_s: float
) -> client.Decision:
    # A node that has not yet reported its resources has no uuid, and Nova cannot claim on it.
    hosts = [host for host in hosts if host.uuid]
    request.rounds = request.rounds or Rounds(spec, hosts)
    return request.ask(request.rounds.next_question(spec.instance_uuid, hosts), deadline_s)
