"""Concurrent boots and multi-creates, through two scheduler workers and two replicas."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.berth import alone, enemies, friends
from harness.checker import broken_rules, over_capacity
from harness.waiting import wait_for


def mixed_rules(cloud, berth):
    """Seven projects on racks of two hosts, and the rules of each."""
    hosts = cloud.use(len(cloud.hosts))
    cloud.label("rack", **{f"r{n}": hosts[n : n + 2] for n in range(0, len(hosts), 2)})
    bank, vault, cola, pepper, club, member, plain = cloud.projects(*"abcdefg")
    rules = {
        vault: [alone("rack")],
        bank: [alone()],
        cola: [enemies(pepper, level="rack")],
        pepper: [],
        club: [friends(member), enemies(cola, level="rack")],
        member: [],
        plain: [enemies(member)],
    }
    for project, owned in rules.items():
        berth.set_rules(project, *owned)
    berth.catch_up(cloud)
    return rules


@pytest.mark.parametrize("shift", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 4, 6))])
def test_100_concurrent_boots_with_mixed_rules_break_none(cloud, berth, shift):
    rules = mixed_rules(cloud, berth)

    servers = cloud.start_together(itertools.islice(itertools.cycle(rules), shift, shift + 100))
    cloud.wait(servers, status=None)

    assert not broken_rules(cloud, rules)
    assert not over_capacity(cloud, cloud.hosts)
    # Refusing everything would break no rule either. Who finds a lawful host depends on who came first.
    refused = [server for server in servers if server.status != "ACTIVE"]
    assert len(refused) <= 50
    for server in refused:
        assert {why["reason"] for why in berth.why_refused(server)} <= {"isolation", "held"}
    berth.catch_up(cloud)
    assert not berth.violations()


def test_8_alone_projects_booting_at_once_fill_exactly_8_hosts(cloud, berth):
    hosts = cloud.use(8)
    projects = cloud.projects(*"abcdefgh")
    for project in projects:
        berth.set_rules(project, alone())

    servers = cloud.wait(cloud.start_together(projects))

    assert sorted(server.host for server in servers) == hosts


@pytest.mark.parametrize("how", ["multi-create", "concurrent"])
@pytest.mark.parametrize(
    ("hosts", "size", "policy", "spread"),
    [
        pytest.param(2, {"ram_gib": 16}, None, [2, 2], id="ram-bound"),
        pytest.param(2, {"disk_gb": 400}, None, [2, 2], id="disk-bound"),
        pytest.param(4, {}, "anti-affinity", [1, 1, 1, 1], id="anti-affinity"),
        pytest.param(3, {"vcpus": 4}, "affinity", [4], id="affinity"),
        pytest.param(6, {"disk_gb": 400}, None, [2] * 6, id="12-disk-bound", marks=pytest.mark.slow),
        pytest.param(8, {}, "anti-affinity", [1] * 8, id="8-anti-affinity", marks=pytest.mark.slow),
        pytest.param(8, {}, "affinity", [12], id="12-affinity", marks=pytest.mark.slow),
    ],
)
def test_boots_that_only_just_fit_all_succeed(cloud, berth, how, hosts, size, policy, spread):
    hosts = cloud.use(hosts)
    project = cloud.project("tenant")
    options = {
        "flavor": cloud.flavor(**size),
        "hints": {"group": project.server_group(policy)} if policy else {},
    }
    count = sum(spread)

    if how == "multi-create":
        servers = project.start_boot(count=count, **options)
    else:
        servers = cloud.start_together([(project, options)] * count)

    assert list(Counter(server.host for server in cloud.wait(servers)).values()) == spread
    assert not over_capacity(cloud, hosts)


def test_concurrent_claims_do_not_take_a_host_over_its_capacity(cloud, berth):
    """Placement can over-allocate when claims on one host overlap."""
    hosts = cloud.use(1)
    boot = (cloud.project("tenant"), {"flavor": cloud.flavor(disk_gb=450)})

    servers = cloud.wait(cloud.start_together([boot] * 5), status=None)

    assert Counter(server.status for server in servers) == {"ACTIVE": 2, "ERROR": 3}
    assert not over_capacity(cloud, hosts)


def test_killing_the_busier_replica_under_load_fails_no_boot(cloud, berth, deployment):
    cloud.use(8)
    bank, shop, blog = cloud.projects("bank", "shop", "blog")
    rules = {bank: [alone()], shop: [enemies(blog)]}
    for project, owned in rules.items():
        berth.set_rules(project, *owned)

    def decided(replica):
        return replica.api.metric("berth_decisions_total", absent=0)

    with ThreadPoolExecutor(1) as background:
        load = background.submit(cloud.start_together, [bank, shop, blog] * 4)
        wait_for("the load to arrive", lambda: sum(map(decided, deployment.replicas)) >= 3, every_s=0.02)
        survivor, victim = sorted(deployment.replicas, key=decided)
        victim.kill()
        servers = load.result() + cloud.start_together([bank, shop, blog])

    cloud.wait(servers)
    assert not broken_rules(cloud, rules)
    survivor.api.catch_up(cloud)
