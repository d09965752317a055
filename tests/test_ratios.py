"""Berth sets allocation ratios in a real Placement, and puts back what it found."""

import json
import threading
import time

import pytest

from harness.waiting import wait_for

HOUR = 3600
# The samples of a test end hours ago, to leave room for more, and its ratios rise in one step.
APPLY = {"mode": "apply", "stale_after_s": 6 * HOUR, "cpu_rise_per_hour": 1, "ram_rise_per_hour": 1}
each_second = pytest.mark.berth_config(ratios={"interval_s": 1})


def edit_inventories(cloud, host, **classes):
    path = f"/resource_providers/{host.uuid}/inventories"
    body = cloud.admin.placement.get(path)
    for name, fields in classes.items():
        body["inventories"][name] |= fields
    cloud.admin.placement.put(path, body)


def ratio(cloud, host, name="VCPU"):
    return cloud.inventories(host)[name]["allocation_ratio"]


def wait_for_ratio(cloud, host, wanted):
    def reached():
        assert ratio(cloud, host) == pytest.approx(wanted, abs=0.002)
        return True

    wait_for(f"a CPU ratio of {wanted}", reached)


def shown(berth, host):
    return berth.get(f"/v1/hosts/{host.uuid}")["ratios"]


def wait_for_passes(berth):
    """Wait for two whole passes, each brought on by a change of policy that has no bearing on ratios."""
    for _ in range(2):
        policy = berth.get("/v1/policy")
        policy["spares"]["plenty_of_room"] += 1
        berth.put("/v1/policy", policy)
        wait_for("a pass", lambda: not berth.get("/v1/ratios")["pending"])


def report(cloud, berth, host, servers, shares, ending_ago=3 * HOUR):
    """Post a sample every 5 minutes for each of `shares`: how much of its size each server uses."""
    berth.catch_up(cloud)
    end, samples = int(time.time()) - ending_ago, []
    flavors = {server.id: server.body["flavor"] for server in servers}
    for age, share in enumerate(reversed(shares)):
        vms = [
            {"instance": uuid, "cpu_cores": share * flavor["vcpus"], "ram_used_mib": share * flavor["ram"]}
            for uuid, flavor in flavors.items()
        ]
        totals = {key: sum(vm[key] for vm in vms) for key in ("cpu_cores", "ram_used_mib")}
        samples.append({"host": host.uuid, "at": end - 300 * age, "vms": vms, **totals})
    berth.post("/v1/samples", {"samples": samples})
    # A server that Berth first saw this very second is not in the forecast yet.
    wait_for("the next second", lambda: int(time.time()) > end + ending_ago, every_s=0.05)
    wait_for_passes(berth)


QUIET_DAYS = [0.1] * 3 * 288


@pytest.fixture
def host(cloud):
    """The only enabled host, at 1:1."""
    (host,) = cloud.use(1)
    found = cloud.inventories(host)
    cloud.after_test(lambda: edit_inventories(cloud, host, **found))
    edit_inventories(cloud, host, VCPU={"allocation_ratio": 1.0}, MEMORY_MB={"allocation_ratio": 1.0})
    return host


@pytest.fixture
def quiet(cloud, host, berth):
    """A server that has all the host's cores, and hardly uses them."""
    server = cloud.project("tenant").boot(cloud.flavor(vcpus=8))
    report(cloud, berth, host, [server], QUIET_DAYS)
    return server


def test_quiet_samples_raise_both_ratios_and_rising_ones_lower_them(cloud, host, berth):
    project, small = cloud.project("tenant"), cloud.flavor(vcpus=1, ram_gib=2)
    servers = cloud.wait(project.start_boot(cloud.flavor(vcpus=4, ram_gib=16), count=2))
    report(cloud, berth, host, servers, QUIET_DAYS)
    assert berth.decisions(project.boot(small, expect="ERROR")) == [], "Placement itself refuses"
    assert ratio(cloud, host) == 1.0

    berth.put("/v1/policy", {"ratios": {**APPLY, "ram": {"max": 2}}})
    wait_for_passes(berth)
    raised = {name: ratio(cloud, host, name) for name in ("VCPU", "MEMORY_MB")}
    assert min(raised.values()) > 1.2, shown(berth, host)
    servers.append(project.boot(small))

    rising = [0.3 + n / 60 + n % 2 * 0.1 for n in range(35)]
    report(cloud, berth, host, servers, rising, ending_ago=0)
    for name, resource in (("VCPU", "cpu"), ("MEMORY_MB", "ram")):
        assert ratio(cloud, host, name) < raised[name], shown(berth, host)
        assert not shown(berth, host)[resource]["quiet"]

    cloud.delete(servers)
    berth.catch_up(cloud)
    assert berth.command("ratios", "restore").returncode == 0
    assert [ratio(cloud, host, name) for name in raised] == [1.0, 1.0]


def test_a_write_that_meets_a_conflict_is_retried_and_keeps_all_other_fields(
    cloud, host, berth, deployment, quiet
):
    expected = []

    def get_in_first(call):
        if call.method == "PUT" and not expected:
            edit_inventories(cloud, host, VCPU={"max_unit": 6, "min_unit": 2}, DISK_GB={"reserved": 7})
            expected.append(cloud.inventories(host))
        return call.forward()

    with deployment.placement.answering(get_in_first):
        berth.put("/v1/policy", {"ratios": APPLY})
        wait_for_passes(berth)

    assert [call.status for call in deployment.placement.calls if call.method == "PUT"] == [409, 200]
    expected[0]["VCPU"]["allocation_ratio"] = 2.0
    assert cloud.inventories(host) == expected[0]


def test_the_original_ratio_survives_a_crash_in_the_middle_of_the_first_write(
    cloud, host, berth, deployment, quiet
):
    leader, killed = deployment.leader(), threading.Event()
    (other,) = (replica.api for replica in deployment.replicas if replica is not leader)

    def keep_the_reply(call):
        reply = call.forward()
        return killed.wait() and None if call.method == "PUT" else reply

    with deployment.placement.answering(keep_the_reply):
        try:
            berth.put("/v1/policy", {"ratios": APPLY})
            wait_for_ratio(cloud, host, 2.0)
            leader.kill()
        finally:
            killed.set()
    wait_for_passes(other)

    cpu = shown(other, host)["cpu"]
    assert (cpu["original"], cpu["applied"], cpu["overwritten"]) == (1.0, 2.0, None)


@each_second
def test_a_ratio_that_nova_compute_overwrites_is_reported_and_left_alone(cloud, host, berth, lab, quiet):
    berth.put("/v1/policy", {"ratios": {**APPLY, "cpu": {"max": 2}}})
    wait_for_ratio(cloud, host, 2.0)

    lab.audit_with_cpu_ratio(host, 4.0)

    overwritten = wait_for("the report", lambda: shown(berth, host)["cpu"]["overwritten"])
    assert overwritten == {"written": 2.0, "found": 4.0, "remove_option": "cpu_allocation_ratio"}
    listed = berth.command("ratios", "list")
    assert f"{host.name}: overwritten; remove `cpu_allocation_ratio`" in listed.stderr
    wait_for_passes(berth)
    assert ratio(cloud, host) == 4.0

    assert berth.command("ratios", "resume", host.name).returncode == 0
    assert ratio(cloud, host) == 2.0


@each_second
def test_a_retreat_stops_at_what_is_allocated_so_that_servers_can_leave(cloud, host, berth, quiet):
    berth.put("/v1/policy", {"ratios": APPLY})
    wait_for_ratio(cloud, host, 2.0)
    server = quiet.project.boot(cloud.flavor(vcpus=2))
    berth.catch_up(cloud)

    berth.post("/v1/samples", {"samples": [{"host": host.uuid, "signals": {"cpu_wait": 0.5}}]})

    wait_for_ratio(cloud, host, 1.25)
    quiet.project.boot(expect="ERROR")
    other = cloud.use(2)[1]
    server.act("os-migrateLive", {"host": None, "block_migration": "auto"})
    wait_for("the move", lambda: server.refresh().host == other and server.is_at_rest())
    wait_for_ratio(cloud, host, 1.0)


@each_second
@pytest.mark.parametrize("shim", [{"mode": "off"}, {"on_outage": "pass"}], ids=["off", "pass"])
def test_level_pools_reach_past_the_original_ratio_only_while_the_shim_enforces(
    cloud, host, berth, lab, shim
):
    project, flavor = cloud.project("tenant"), cloud.flavor(vcpus=8, level=4)
    report(cloud, berth, host, [project.boot(flavor)], QUIET_DAYS)
    berth.put("/v1/policy", {"ratios": {**APPLY, "cpu_rise_per_hour": 8}})
    wait_for_ratio(cloud, host, 4.0)
    project.boot(flavor)

    lab.configure_shim(**shim)
    project.boot(flavor)

    wait_for_ratio(cloud, host, 3.0)
    assert not berth.get("/v1/ratios")["guarded"]


@each_second
def test_restore_lists_a_host_that_is_too_full_and_finishes_when_it_has_room(cloud, host, berth, quiet):
    found = cloud.inventories(host)
    berth.put("/v1/policy", {"ratios": {**APPLY, "hosts": {host.name: {"mode": "apply"}}}})
    wait_for_ratio(cloud, host, 2.0)
    server = quiet.project.boot(cloud.flavor(vcpus=2))
    berth.catch_up(cloud)

    restore = berth.command("ratios", "restore", "-f", "json")

    (left,) = json.loads(restore.stdout)["hosts"]
    assert (restore.returncode, left["name"], left["cpu"]["too_full"]) == (7, host.name, True)
    assert ratio(cloud, host) == 1.25

    server.delete()
    wait_for_ratio(cloud, host, 1.0)
    report(cloud, berth, host, [quiet], [0.1] * 12, ending_ago=0)
    assert shown(berth, host)["cpu"]["advised"] > 1.5
    assert cloud.inventories(host) == found
    assert berth.command("ratios", "restore").returncode == 0
