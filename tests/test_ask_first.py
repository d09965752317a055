"""Asking Berth before Placement. `--ask-first` runs every other cloud test in this mode too."""

import uuid

import pytest

from harness.berth import alone


@pytest.fixture
def asking_first(cloud, lab):
    """A new scheduler, so that every worker starts with the option on."""
    lab.restart_shim(ask_first=True)


def test_it_keeps_rules_zones_and_groups_and_falls_back_when_nova_objects(cloud, berth, asking_first):
    a, b, c = cloud.use(3)
    bank, shop = cloud.projects("bank", "shop")
    berth.set_rules(bank, alone())
    cloud.label("zone", east=[b, c])
    berth.catch_up(cloud)
    berth.wait_for_hosts_in_service(3)

    first = bank.boot(zone="east")
    assert (first.host, berth.paths(first)) == (b, ["first"])
    berth.catch_up(cloud)

    group = shop.server_group("anti-affinity")
    pair = cloud.wait(shop.start_boot(count=2, hints={"group": group}))
    assert {server.host for server in pair} == {a, c}
    assert sorted(berth.paths(server)[0] for server in pair) == ["first", "ordinary"]
    berth.catch_up(cloud)

    # Berth does not know what ComputeCapabilitiesFilter will say.
    picky = shop.boot(cloud.flavor(specs={"capabilities:host": f"s== {c.name}"}))
    assert (picky.host, berth.paths(picky)) == (c, ["first", "ordinary"])
    assert berth.decisions(picky)[1]["hold"]["state"] == "released"
    berth.wait_for_no_holds()

    refused = shop.boot(
        cloud.flavor(specs={f"trait:CUSTOM_{uuid.uuid4().hex.upper()}": "required"}), expect="ERROR"
    )
    assert berth.paths(refused) == []
