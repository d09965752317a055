"""Builds that fail, stall or vanish. A retry runs no filter, so the hold must outlast it."""

import pytest

from harness.berth import alone, enemies
from harness.waiting import wait_for


def test_a_failed_build_is_retried_and_the_broken_host_stops_attracting_boots(cloud, berth, lab):
    broken, *_ = cloud.use(3)
    project = cloud.project("tenant")
    project.boot(cloud.flavor(vcpus=4, ram_gib=16), on=broken)
    lab.set_fault(broken, "spawn", "fail")
    berth.wait_for_no_holds()

    retried = project.boot()

    assert berth.decisions(retried)[0]["hosts"][0]["uuid"] == broken.uuid
    assert retried.host != broken
    berth.catch_up(cloud)
    assert berth.decisions(retried)[0]["landed_on"] == retried.host.uuid
    assert berth.hosts_of(retried, cloud.hosts) == {retried.host}

    lab.audit(broken)
    later = project.boot()
    assert berth.decisions(later)[0]["hosts"][0]["uuid"] == later.host.uuid != broken.uuid


@pytest.mark.berth_config(decisions={"hold_wait_s": 1})
def test_an_enemy_cannot_take_the_host_that_a_build_may_be_retried_on(cloud, berth, lab, deployment):
    hosts = cloud.use(2)
    owner, rival = cloud.projects("owner", "rival")
    berth.set_rules(owner, enemies(rival))
    for host in hosts:
        lab.set_fault(host, "spawn", "stall")
    (server,) = owner.start_boot()
    first = wait_for("a first host", lambda: server.refresh().host)
    (spare,) = set(hosts) - {first}

    # Nova now shows the server on its first host, which is no reason to let go of the spare.
    deployment.wait_for_reads(server.id)
    (why,) = berth.why_refused(rival.boot(on=spare, expect="ERROR"))
    assert why["reason"] == "held"

    lab.set_fault(first, "spawn", "fail")
    lab.wait_for_stall(spare, "spawn")
    deployment.wait_for_reads(server.id)
    assert [hold["instances"] for hold in berth.holds()] == [[server.id]]

    lab.clear_faults()
    assert server.wait().host == spare
    berth.catch_up(cloud)
    assert rival.boot().host == first


def test_a_build_is_not_retried_on_a_host_that_an_enemy_took_meanwhile(cloud, berth, lab):
    first, free = cloud.use(2)
    owner, rival = cloud.projects("owner", "rival")
    berth.set_rules(owner, enemies(rival))
    cloud.use([first])
    lab.set_fault(first, "spawn", "stall")
    (server,) = owner.start_boot()
    lab.wait_for_stall(first, "spawn")
    cloud.use([first, free])

    assert rival.boot().host == free
    lab.set_fault(first, "spawn", "fail")

    assert server.wait("ERROR").host is None
    berth.catch_up(cloud)
    assert not berth.residents(first)


def test_a_multi_creates_hold_waits_for_its_last_instance(cloud, berth, lab, deployment):
    hosts = cloud.use(2)
    project = cloud.project("tenant")
    for host in hosts:
        lab.set_fault(host, "spawn", "stall")
    servers = project.start_boot(count=2, hints={"group": project.server_group("anti-affinity")})
    for host in hosts:
        lab.wait_for_stall(host, "spawn")
    first, last = sorted(servers, key=lambda server: server.refresh().body["OS-EXT-SRV-ATTR:launch_index"])

    lab.set_fault(first.host, "spawn", None)
    first.wait()
    deployment.wait_for_reads(last.id)

    (hold,) = berth.holds()
    assert set(hold["instances"]) == {first.id, last.id}
    lab.clear_faults()
    last.wait()
    berth.catch_up(cloud)


def test_a_server_deleted_during_its_build_leaves_nothing_behind(cloud, berth, lab):
    (host,) = cloud.use(1)
    owner, other = cloud.projects("owner", "other")
    berth.set_rules(owner, alone())
    lab.set_fault(host, "spawn", "stall")
    (server,) = owner.start_boot()
    lab.wait_for_stall(host, "spawn")

    server.act("forceDelete")
    lab.clear_faults()
    server.delete()

    berth.catch_up(cloud)
    assert other.boot().host == host


def test_a_server_deleted_while_scheduling_leaves_no_trace_but_its_hold_ends(cloud, berth):
    hosts = cloud.use(1)

    decision = berth.ask(cloud.project("tenant"), hosts)

    assert decision["hosts"]
    berth.wait_for_no_holds()
    assert berth.get(f"/v1/decisions/{decision['id']}")["hold"]["state"] == "ended"


@pytest.mark.berth_config(decisions={"hold_alert_s": 1})
def test_a_hold_that_nova_abandons_is_listed_alerts_and_can_be_released(cloud, berth, lab, deployment):
    (host,) = cloud.use(1)
    lab.set_fault(host, "spawn", "stall")
    (server,) = cloud.project("tenant").start_boot()

    (hold,) = wait_for("an overdue hold", lambda: [hold for hold in berth.holds() if hold["overdue"]])

    assert (hold["request"], hold["instances"], hold["hosts"]) == (server.request, [server.id], [host.uuid])
    wait_for("the alert's metric", lambda: berth.metric("berth_holds_overdue") == 1)
    berth.delete(f"/v1/decisions/{hold['decision']}/hold")
    assert not berth.holds()
    assert berth.decisions(server)[0]["hold"]["state"] == "released"
    for replica in deployment.replicas:
        replica.api.wait_for_no_holds()
