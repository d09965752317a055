"""Nova and Placement fail, stall and leave things out. A bad read must never look like a deletion."""

import re
import threading

import pytest

from harness.api import ApiError
from harness.berth import alone
from harness.deployment import CHANGES, EVERYTHING
from harness.proxy import Reply
from harness.waiting import wait_for

ALWAYS_FULL = {"full_sync_interval_s": 1}


def fail_later_pages(call):
    """Of the list of every server."""
    is_later_page = "/servers/detail" in call.path and "marker=" in call.path
    return Reply(500) if is_later_page and "changes-since=" not in call.path else call.forward()


def test_paging_and_failing_between_two_pages(cloud, deployment):
    hosts = cloud.use([cloud.hosts[0], cloud.hosts[8]])
    project = cloud.project("tenant")
    servers = cloud.wait([server for host in hosts * 2 for server in project.start_boot(forced_onto=host)])

    def known():
        return set().union(*map(berth.residents, hosts))

    with deployment.nova.answering(fail_later_pages):
        berth = deployment.start(cloud={"page_size": 3, **ALWAYS_FULL}, ready=False)
        deployment.wait_for_reads(EVERYTHING)
        assert deployment.leader().api.readiness()["cloud_error"]
        assert not any(replica.api.readiness()["ready"] for replica in deployment.replicas)
        with pytest.raises(ApiError) as refusal:
            berth.ask(project, hosts)
        assert refusal.value.status == 503

    deployment.wait_ready()
    assert known() == {server.id for server in servers}

    with deployment.nova.answering(fail_later_pages):
        deployment.wait_for_reads(EVERYTHING)
        assert known() == {server.id for server in servers}


@pytest.mark.berth_config(cloud={"timeout_s": 3, **ALWAYS_FULL})
@pytest.mark.parametrize(
    ("service", "fault"),
    [
        ("nova", "down"),
        ("nova", "hanging"),
        ("placement", "down"),
        pytest.param("placement", "hanging", marks=pytest.mark.slow),
    ],
)
def test_berth_decides_from_memory_while_a_service_is_out(cloud, berth, deployment, service, fault):
    taken, free = cloud.use(2)
    owner, other = cloud.projects("owner", "other")
    berth.set_rules(owner, alone())
    resident = owner.boot(on=taken)
    berth.catch_up(cloud)
    leader = deployment.leader().api

    with getattr(getattr(deployment, service), fault)():
        wait_for("the error", lambda: leader.readiness()["cloud_error"])
        assert other.boot().host == free
        assert berth.residents(taken) == {resident.id}
        assert len(berth.get("/v1/hosts")["hosts"]) == len(cloud.hosts)
        assert berth.holds() or service == "placement"

    berth.catch_up(cloud)
    wait_for("the error to clear", lambda: not leader.readiness()["cloud_error"])


def test_a_404_that_is_not_novas_own_deletes_nothing(cloud, berth, lab, deployment):
    """A load balancer with no route to Nova answers 404 to everything."""
    (host,) = cloud.use(1)
    project = cloud.project("tenant")
    resident = project.boot()
    berth.catch_up(cloud)
    lab.set_fault(host, "spawn", "stall")
    (building,) = project.start_boot()
    lab.wait_for_stall(host, "spawn")

    with deployment.nova.answering(lambda call: Reply(404, b"<h1>Not Found</h1>")):
        # Longer than Berth doubts a real 404 for.
        deployment.wait_for_reads(building.id, times=10)
        assert berth.holds()
        assert resident.id in berth.residents(host)


def test_a_revoked_token_is_replaced(cloud, berth, deployment):
    cloud.use(1)
    deployment.wait_for_reads(CHANGES, times=1)
    revoked = deployment.nova.calls[-1].headers["x-auth-token"]

    cloud.admin.keystone.request("DELETE", "/auth/tokens", headers={"X-Subject-Token": revoked})

    wait_for("Nova to refuse the token", lambda: any(call.status == 401 for call in deployment.nova.calls))
    project = cloud.project("tenant")
    deployment.leader().api.set_rules(project, alone())
    project.boot()
    berth.catch_up(cloud)


@pytest.mark.berth_config(cloud=ALWAYS_FULL)
def test_a_cell_that_is_down_keeps_its_residents_and_its_holds(cloud, berth, lab, deployment):
    near, far = cloud.use([cloud.hosts[0], cloud.hosts[8]])
    project = cloud.project("tenant")
    resident = project.boot(on=far)
    berth.catch_up(cloud)
    lab.set_fault(far, "spawn", "stall")
    (building,) = project.start_boot(on=far)
    lab.wait_for_stall(far, "spawn")

    with lab.cell_down("cell2"):
        assert resident.refresh().status == "UNKNOWN"
        server = project.boot()
        deployment.wait_for_reads(CHANGES)
        deployment.wait_for_reads(building.id)

        wait_for("the live cell's hold to end", lambda: len(berth.holds()) == 1)
        assert berth.holds()[0]["instances"] == [building.id]
        assert resident.id in berth.residents(far)
        assert berth.residents(near) == {server.id}

    lab.clear_faults()
    cloud.wait([resident, building])
    berth.catch_up(cloud)


def test_a_berth_that_starts_with_a_cell_down_never_takes_its_hosts_for_empty(cloud, lab, deployment):
    (far,) = cloud.use([cloud.hosts[8]])
    resident, newcomer = cloud.projects("resident", "newcomer")
    server = resident.boot(forced_onto=far)

    def is_offered():
        try:
            berth.set_rules(newcomer, alone())
            return bool(berth.ask(newcomer, [far])["hosts"])
        except ApiError as error:
            if error.status != 503:
                raise
            return False

    with lab.cell_down("cell2"):
        berth = deployment.start(ready=False)
        wait_for("the error", lambda: deployment.leader().api.readiness()["cloud_error"])
        assert not is_offered()

    def knows_the_resident():
        if is_offered():
            pytest.fail("the host was offered before its resident was known")
        hosts = berth.get("/v1/hosts")["hosts"] if berth.readiness()["ready"] else []
        return any(host["uuid"] == far.uuid and host["instances"] for host in hosts)

    wait_for("the cell to be read", knows_the_resident, every_s=0.02)
    assert berth.residents(far) == {server.id}


@pytest.mark.berth_config(cloud={"timeout_s": 300, **ALWAYS_FULL})
@pytest.mark.parametrize(
    "late",
    [pytest.param(EVERYTHING, id="everything"), pytest.param(CHANGES, id="changes", marks=pytest.mark.slow)],
)
def test_a_slow_list_does_not_undo_a_newer_read(cloud, berth, deployment, late):
    source, destination = cloud.use(2)
    project = cloud.project("tenant")
    mover = project.boot(on=source)
    berth.catch_up(cloud)
    read, deliver = threading.Event(), threading.Event()

    def one_late_list_and_no_other(call):
        if "/servers/detail" not in call.path or "deleted=" in call.path:
            return call.forward()
        if read.is_set() or not re.search(late, call.path):
            return Reply(503)
        reply = call.forward()
        read.set()
        deliver.wait(300)
        return reply

    with deployment.nova.answering(one_late_list_and_no_other):
        try:
            assert read.wait(120)
            mover.act("os-migrateLive", {"host": None, "block_migration": "auto"}).wait()
            newcomer = project.boot(on=source)
            berth.wait_for_no_holds()
        finally:
            deliver.set()
        deployment.wait_for_reads(late)

        assert berth.residents(destination) == {mover.id}
        assert berth.residents(source) == {newcomer.id}
