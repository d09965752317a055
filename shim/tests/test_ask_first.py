"""Which Novas the option patches, and which requests it takes. The cloud tests run it for real."""

import logging

import pytest
from nova import objects
from nova.scheduler import host_manager, manager
from nova.scheduler.client import report

from nova_berth import ask_first
from scheduling import make_spec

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
