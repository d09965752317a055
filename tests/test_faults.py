"""Berth and its database crash and return, and nothing that it acknowledged is lost."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness.api import ApiError
from harness.berth import alone
from harness.deployment import CHANGES
from harness.lab import SHIM_DEADLINE_S
from harness.waiting import wait_for


@pytest.fixture
def promise(cloud, berth, lab):
    """`make` has Berth acknowledge a rule and a hold, and `check` shows that it still honours both."""
    held, free = cloud.use(2)
    owner, other = cloud.projects("owner", "other")

    def make():
        berth.set_rules(owner, alone())
        lab.set_fault(held, "spawn", "stall")
        owner.start_boot(on=held)
        lab.wait_for_stall(held, "spawn")
        assert berth.holds()

    def check():
        assert [rule["kind"] for rule in berth.rules(owner)] == ["alone"]
        assert [hold["hosts"] for hold in berth.holds()] == [[held.uuid]]
        assert other.boot().host == free
        lab.clear_faults()
        berth.catch_up(cloud)

    return SimpleNamespace(make=make, check=check, held=held, other=other)


def test_with_berth_killed_a_boot_fails_within_the_deadline_and_nothing_is_lost(deployment, promise):
    promise.make()

    deployment.stop()
    started = time.monotonic()
    promise.other.boot(expect="ERROR")

    # Nova's own work is in this figure too, and may be slow on a busy machine.
    assert time.monotonic() - started < 3 * SHIM_DEADLINE_S
    deployment.start_again()
    promise.check()


def test_a_postgres_restart(berth, deployment, promise):
    promise.make()

    deployment.postgres.kill()

    for replica in deployment.replicas:
        wait_for("/readyz to notice", lambda api=replica.api: api.readiness()["database"] is False)
        assert not replica.api.readiness()["ready"]
    with pytest.raises(ApiError) as refusal:
        berth.ask(promise.other, [promise.held])
    assert refusal.value.status == 503
    deployment.postgres.start()
    deployment.wait_ready()
    promise.check()


def test_promoting_a_synchronous_standby(deployment, promise):
    deployment.postgres.add_synchronous_standby()
    promise.make()

    deployment.postgres.fail_over()

    deployment.wait_ready()
    promise.check()
    deployment.stop()
    deployment.start_again()
    assert len(deployment.replicas[0].api.residents(promise.held)) == 1


def test_one_replica_follows_the_cloud_and_another_takes_over(cloud, berth, deployment):
    cloud.use(1)
    leader = deployment.leader()
    (follower,) = set(deployment.replicas) - {leader}

    def readers():
        deployment.nova.calls.clear()
        deployment.wait_for_reads(CHANGES, times=3)
        # Each replica logs in for itself.
        return {call.headers.get("x-auth-token") for call in deployment.nova.calls} - {None}

    def only_reader():
        """A replica that has just started reads once for itself."""
        return wait_for("one reader", lambda: len(tokens := readers()) == 1 and tokens)

    first = only_reader()
    assert [replica.api.metric("berth_leader") for replica in (leader, follower)] == [1, 0]

    leader.kill()
    assert deployment.leader() == follower
    leader.start()

    second = only_reader()
    assert second != first
    assert deployment.leaders() == [follower]


@pytest.mark.berth_config(decisions={"hold_wait_s": 3})
def test_sigterm_finishes_the_calls_in_flight(cloud, berth, deployment):
    hosts = cloud.use(1)
    owner, other = cloud.projects("owner", "other")
    berth.set_rules(owner, alone())
    leader = deployment.leader()
    (survivor,) = set(deployment.replicas) - {leader}
    process = leader.process
    # With Nova out of reach the first hold cannot end, so the second call waits.
    with deployment.nova.down(), ThreadPoolExecutor(1) as background:
        assert leader.api.ask(owner, hosts)["hosts"]
        waiting = background.submit(leader.api.ask, other, hosts, wait_ms=60_000)
        wait_for(
            "the call to be waiting", lambda: leader.api.metric("berth_decisions_waiting") == 1, every_s=0.01
        )

        process.send_signal(signal.SIGTERM)

        wait_for("/readyz to turn", lambda: not leader.api.readiness().get("ready"), every_s=0.01)
        assert waiting.result()["rejected"] == {"held": 1}
        assert process.wait(120) == 0
        assert len(survivor.api.holds()) == 1
    assert deployment.leader() == survivor


@pytest.mark.slow
def test_a_frozen_replica_fails_no_boot(cloud, berth, deployment):
    cloud.use(1)
    project = cloud.project("tenant")

    for replica in deployment.replicas:
        replica.process.suspend()
        project.boot()
        replica.process.resume()
        deployment.wait_ready()

    berth.catch_up(cloud)
