"""A cap on locked hosts, a rule's preview and a customer's statement, on real Nova."""

from datetime import UTC, datetime

from harness.berth import alone
from harness.waiting import wait_for


def test_a_cap_holds_through_a_burst_and_the_statement_shows_a_forced_boot(cloud, berth):
    start = datetime.now(UTC).isoformat()
    cloud.use(4)
    bank, shop = cloud.projects("bank", "shop")
    berth.set_rules(bank, {**alone(), "max_hosts": 2})
    half_a_host = cloud.flavor(ram_gib=16)

    servers = cloud.wait(bank.start_boot(half_a_host, count=2) + cloud.start_together([bank] * 3))
    extra = bank.boot(cloud.flavor(ram_gib=31), expect="ERROR")

    hosts = {server.host for server in servers}
    assert len(hosts) == 2
    assert "host_cap" in [why["reason"] for why in berth.why_refused(extra)]

    intruder = shop.boot(forced_onto=servers[-1].host)

    def shows_it():
        found = berth.get("/v1/dedicated/statement", project=bank.id, **{"from": start})
        bypassed = any("without asking" in gap["why"] for gap in found["gaps"])
        return found["sharing"] and bypassed and found

    statement = wait_for("the statement to show the forced boot", shows_it)
    assert [each["what"] for each in statement["sharing"]] == ["violation"]
    assert len(statement["hosts"]) == 2
    assert 0 < statement["dedicated_host_hours"] < statement["host_hours"]
    for secret in [shop.id, intruder.id, *(host.name for host in hosts)]:
        assert secret not in str(statement)


def test_a_preview_gives_the_moves_and_the_cost_and_changes_nothing(cloud, berth):
    cloud.use(2)
    bank, shop = cloud.projects("bank", "shop")
    own, _, _ = bank.boot(), shop.boot(), shop.boot()
    berth.catch_up(cloud)

    preview = berth.post("/v1/isolation/preview", {"owner": {"project": bank.id}, "rules": [alone()]})

    (move,) = preview["moves"]
    assert move["instance"] == own.id
    assert (preview["hosts_in_use"], preview["hosts_in_use_after"]) == (1, 2)
    assert preview["locks_after"][0]["hosts"] == [move["to"]]
    assert (berth.rules(bank), own.migrations()) == ([], [])
