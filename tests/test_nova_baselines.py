"""The simulator's Nova baselines, held to Nova's own weighers: every default class, at every boot."""

import csv
import random
import subprocess

import nova.conf
import pytest
from nova import objects
from nova.scheduler import host_manager, weights

from harness.paths import BERTH_BIN

SHAPES = [(16, 64), (32, 96)]
HOSTS = 12
FLAVORS = [(1, 2), (2, 4), (2, 16), (4, 8), (8, 16), (8, 48)]
MULTIPLIERS = ["ram_weight_multiplier", "cpu_weight_multiplier"]


@pytest.fixture
def set_multipliers():
    objects.register_all()
    conf = nova.conf.CONF

    def set_to(value):
        for name in MULTIPLIERS:
            conf.set_override(name, value, group="filter_scheduler")

    yield set_to
    for name in MULTIPLIERS:
        conf.clear_override(name, group="filter_scheduler")


def draw_trace(level):
    """No two events share a second, so their order is beyond doubt."""
    draw = random.Random(level)
    vms = []
    for n in range(300):
        vcpus, gib = draw.choice(FLAVORS)
        end = (n + draw.randrange(1, 200)) * 1000 + n + 1
        size = {"vcpus": vcpus, "ram_mib": gib * 1024, "cpu_level": level}
        vms.append({"vm": f"vm{n}", **size, "start_s": n * 1000, "end_s": end})
    return vms


def simulate(folder, vms, strategy):
    with (folder / "trace.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, vms[0].keys())
        writer.writeheader()
        writer.writerows(vms)
    shapes = ",".join(f"{cores}x{gib}" for cores, gib in SHAPES)
    options = ["--host", shapes, "--hosts", str(HOSTS), "--strategy", strategy, "--placements", "out.csv"]
    subprocess.run([BERTH_BIN, "simulate", "pack", "trace.csv", *options], cwd=folder, check=True)
    with (folder / "out.csv").open() as file:
        return {row["vm"]: row["host"] for row in csv.DictReader(file)}


def host_state(number, residents, level):
    cores, gib = SHAPES[number % len(SHAPES)]
    state = host_manager.HostState(str(number), str(number), None)
    state.vcpus_total, state.cpu_allocation_ratio = cores, float(level)
    state.vcpus_used = sum(vm["vcpus"] for vm in residents)
    state.free_ram_mb = gib * 1024 - sum(vm["ram_mib"] for vm in residents)
    state.num_instances = len(residents)
    state.hypervisor_version, state.failed_builds, state.metrics = 1, 0, []
    return state


def placement_offers(state, vm):
    vcpus = state.vcpus_total * state.cpu_allocation_ratio - state.vcpus_used
    return vm["vcpus"] <= vcpus and vm["ram_mib"] <= state.free_ram_mb


@pytest.mark.parametrize("level", [1, 3])
@pytest.mark.parametrize("strategy", ["nova", "nova-pack"])
def test_each_vm_goes_where_novas_weighers_would_send_it(tmp_path, set_multipliers, strategy, level):
    if strategy == "nova-pack":
        set_multipliers(-1.0)
    handler = weights.HostWeightHandler()
    classes = handler.get_matching_classes(nova.conf.CONF.filter_scheduler.weight_classes)
    assert {"RAMWeigher", "CPUWeigher", "DiskWeigher"} < {each.__name__ for each in classes}
    weighers = [each() for each in classes]
    vms = draw_trace(level)
    placed = simulate(tmp_path, vms, strategy)

    choices = 0
    for vm in vms:
        running = [other for other in vms if other["start_s"] < vm["start_s"] < other["end_s"]]
        states = [
            host_state(n, [other for other in running if placed.get(other["vm"]) == str(n)], level)
            for n in range(HOSTS)
        ]
        offered = [state for state in states if placement_offers(state, vm)]
        assert bool(offered) == (vm["vm"] in placed), vm
        if len(offered) > 1:
            spec = objects.RequestSpec(
                instance_group=None,
                pci_requests=None,
                requested_destination=None,
                image=objects.ImageMeta(properties=objects.ImageMetaProps()),
            )
            weighed = handler.get_weighed_objects(weighers, offered, spec)
            best = [each.obj.host for each in weighed if each.weight > weighed[0].weight - 1e-9]
            assert placed[vm["vm"]] in best, vm
            choices += len(best) < len(offered)
    assert choices > 100, "the weighers seldom had a say"
    assert len(placed) < len(vms), "the fleet never filled"
