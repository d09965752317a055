"""Runs Nova's own scheduler code with and without Berth, in turns, and prints the times as JSON.

Usage: scheduler.py JOB.json [Nova's options]
"""

import sys

# This folder has a nova.py of its own.
del sys.path[0]

from nova import monkey_patch

monkey_patch.patch(backend="threading")

import json
import os
import random
import time
import uuid
from collections import defaultdict
from pathlib import Path

from nova import config, context, objects

JOB = json.loads(Path(sys.argv[1]).read_text())
has_cloud = JOB["task"] == "select"
objects.register_all()
config.parse_args(
    ["bench", *sys.argv[2:]], default_config_files=[], configure_db=has_cloud, init_rpc=has_cloud
)

from nova.scheduler import host_manager, manager, weights

from nova_berth import BerthFilter, BerthWeigher
from nova_berth.conf import CONF

CONF.set_override("urls", [JOB["url"]], "berth")
CONF.set_override("token_file", JOB["token_file"], "berth")
draw = random.Random(1)
residents = defaultdict(list)
for vm in JOB["instances"]:
    residents[vm["host"]].append(vm)


def new_request():
    project, instance = draw.choice(JOB["projects"]), str(uuid.uuid4())
    ctxt = context.RequestContext("user", project, is_admin=True)
    flavor = objects.Flavor(
        id=1, flavorid="1", name="m1", vcpus=2, memory_mb=4096, root_gb=20, ephemeral_gb=0
    )
    flavor.update({"swap": 0, "extra_specs": {}, "rxtx_factor": 1, "vcpu_weight": 0, "description": None})
    flavor.update({"disabled": False, "is_public": True, "projects": []})
    image = objects.ImageMeta(properties=objects.ImageMetaProps())
    spec = objects.RequestSpec.from_components(ctxt, instance, image, flavor, None, None, {}, None, None)
    spec.is_bfv, spec.requested_resources = False, []
    return ctxt, spec


def weighers():
    hosts = []
    for listed in JOB["hosts"]:
        host = host_manager.HostState(listed["name"], listed["name"], str(uuid.UUID(int=1)))
        host.uuid, host.hypervisor_type, vms = listed["uuid"], "QEMU", residents[listed["uuid"]]
        host.vcpus_total, host.vcpus_used = listed["vcpus"], sum(vm["vcpus"] for vm in vms)
        host.free_ram_mb = listed["ram_mib"] - sum(vm["ram_mib"] for vm in vms)
        host.cpu_allocation_ratio, host.num_instances = 4.0, len(vms)
        host.allocation_candidates = [{"allocations": {host.uuid: {"resources": {"VCPU": 2}}}}]
        hosts.append(host)
    CONF.set_override("enabled_filters", ["BerthFilter"], "filter_scheduler")
    weigh = weights.HostWeightHandler().get_weighed_objects
    stock, ours, keep = (
        [each() for each in weights.all_weighers()],
        [BerthWeigher()],
        BerthFilter().filter_all,
    )
    return 31, {
        "stock": lambda _, spec: weigh(stock, hosts, spec),
        "Berth": lambda _, spec: weigh(ours, keep(hosts, spec), spec),
        "Berth and the stock weighers": lambda _, spec: weigh(stock + ours, keep(hosts, spec), spec),
    }


def select():
    def scheduler(*, berth, ask_first=False):
        CONF.set_override("ask_first", ask_first, "berth")
        for option in ("enabled_filters", "weight_classes"):
            CONF.clear_override(option, "filter_scheduler")
            names = [name for name in CONF.filter_scheduler[option] if berth or "Berth" not in name]
            CONF.set_override(option, names, "filter_scheduler")
        nova = manager.SchedulerManager()
        # What instance tracking holds once every host has reported.
        for host in JOB["hosts"]:
            instances = {vm["uuid"]: objects.Instance(uuid=vm["uuid"]) for vm in residents[host["uuid"]]}
            nova.host_manager._instance_info[host["name"]] = {"instances": instances, "updated": True}

        def run(ctxt, spec):
            CONF.set_override("ask_first", ask_first, "berth")
            options = {"spec_obj": spec, "return_objects": True, "return_alternates": True}
            (selections,) = nova.select_destinations(ctxt, instance_uuids=[spec.instance_uuid], **options)
            assert len(selections) == CONF.scheduler.max_attempts, selections
            return selections

        return run

    return 11, {
        "stock": scheduler(berth=False),
        "with Berth": scheduler(berth=True),
        "asking first": scheduler(berth=True, ask_first=True),
    }


runs, ways = globals()[JOB["task"]]()
times = defaultdict(list)
for _ in range(runs + 1):
    for name, way in ways.items():
        request = new_request()
        started = time.perf_counter()
        assert way(*request)
        times[name].append(time.perf_counter() - started)
# The first of each opens connections.
print(json.dumps({name: each[1:] for name, each in times.items()}), flush=True)
# Nova's thread pools would keep the process alive.
os._exit(0)
