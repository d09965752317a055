"""The shim's modes, which change on SIGHUP whether Berth is alive or not."""

import pytest

from harness.berth import alone
from harness.waiting import wait_for


def test_off_is_stock_nova_which_spreads(cloud, lab, deployment):
    hosts = cloud.use(3)
    project = cloud.project("tenant")

    lab.configure_shim(mode="off")

    assert sorted(project.boot(cloud.flavor(vcpus=2, ram_gib=2)).host for _ in hosts) == hosts


def test_shadow_records_what_berth_would_do_and_changes_nothing(cloud, berth, lab):
    (host,) = cloud.use(1)
    owner, other = cloud.projects("owner", "other")
    berth.set_rules(owner, alone())
    lab.configure_shim(mode="shadow")

    assert berth.decisions(owner.boot())[0]["hold"]["state"] == "none"
    berth.catch_up(cloud)

    server = other.boot()
    assert server.host == host
    assert [why["reason"] for why in berth.why_refused(server)] == ["isolation"]


def test_a_roll_out_enforces_the_listed_projects_and_reports_on_the_others(cloud, berth, lab):
    cloud.use(3)
    pilot, other = cloud.projects("pilot", "other")
    lab.configure_shim(mode="shadow", enforce_projects=pilot.id.upper())
    flavor = cloud.flavor(vcpus=2, ram_gib=2)

    (packed,) = {pilot.boot(flavor).host for _ in range(2)}
    berth.catch_up(cloud)
    spread = other.boot(flavor)

    assert spread.host != packed
    wait_for("the landing", lambda: berth.decisions(spread)[0]["landed_on"] == spread.host.uuid)
    (disagreement,) = berth.get("/v1/shadow")["disagreements"]
    assert (disagreement["nova"], disagreement["berth"]) == (spread.host.uuid, packed.uuid)
    assert berth.get("/v1/status")["enforcement"] == "partial"
    assert berth.set_rules(pilot, alone())["not_enforced"]


def test_a_cloud_with_no_isolation_needs_can_boot_through_an_outage(cloud, lab, deployment):
    cloud.use(2)

    lab.configure_shim(on_outage="pass")

    cloud.wait(cloud.project("tenant").start_boot(count=2))


@pytest.mark.slow
def test_a_scheduler_on_eventlet_enforces_and_reloads(cloud, berth, lab, deployment):
    hosts = cloud.use(4)
    projects = cloud.projects(*"abcd")
    for project in projects:
        berth.set_rules(project, alone())
    with lab.scheduler_on_eventlet():
        assert sorted(server.host for server in cloud.wait(cloud.start_together(projects))) == hosts
        deployment.stop()
        lab.configure_shim(mode="off")
        projects[0].boot()
