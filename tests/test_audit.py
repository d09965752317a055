"""What Nova does without asking, the audit finds; and every decision can be explained."""

import pytest

from harness.berth import alone
from harness.checker import broken_rules
from harness.deployment import CHANGES
from harness.waiting import wait_for


def test_a_boot_forced_past_the_scheduler_shows_within_one_sync(cloud, berth, deployment):
    (host,) = cloud.use(1)
    owner, intruder = cloud.projects("owner", "intruder")
    berth.set_rules(owner, alone())
    owner.boot()
    assert not berth.violations()
    leader = deployment.leader().api

    forced = intruder.boot(forced_onto=host)
    deployment.wait_for_reads(CHANGES)

    assert broken_rules(cloud, {owner: [alone()]})
    assert not berth.decisions(forced)
    (violation,) = leader.violations()
    assert (violation["project"], violation["others"]) == (owner.id, [intruder.id])
    assert (violation["kind"], violation["level"]) == ("alone", "host")
    assert forced.id in violation["instances"]
    assert leader.metric("berth_violations") == 1

    forced.delete()
    wait_for(
        "the violation to clear", lambda: not berth.violations() and not berth.metric("berth_violations")
    )


def test_a_live_migration_forced_past_the_scheduler_shows(cloud, berth):
    guarded, source = cloud.use(2)
    owner, intruder = cloud.projects("owner", "intruder")
    berth.set_rules(owner, alone())
    _, server = cloud.wait(owner.start_boot(on=guarded) + intruder.start_boot(on=source))
    berth.catch_up(cloud)

    action = {"os-migrateLive": {"host": guarded.name, "block_migration": "auto", "force": True}}
    # The last microversion that can force a move.
    headers = {"OpenStack-API-Version": "compute 2.67"}
    cloud.admin.nova.request("POST", f"/servers/{server.id}/action", action, headers=headers)

    assert server.wait().host == guarded
    (violation,) = wait_for("a violation", berth.violations)
    assert server.id in violation["instances"]


def test_a_new_rule_that_running_vms_break_lists_them(cloud, berth):
    cloud.use(1)
    owner, neighbour = cloud.projects("owner", "neighbour")
    _, server = cloud.wait(owner.start_boot() + neighbour.start_boot())
    berth.catch_up(cloud)

    (violation,) = berth.set_rules(owner, alone())["violations"]

    assert server.id in violation["instances"]
    assert berth.violations() == [violation]
    wait_for("the metric", lambda: berth.metric("berth_violations") == 1)


def test_a_decision_is_explained_by_instance_or_by_request(cloud, berth):
    guarded, *_ = cloud.use(3)
    owner, tenant = cloud.projects("owner", "tenant")
    berth.set_rules(owner, alone())
    before = berth.decisions(owner.boot(on=guarded))[0]["policy_version"]
    berth.put("/v1/policy", {"weights": {"best_fit": 2.5}})
    berth.catch_up(cloud)

    server = tenant.boot()
    berth.catch_up(cloud)
    # An explanation comes from what was stored, whatever has changed since.
    berth.put("/v1/policy", {})
    berth.set_rules(owner)

    (decision,) = berth.decisions(server)
    assert berth.get("/v1/decisions", request=server.request)["decisions"] == [decision]
    assert (decision["project"], decision["landed_on"]) == (tenant.id, server.host.uuid)
    assert decision["hold"]["state"] == "ended"
    assert decision["policy_version"] > before
    assert decision["hosts"][0]["uuid"] == server.host.uuid
    for host in decision["hosts"]:
        assert host["terms"]["best_fit"]["weight"] == 2.5
        assert host["score"] == pytest.approx(sum(t["value"] * t["weight"] for t in host["terms"].values()))
    verdict = str(berth.get(f"/v1/decisions/{decision['id']}", host=guarded.uuid)["host"])
    assert [word for word in ("alone", "host", owner.id) if word not in verdict] == []
