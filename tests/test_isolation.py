"""Each kind of rule at each level, from both sides, and what a refusal tells whom."""

import json

import pytest

from harness.berth import alone, enemies, friends
from harness.checker import broken_rules


@pytest.mark.parametrize("level", ["host", "rack"])
@pytest.mark.parametrize("kind", ["alone", "friends", "enemies"])
def test_a_rule_holds_in_both_directions(cloud, berth, kind, level):
    first, second, far = cloud.use(3)
    cloud.label("rack", near=[first, second], far=[far])
    owner, welcome, unwelcome = cloud.projects("owner", "welcome", "unwelcome")
    rule = {
        "alone": alone(level),
        "friends": friends(welcome, level=level),
        "enemies": enemies(unwelcome, level=level),
    }[kind]
    berth.set_rules(owner, rule)
    berth.catch_up(cloud)
    covered = [first] if level == "host" else [first, second]

    owner.boot(on=first)
    # Packing would put it beside the owner.
    outsider = unwelcome.boot()
    assert outsider.host not in covered
    berth.catch_up(cloud)

    for project, host in ((unwelcome, covered[-1]), (owner, outsider.host)):
        (why,) = berth.why_refused(project.boot(on=host, expect="ERROR"))
        assert (why["reason"], why["kind"], why["level"]) == ("isolation", kind, level)
        assert why["hosts"] == [host.uuid]
        assert owner.id in json.dumps(why["owner"])
    (owner if kind == "alone" else welcome).boot(on=covered[-1])
    assert not broken_rules(cloud, {owner: [rule]})
    # The checker does see a neighbour at this level, when there is one.
    assert bool(broken_rules(cloud, {owner: [alone(level)]})) == (kind != "alone")


def test_with_no_lawful_host_the_operator_learns_why_and_the_tenant_does_not(cloud, berth):
    (host,) = cloud.use(1)
    owner, tenant = cloud.projects("owner", "tenant")
    berth.set_rules(owner, alone())
    owner.boot()
    berth.catch_up(cloud)

    refused = tenant.boot(expect="ERROR")

    assert berth.decisions(refused)[0]["rejected"] == {"isolation": 1}
    assert not berth.holds()
    nova, path = tenant.api().nova, f"/servers/{refused.id}"
    seen = json.dumps([nova.get(path), nova.get(f"{path}/os-instance-actions/{refused.request}")])
    assert "No valid host" in seen
    assert not [
        secret for secret in (f'"{host.name}', f" {host.name}", host.uuid, owner.id) if secret in seen
    ]
    assert owner.name not in seen


def test_a_host_in_two_racks_counts_in_both_and_one_in_none_is_never_given(cloud, berth):
    left, both, right, unlabelled = cloud.use(4)
    cloud.label("rack", left=[left, both], right=[both, right])
    owner, other = cloud.projects("owner", "other")
    berth.set_rules(owner, alone("rack"))
    berth.catch_up(cloud)

    (why,) = berth.why_refused(owner.boot(on=unlabelled, expect="ERROR"))
    assert why["reason"] == "unlabelled_host"
    assert unlabelled.uuid in {host["uuid"] for host in berth.get("/v1/violations")["unlabelled_hosts"]}

    owner.boot(on=both)
    assert other.boot().host == unlabelled


def test_a_zone_rule_covers_the_availability_zone(cloud, berth):
    first, second, far = cloud.use(3)
    cloud.label("zone", east=[first, second], west=[far])
    owner, other = cloud.projects("owner", "other")
    berth.set_rules(owner, alone("zone"))
    berth.catch_up(cloud)
    owner.boot(on=first)

    server = other.boot()

    assert server.host == far
    assert berth.decisions(server)[0]["hosts"][-1]["uuid"] == far.uuid
