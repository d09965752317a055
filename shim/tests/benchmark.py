"""Times one round of the filter and the weigher, with a replica on loopback that does no work."""

import conftest  # noqa: F401  (sets Nova up)

# isort: split
import statistics
import time
import uuid

from nova.scheduler import weights

from nova_berth import BerthFilter, BerthWeigher
from nova_berth.conf import CONF
from replicas import Replica
from scheduling import make_hosts, make_spec

replica = Replica()
replica.shortlist = lambda question: question["candidates"][:3]
CONF.set_override("urls", [replica.url], "berth")
CONF.set_override("token", "secret", "berth")
CONF.set_override("enabled_filters", ["BerthFilter"], "filter_scheduler")
handler = weights.HostWeightHandler()
stock = [weigher() for weigher in weights.all_weighers()]
berth_filter = BerthFilter()


def with_berth(hosts, spec):
    handler.get_weighed_objects([*stock, BerthWeigher()], berth_filter.filter_all(hosts, spec), spec)


def without(hosts, spec):
    handler.get_weighed_objects(stock, hosts, spec)


def median_ms(schedule, hosts):
    times = []
    for _ in range(9):
        spec = make_spec(instance_uuid=str(uuid.uuid4()))
        started = time.process_time()
        schedule(hosts, spec)
        times.append(time.process_time() - started)
    return statistics.median(times) * 1000


print("candidates  shim and weighers  stock weighers alone  (ms of CPU)")
for count in (100, 1000, 10_000):
    hosts = make_hosts(count)
    for host in hosts:
        host.allocation_candidates = [{"allocations": {host.uuid: {"resources": {"VCPU": 2}}}}]
    print(f"{count:10}  {median_ms(with_berth, hosts):17.1f}  {median_ms(without, hosts):20.1f}")
assert len(replica.questions) == 27
