"""With Berth down, unprotected projects boot in the open pool and no rule breaks."""

import pytest

from harness.berth import alone
from harness.checker import broken_rules
from harness.waiting import wait_for


@pytest.fixture
def shim(tmp_path):
    return {"on_outage": "open_pool", "state_dir": tmp_path / "grant", "sync_interval": 0.3, "deadline": 3}


@pytest.fixture
def pool(cloud, berth, lab, shim):
    """The first two of four hosts, which any boot would otherwise prefer. The scheduler has two workers."""
    hosts = cloud.use(4)[:2]
    cloud.label("pool", open=hosts)
    berth.catch_up(cloud)
    (aggregate,) = berth.get(f"/v1/hosts/{hosts[0].uuid}")["aggregates"]
    berth.put("/v1/policy", {"open_pool": aggregate})
    lab.configure_shim(**shim)
    return hosts


def introduce(berth, *projects):
    """Berth reads Keystone's projects every ten minutes, and at once those that a document names."""
    berth.put("/v1/groups/known", {"projects": [project.id for project in projects]})


def wait_until_granted(berth):
    def granted():
        pool = berth.get("/v1/open-pool")
        return not pool["pending"] and [each["up_to_date"] for each in pool["schedulers"]] == [True]

    wait_for("the scheduler to confirm its grant", granted)


def test_an_outage_lets_in_only_the_unprotected_even_after_a_restart(cloud, berth, lab, deployment, pool):
    bank, shop = cloud.projects("bank", "shop")
    introduce(berth, shop)
    berth.set_rules(bank, alone())
    assert bank.boot().host not in pool
    wait_until_granted(berth)

    deployment.stop()
    lab.restart_scheduler()
    stranger = cloud.project("stranger")
    allowed = shop.start_boot(count=2) + cloud.start_together([shop] * 2)
    refused = cloud.start_together([bank, stranger]) + shop.start_boot(cloud.flavor(level=1))

    assert {server.host for server in cloud.wait(allowed)} <= set(pool)
    cloud.wait(refused, "ERROR")

    deployment.start_again()
    berth.catch_up(cloud)
    assert not broken_rules(cloud, {bank: [alone()]})


@pytest.mark.slow
def test_asking_first_falls_back_on_the_pool_and_asks_again_after(cloud, berth, lab, deployment, shim, pool):
    lab.restart_shim(**shim, ask_first=True)
    bank, shop = cloud.projects("bank", "shop")
    introduce(berth, shop)
    berth.set_rules(bank, alone())
    berth.wait_for_hosts_in_service(4)
    protected = bank.boot()
    assert protected.host not in pool
    assert berth.paths(protected) == ["first"]
    wait_until_granted(berth)

    deployment.stop()
    logged = len(lab.processes.log("scheduler"))
    allowed, refused = cloud.wait(shop.start_boot(count=2)), bank.boot(expect="ERROR")

    assert {server.host for server in allowed} <= set(pool)
    log = lab.processes.log("scheduler")[logged:]
    assert log.count("taking the ordinary path") == 2, "each request tried to ask first"
    assert refused.host is None

    deployment.start_again()
    berth.catch_up(cloud)
    assert berth.paths(shop.boot()) == ["first"]
    assert not broken_rules(cloud, {bank: [alone()]})


@pytest.mark.slow
def test_a_new_rule_is_pending_until_the_scheduler_knows_it(cloud, berth, lab, deployment, pool):
    bank, shop = cloud.projects("bank", "shop")
    introduce(berth, bank, shop)
    taken = bank.boot(on=pool[0]).host
    wait_until_granted(berth)

    # A scheduler that has just started has served no request, and so has not called.
    lab.restart_scheduler()
    assert berth.set_rules(bank, alone())["pending"]
    assert bank.boot().host not in pool
    wait_until_granted(berth)

    deployment.stop()
    assert {server.host for server in cloud.wait(shop.start_boot(count=3))} == set(pool) - {taken}
    bank.boot(expect="ERROR")
    assert not broken_rules(cloud, {bank: [alone()]})


@pytest.mark.slow
def test_a_scheduler_on_eventlet_uses_the_pool_and_hands_its_grant_back(
    cloud, berth, lab, deployment, pool, tmp_path
):
    shop = cloud.project("shop")
    introduce(berth, shop)
    with lab.scheduler_on_eventlet():
        shop.boot()
        wait_until_granted(berth)
        deployment.stop()
        assert shop.boot().host in pool
        deployment.start_again()

        lab.configure_shim(on_outage="refuse", state_dir=tmp_path / "grant", sync_interval=0.3)
        wait_for("the grant to be handed back", lambda: not berth.get("/v1/open-pool")["schedulers"])
        berth.catch_up(cloud)
