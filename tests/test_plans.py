"""Plans run through the real Nova, and a reserve takes the VMs of a dead rack."""

import collections
import functools
import json

import pytest

from harness.berth import alone
from harness.checker import broken_rules, over_capacity
from harness.cloud import together
from harness.proxy import Reply
from harness.waiting import wait_for


def drain(cloud, berth, *hosts, **approval):
    plan = berth.post("/v1/plans", {"drain": [host.uuid for host in hosts]})
    apply(cloud, berth, plan, **approval)
    return plan


def apply(cloud, berth, plan, **approval):
    cloud.note_disabled([host for host in cloud.hosts if host.uuid in plan["drain"]])
    berth.post(f"/v1/plans/{plan['id']}/apply", approval)


def ended(berth, plan, state="done"):
    def stopped():
        shown = berth.get(f"/v1/plans/{plan['id']}")
        assert "running" not in (shown["state"], *states(shown)), shown
        return shown

    shown = wait_for("the plan to end", stopped, limit_s=600)
    assert shown["state"] == state, shown
    return shown


def states(plan):
    return [move["state"] for move in plan["moves"]]


def service(cloud, host):
    return cloud.admin.nova.get("/os-services", host=host.name)["services"][0]


def test_a_drain_waits_for_approval_and_keeps_rules_groups_and_stopped_vms(cloud, berth):
    source, grouped, bank_host, free = cloud.use(4)
    shop, bank = cloud.projects("shop", "bank")
    berth.set_rules(bank, alone())
    apart = {"group": shop.server_group("anti-affinity")}
    member, _, stopped, _ = cloud.wait(
        shop.start_boot(on=source, hints=apart)
        + shop.start_boot(on=grouped, hints=apart)
        + shop.start_boot(on=source)
        + bank.start_boot(on=bank_host)
    )
    stopped.act("os-stop").reach("SHUTOFF")
    berth.catch_up(cloud)

    plan = berth.post("/v1/plans", {"drain": [source.uuid]})

    assert [(move["instance"], move["to"]) for move in plan["moves"]] == [(member.id, free.uuid)]
    assert [(vm["instance"], vm["reason"]) for vm in plan["blocked"]] == [(stopped.id, "status")]
    assert not member.migrations()
    assert service(cloud, source)["status"] == "enabled"

    apply(cloud, berth, plan)

    ended(berth, plan)
    assert (member.refresh().host, stopped.refresh().host) == (free, source)
    assert berth.decisions(member)[0]["operation"] == "move", "it went through the scheduler"
    assert plan["id"] in service(cloud, source)["disabled_reason"]


def test_a_plan_stops_at_a_failure_and_resumes_after_a_restart(cloud, berth, lab, deployment):
    source, target = cloud.use(2)
    shop = cloud.project("shop")
    servers = cloud.wait(shop.start_boot(on=source, count=2))
    berth.catch_up(cloud)
    lab.set_fault(target, "precheck", "fail")

    plan = drain(cloud, berth, source, at_once=1)

    assert states(ended(berth, plan, "failed")) == ["failed", "pending"]
    assert berth.metric("berth_plans_failed") == 1
    assert not berth.post("/v1/plans", {"drain": [source.uuid]})["moves"], "it avoids what has just failed"

    lab.clear_faults()
    lab.set_fault(source, "copy_memory", "stall")
    apply(cloud, berth, plan)
    lab.wait_for_stall(source, "copy_memory")
    assert states(berth.get(f"/v1/plans/{plan['id']}")) == ["running", "pending"]
    deployment.stop()
    lab.clear_faults()
    deployment.replicas[0].start()

    ended(berth, plan)
    assert [server.refresh().host for server in servers] == [target, target]
    made = [migration["status"] for server in servers for migration in server.migrations()]
    assert sorted(made) == ["completed", "completed", "error"]
    assert berth.metric("berth_plans_failed") == 0


def test_a_rebalance_repairs_a_rule_and_rechecks_each_step(cloud, berth):
    first, second, third = cloud.use(3)
    shop, bank = cloud.projects("shop", "bank")
    servers = cloud.wait(shop.start_boot(on=first) + bank.start_boot(on=first) + shop.start_boot(on=second))
    berth.set_rules(bank, alone())
    berth.catch_up(cloud)
    plan = berth.post("/v1/plans", {"rebalance": {}})
    assert [(each["violations"], len(plan["moves"])) for each in plan["gain"].values()] == [(1, 1), (0, 1)]

    cloud.use([first])
    berth.wait_for_hosts_in_service(1)
    apply(cloud, berth, plan)

    assert "can no longer be made" in ended(berth, plan, "failed")["error"]
    assert not any(server.migrations() for server in servers)

    cloud.use([first, second, third])
    done = berth.command("plans", "apply", plan["id"], "--wait", "-f", "json")
    assert (done.returncode, json.loads(done.stdout)["state"]) == (0, "done"), done.stderr
    assert not broken_rules(cloud, {bank: [alone()]})


@pytest.mark.slow
def test_a_request_that_nova_never_got_is_made_again_and_one_that_it_got_is_not(cloud, berth, deployment):
    source, target = cloud.use(2)
    servers = cloud.wait(cloud.project("shop").start_boot(on=source, count=2))
    berth.catch_up(cloud)
    faults = ["lose the request", "lose the answer"]

    def answer(call):
        if not call.path.endswith("/action") or not faults:
            return call.forward()
        if faults.pop() == "lose the answer":
            call.forward()
        return Reply(503)

    with deployment.nova.answering(answer):
        plan = ended(berth, drain(cloud, berth, source))

    assert [move["attempts"] for move in plan["moves"]] == [1, 2]
    assert [(server.refresh().host, len(server.migrations())) for server in servers] == [(target, 1)] * 2


@pytest.mark.slow
def test_a_drain_stays_in_its_cell_and_leaves_hard_affinity_and_locked_vms(cloud, berth, lab):
    source, same_cell, other_cell = cloud.use([cloud.hosts[0], cloud.hosts[1], cloud.hosts[8]])
    shop = cloud.project("shop")
    free = shop.boot(on=source)
    tied = shop.boot(on=source, hints={"group": shop.server_group("affinity")})
    locked = shop.boot(on=source).act("lock")
    shop.boot(on=other_cell)
    berth.catch_up(cloud)

    plan = ended(berth, drain(cloud, berth, source))

    assert {vm["instance"]: vm["reason"] for vm in plan["blocked"]} == {
        tied.id: "affinity",
        locked.id: "locked",
    }
    assert free.refresh().host == same_cell
    tied.act("os-migrateLive", {"host": None, "block_migration": "auto"}).wait()
    assert (tied.host, tied.migrations()[0]["status"]) == (source, "error"), "Nova cannot move it either"


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["another cell", "a broken host"])
def test_the_plan_after_a_failed_move_from_an_unknown_cell_keeps_to_that_cell(cloud, berth, lab, cause):
    source, *near = cloud.hosts[:3]
    far = cloud.hosts[8:]
    tried, other = (far, near[0]) if cause == "another cell" else (near, far[0])
    cloud.use([source, *tried, other])
    shop = cloud.project("shop")
    # Berth learns cells from scheduling rounds, and a forced boot has none.
    shop.boot(forced_onto=source)
    *_, gone = cloud.wait([server for host in (*tried, other) for server in shop.start_boot(on=host)])
    # A plan takes an empty host last.
    gone.delete()
    berth.catch_up(cloud)
    if cause == "a broken host":
        for host in tried:
            lab.set_fault(host, "precheck", "fail")

    (failed,) = ended(berth, drain(cloud, berth, source), "failed")["moves"]

    assert failed["to"] in {host.uuid for host in tried}
    plan = berth.post("/v1/plans", {"drain": [source.uuid]})
    usable = {other.uuid} if cause == "another cell" else {host.uuid for host in tried} - {failed["to"]}
    assert {move["to"] for move in plan["moves"]} == usable, failed


@pytest.fixture
def with_reserve(berth):
    yield lambda **reserve: berth.patch("/v1/policy", {"reserves": [reserve]})
    berth.patch("/v1/policy", {"reserves": None})


def test_a_reserve_refuses_a_boot_and_takes_a_fenced_hosts_vm(cloud, berth, with_reserve):
    hosts = cloud.use(2)
    bank, shop = cloud.projects("bank", "shop")
    berth.set_rules(bank, alone())
    with_reserve(hosts=1)
    berth.wait_for_hosts_in_service(2)
    server = bank.boot()
    (standby,) = set(hosts) - {server.host}

    refused = shop.boot(expect="ERROR")

    assert {why["reason"] for why in berth.why_refused(refused)} == {"isolation", "reserve"}
    berth.catch_up(cloud)
    assert berth.post("/v1/reserve/what-if", {"lose": [server.host.uuid]})["survives"]

    cloud.force_down(server.host)
    plan = ended(berth, drain(cloud, berth, server.host))

    assert ([move["purpose"] for move in plan["moves"]], server.wait().host) == (["evacuate"], standby)
    assert berth.metric("berth_reserves_lost") == 1


@pytest.mark.slow
def test_every_vm_of_a_dead_rack_is_evacuated_and_arrivals_spread(cloud, berth, lab, with_reserve):
    hosts = cloud.use(8)
    dead, alive = hosts[:4], hosts[4:]
    cloud.label("rack", r1=dead, r2=alive)
    shop, bank = cloud.projects("shop", "bank")
    berth.set_rules(bank, alone())
    berth.catch_up(cloud)
    with_reserve(one="rack")
    apart = {"group": shop.server_group("anti-affinity")}
    small = cloud.flavor(ram_gib=2)
    servers = cloud.wait(bank.start_boot(small, on=dead[0], count=3))
    for host in dead[1:]:
        servers += cloud.wait(
            shop.start_boot(small, on=host, count=10) + shop.start_boot(on=host, hints=apart)
        )
    berth.catch_up(cloud)
    assert berth.get("/v1/reserve")["reserves"][0]["standby"] == [host.uuid for host in alive]

    for host in dead:
        cloud.force_down(host)
    wait_for("Berth to see the loss", lambda: berth.metric("berth_instances_stranded") == 36)
    for host in alive:
        lab.set_fault(host, "spawn", "stall")
    # The project that needs an empty host comes last.
    first, rest = servers[-12:], servers[:-12][::-1]
    together([functools.partial(server.act, "evacuate", {}) for server in first], threads=4)
    wait_for("a hold on each", lambda: len(berth.holds()) == len(first))
    queues = collections.Counter(host for hold in berth.holds() for host in hold["hosts"])
    lab.clear_faults()
    together([functools.partial(server.act, "evacuate", {}) for server in rest], threads=4)

    # Nova shows an evacuated server as active just before it shows the new host.
    wait_for("all to arrive", lambda: {server.host for server in cloud.wait(servers)} == set(alive))
    assert len(queues) == 3, queues
    assert max(queues.values()) <= 7, queues
    assert not broken_rules(cloud, {bank: [alone()]})
    assert not over_capacity(cloud, alive)
    # Each still has an allocation on its dead host, over which concurrent deletions conflict.
    for server in servers:
        server.delete()
