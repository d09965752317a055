"""Every way that a VM changes host, or seems to leave one, keeps the rules and leaves no hold behind."""

from types import SimpleNamespace

import pytest

from harness.berth import enemies
from harness.deployment import EVERYTHING
from harness.waiting import wait_for

LIVE = ("os-migrateLive", {"host": None, "block_migration": "auto"})


@pytest.fixture
def scene(cloud, berth):
    """`server` is on `source`. Its enemy is on `hostile`, where packing would send it. `free` is empty."""
    source, hostile, free = cloud.use(3)
    owner, rival = cloud.projects("owner", "rival")
    berth.set_rules(owner, enemies(rival))
    server, _ = cloud.wait(owner.start_boot(on=source) + rival.start_boot(on=hostile))

    def rests_on(*hosts):
        """Check that Berth comes to hold nothing, and to count the server on just these hosts."""
        berth.wait_for_no_holds()

        def counted():
            assert berth.hosts_of(server, cloud.hosts) == set(hosts)
            return True

        wait_for("Berth to follow the move", counted)
        assert not berth.violations()

    rests_on(source)
    return SimpleNamespace(**locals())


@pytest.mark.parametrize("move", ["resize", "cold migration", "live migration", "evacuation", "unshelve"])
def test_a_move_takes_a_lawful_host_or_none(cloud, berth, scene, move):
    server = scene.server
    action, refused, moved = {
        "resize": (("resize", {"flavorRef": cloud.flavor(vcpus=2)}), "ACTIVE", "VERIFY_RESIZE"),
        "cold migration": (("migrate",), "ACTIVE", "VERIFY_RESIZE"),
        "live migration": (LIVE, "ACTIVE", "ACTIVE"),
        "evacuation": (("evacuate", {}), "ERROR", "ACTIVE"),
        "unshelve": (("unshelve",), "SHELVED_OFFLOADED", "ACTIVE"),
    }[move]
    cloud.use([scene.hostile])
    if move == "evacuation":
        cloud.force_down(scene.source)
    if move == "unshelve":
        server.act("shelve").reach("SHELVED_OFFLOADED")
        scene.rests_on()

    server.act(*action).wait(refused)
    assert server.host != scene.hostile
    assert [why["hosts"] for why in berth.why_refused(server)] == [[scene.hostile.uuid]]

    cloud.use([scene.hostile, scene.free])
    assert server.act(*action).wait(moved).host == scene.free
    if moved == "VERIFY_RESIZE":
        server.act("confirmResize").reach("ACTIVE")
    scene.rests_on(scene.free)


def test_the_source_stays_guarded_until_a_migration_can_no_longer_be_reverted(cloud, berth, scene):
    scene.server.act("migrate").wait("VERIFY_RESIZE")
    scene.rests_on(scene.source, scene.free)

    scene.rival.boot(on=scene.source, expect="ERROR")

    assert scene.server.act("revertResize").reach("ACTIVE").host == scene.source
    scene.rests_on(scene.source)


def test_a_new_berth_finds_the_hosts_that_vms_can_still_return_to(cloud, berth, deployment, scene):
    """Nova's list of servers shows neither the source of a resize nor a soft-deleted server."""
    (fourth,) = cloud.use(4)[3:]
    deleted = scene.owner.boot(on=fourth)
    cloud.admin.nova.delete(f"/servers/{deleted.id}")
    deleted.reach("SOFT_DELETED")
    scene.server.act("migrate", {"host": scene.free.name}).wait("VERIFY_RESIZE")

    berth = deployment.start()

    assert berth.hosts_of(scene.server, cloud.hosts) == {scene.source, scene.free}
    assert berth.hosts_of(deleted, cloud.hosts) == {fourth}


def test_a_resize_in_place_and_a_rebuild_keep_their_host(cloud, berth, scene):
    server = scene.server
    cloud.use([scene.source, scene.hostile])

    server.act("resize", {"flavorRef": cloud.flavor(vcpus=2)}).wait(None)
    if server.status == "VERIFY_RESIZE":
        server.act("confirmResize").reach("ACTIVE")
    decisions = len(berth.decisions(server))
    server.act("rebuild", {"imageRef": cloud.image("other")}).wait()

    assert len(berth.decisions(server)) == decisions
    scene.rests_on(scene.source)
    vcpus = server.body["flavor"]["vcpus"]
    path = f"/v1/hosts/{scene.source.uuid}"
    wait_for("Berth to count the new size alone", lambda: berth.get(path)["used"]["vcpus"] == vcpus)


@pytest.mark.berth_config(cloud={"full_sync_interval_s": 1})
def test_a_soft_deleted_server_keeps_its_host_for_a_restore(cloud, berth, deployment, scene):
    cloud.admin.nova.delete(f"/servers/{scene.server.id}")
    scene.server.reach("SOFT_DELETED")
    deployment.wait_for_reads(EVERYTHING)

    scene.rival.boot(on=scene.source, expect="ERROR")

    assert scene.server.act("restore").reach("ACTIVE").host == scene.source
    scene.rests_on(scene.source)


def test_a_live_migration_stays_held_when_its_state_is_reset(cloud, berth, lab, deployment, scene):
    """The server then looks settled on its source, and moves all the same."""
    server = scene.server
    lab.set_fault(scene.source, "copy_memory", "stall")
    server.act(*LIVE)
    lab.wait_for_stall(scene.source, "copy_memory")

    server.act("os-resetState", {"state": "active"}).wait()
    deployment.wait_for_reads(server.id)

    assert berth.ask(scene.rival, [scene.source, scene.free])["hosts"] == []
    lab.clear_faults()
    wait_for("the move to finish", lambda: server.refresh().host == scene.free)
    scene.rests_on(scene.free)


def test_a_live_migration_that_fails_its_precheck_is_scheduled_again(cloud, berth, lab, scene):
    (fourth,) = cloud.use(4)[3:]
    scene.owner.boot(on=scene.free)
    lab.set_fault(scene.free, "precheck", "fail")

    assert scene.server.act(*LIVE).wait().host == fourth

    calls = berth.get("/v1/decisions", request=scene.server.request)["decisions"]
    assert [[host["uuid"] for host in call["hosts"]] for call in calls] == [[fourth.uuid], [scene.free.uuid]]
    scene.rests_on(fourth)


def test_moves_that_fail_half_way_free_their_destination(cloud, berth, lab, scene):
    for step, action in (("copy_memory", LIVE), ("copy_disk", ("migrate",))):
        lab.set_fault(scene.source, step, "fail")

        assert scene.server.act(*action).wait().host == scene.source

        assert berth.decisions(scene.server)[0]["hosts"][0]["uuid"] == scene.free.uuid
        scene.rests_on(scene.source)


def test_a_migration_that_fails_on_arrival_counts_where_nova_left_it(lab, scene):
    lab.set_fault(scene.free, "spawn", "fail")

    assert scene.server.act("migrate").wait("ERROR").host == scene.free

    scene.rests_on(scene.free)
