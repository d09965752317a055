"""Which Novas the option patches, which requests it takes, and how it falls back."""

import logging

import pytest
from nova import objects
from nova.scheduler import host_manager, manager
from nova.scheduler.client import report

from nova_berth import ask_first
from scheduling import make_hosts, make_spec, uuids
from whole_calls import WholeCalls

PATCHED = [
    (manager.SchedulerManager, "select_destinations"),
    (report.SchedulerReportClient, "get_allocation_candidates"),
    (host_manager.HostManager, "_get_computes_for_cells"),
]


@pytest.fixture
def install(monkeypatch, configure):
    """Returns how many of Nova's methods that changed. They are put back after the test."""
    for owner, name in PATCHED:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    configure(ask_first=True)
    ask_first._install.cache_clear()

    def install():
        before = [getattr(*each) for each in PATCHED]
        ask_first.install()
        return sum(getattr(*each) is not stock for each, stock in zip(PATCHED, before, strict=True))

    return install


def test_this_nova_is_patched_once(install):
    assert (install(), install()) == (3, 0)


def test_nothing_is_patched_while_the_option_is_off(install, configure):
    configure(ask_first=False)

    assert install() == 0


def test_an_untested_release_is_left_alone(install, monkeypatch, caplog):
    monkeypatch.setattr(ask_first.metadata, "version", lambda name: "99.0.0")

    with caplog.at_level(logging.WARNING):
        assert install() == 0
    assert "ask_first is off" in caplog.text
    assert "99.0.0" in caplog.text


def test_one_changed_method_leaves_them_all_alone(install, monkeypatch, caplog):
    monkeypatch.setattr(host_manager.HostManager, "_get_computes_for_cells", lambda self, other: None)

    with caplog.at_level(logging.WARNING):
        assert install() == 0
    assert "_get_computes_for_cells is not as expected" in caplog.text


@pytest.mark.parametrize(
    ("fields", "suits"),
    [
        ({}, True),
        ({"scheduler_hints": {"group": ["g"], "berth:application": ["a"]}}, True),
        ({"scheduler_hints": {"same_host": ["x"]}}, False),
        ({"scheduler_hints": {"_nova_check_type": ["rebuild"]}}, False),
        ({"force_hosts": ["h1"]}, False),
        ({"requested_destination": objects.Destination(host="h1")}, False),
    ],
)
def test_only_requests_that_berth_can_judge_are_put_to_it_first(fields, suits, configure):
    configure(ask_first=True)

    assert ask_first._suits(make_spec(**fields), ["one"]) == suits


def test_shadow_mode_never_narrows_novas_choice(configure):
    configure(ask_first=True, mode="shadow")

    assert not ask_first._suits(make_spec(), ["one"])


HOSTS = A, B, C, D = uuids(make_hosts(4))


@pytest.fixture
def nova(install, scheduler, berth, monkeypatch):
    """Berth proposes B and C, and otherwise prefers the last candidate."""
    monkeypatch.setattr(ask_first, "_lasting", {})
    berth.shortlist = lambda question: [B, C] if "scope" in question else sorted(question["candidates"])[-1:]
    install()
    hosts = make_hosts(4)
    nova = WholeCalls(scheduler, hosts, monkeypatch)
    nova.hosts = dict(zip(HOSTS, hosts, strict=True))
    return nova


def test_nova_looks_only_at_the_proposed_hosts_and_berth_is_asked_once(nova, berth):
    assert nova.select() == [B, C]

    assert sorted(nova.queries) == [B, C]
    (question,) = berth.questions
    assert question["scope"]["forbidden_traits"] == ["COMPUTE_STATUS_DISABLED"]


def test_a_host_that_placement_rules_out_leads_to_the_ordinary_path(nova, berth):
    nova.without_room.add(C)

    assert nova.select() == [D]
    assert berth.questions[1]["withdraws"] == "d1"


def test_so_do_failed_builds_that_berth_had_not_heard_of(nova, berth):
    nova.hosts[B].failed_builds = 1

    assert nova.select() == [D]
    assert berth.questions[1]["facts"] == {B: {"failed_builds": 1}}


def test_a_hosts_other_cell_is_learnt_once_and_then_told(nova, berth):
    other = "00000000-0000-4000-8000-0000000000c2"
    nova.hosts[B].cell_uuid = nova.hosts[C].cell_uuid = other

    assert (nova.select(), nova.select()) == ([D], [B, C])
    assert berth.questions[2]["facts"] == {B: {"cell": other}, C: {"cell": other}}


def test_a_berth_that_takes_no_scope_causes_no_refusal(nova, berth):
    def behave(handler):
        berth.behave = None
        handler.reply(422, "unknown field `scope`")

    berth.behave = behave

    assert nova.select() == [D]


@pytest.mark.parametrize(("on_outage", "hosts"), [("refuse", None), ("pass", [D, C, B])])
def test_an_outage_gets_one_deadline_and_the_usual_treatment(nova, berth, configure, on_outage, hosts):
    configure(on_outage=on_outage, deadline=0.3)
    berth.answer(503)

    assert nova.select() == hosts
    assert all("scope" in question for question in berth.questions)


def test_a_cloud_with_a_disabled_cell_takes_the_ordinary_path(nova, berth, scheduler):
    scheduler.host_manager.cells["disabled"] = objects.CellMapping(disabled=True)

    assert nova.select() == [D]
    assert (nova.queries, len(berth.questions)) == ([None], 1)
