"""What a scheduler does with its grant of the open pool, and what it tells Berth."""

import json
import uuid

import pytest
from nova.exception import NoValidHost

from nova_berth import client, open_pool
from scheduling import PROJECT, make_hosts, make_spec, uuids

HOSTS = 4


class Grants:
    """Berth's side of the call, which offers `grant` until the scheduler has it."""

    def __init__(self, replica, hosts):
        self.calls = replica.questions
        self._replica = replica
        self.offer(hosts, [PROJECT])

    def offer(self, hosts, projects):
        self.grant = {"serial": str(uuid.uuid4()), "hosts": uuids(hosts), "projects": projects}

    def sync(self):
        """Berth is up for this one exchange, and then down again."""

        def answer(handler):
            is_new = self.calls[-1].get("has") != self.grant["serial"]
            handler.reply(200, json.dumps({"grant": self.grant if is_new else None}))

        self.calls.clear()
        self._replica.behave = answer
        open_pool.State().sync()
        self._replica.answer(503)


@pytest.fixture
def grants(berth, configure, tmp_path, monkeypatch):
    monkeypatch.setattr(open_pool, "keep_in_sync", lambda: None)
    configure(on_outage="open_pool", state_dir=str(tmp_path / "state"), deadline=0.4)
    berth.answer(503)
    return Grants(berth, make_hosts(HOSTS)[:2])


def is_refused(scheduler, spec=None):
    try:
        scheduler.place(make_hosts(HOSTS), spec)
    except NoValidHost:
        return not scheduler.claims
    return False


def test_a_multi_create_and_its_alternates_stay_in_the_pool(scheduler, grants):
    grants.sync()

    placed = scheduler.place(make_hosts(HOSTS), make_spec(num_instances=3))

    assert {host for each in placed for host in each} == set(grants.grant["hosts"])
    assert len({call["instance"] for call in grants.calls if "instance" in call}) == 1, "it waits only once"


def test_any_doubt_refuses(scheduler, grants, tmp_path):
    assert is_refused(scheduler), "no grant yet"
    grants.sync()
    assert is_refused(scheduler, make_spec(project_id="f" * 32))
    assert is_refused(scheduler, make_spec({"berth:cpu_level": "1"}))
    (tmp_path / "state/grant.json").write_text('{"serial": ')
    assert is_refused(scheduler)
    grants.sync()
    assert not is_refused(scheduler)


def test_a_grant_is_confirmed_only_with_all_that_was_placed_before_it(scheduler, grants, monkeypatch):
    monkeypatch.setattr(open_pool, "BOOTS_AT_ONCE", 2)
    grants.sync()
    instances = [str(uuid.uuid4()) for _ in range(3)]
    scheduler.place(make_hosts(HOSTS), make_spec(num_instances=3), instances=instances, alternates=False)
    with pytest.raises(client.OutageError):
        open_pool.State().sync()

    grants.offer(make_hosts(1), [])
    grants.sync()

    assert [call.get("has") for call in grants.calls] == [None, grants.grant["serial"]]
    assert sorted(boot["instance"] for call in grants.calls for boot in call["boots"]) == sorted(instances)
    scheduler.claims.clear()
    assert is_refused(scheduler)


def test_turning_it_off_destroys_the_grant_and_then_says_so(scheduler, grants, configure):
    grants.sync()
    configure(on_outage="refuse")

    grants.sync()

    assert [(call["has"], call["leaving"]) for call in grants.calls] == [(None, True)]
    grants.sync()
    assert not grants.calls
    configure(on_outage="open_pool")
    assert is_refused(scheduler)
