"""The alerts and the Grafana dashboard, judged by Prometheus itself."""

import json
import re

import pytest
import yaml
from keystoneauth1 import session

from harness.api import Endpoint
from harness.paths import ROOT
from harness.scratch import run
from harness.waiting import wait_for

ALERTS = ROOT / "config/alerts.yml"
RULES = {
    rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
}
PANELS = json.loads((ROOT / "config/grafana.json").read_text())["panels"]

# Series in promtool's notation, a sample a minute.
HEALTHY = {
    'berth_ready{instance="a"}': "1x90",
    'berth_ready{instance="b"}': "1x90",
    "berth_enforcing": "1x90",
    "berth_rules": "3x90",
    "berth_violations": "0x90",
    "berth_holds_overdue": "0x90",
    "berth_unlabelled_hosts": "0x90",
    "berth_sync_age_seconds": "10x90",
    "berth_ratios_overwritten": "0x90",
    "berth_ratios_too_full": "0x90",
    "berth_ratio_pass_age_seconds": "30x90",
    "berth_prometheus_up": "1x90",
    'berth_ratio_writes_total{outcome="written"}': "0+5x90",
    'berth_ratio_writes_total{outcome="conflict"}': "0+1x90",
    'berth_ratio_hosts{resource="cpu",status="measured"}': "9x90",
}
# What differs from HEALTHY, the one alert that this raises, and the minute by which it does.
TROUBLES = [
    ({"berth_violations": "0 1x90"}, "BerthRuleBroken", 1),
    ({"berth_holds_overdue": "0 1x90"}, "BerthHoldOverdue", 1),
    ({"berth_unlabelled_hosts": "2x90"}, "BerthUnlabelledHosts", 30),
    ({"berth_sync_age_seconds": "0+60x90"}, "BerthSyncBehind", 6),
    ({series: "0x90" for series in HEALTHY if "ready" in series}, "BerthCannotDecide", 1),
    (dict.fromkeys(HEALTHY, "_"), "BerthCannotDecide", 1),
    ({"berth_enforcing": "0x90"}, "BerthRulesNotEnforced", 15),
    ({"berth_rules_pending": "1x90"}, "BerthRulesPending", 15),
    ({"berth_ratios_overwritten": "0 1x90"}, "BerthRatioOverwritten", 1),
    ({'berth_ratio_writes_total{outcome="failed"}': "1+1x90"}, "BerthRatioWritesFail", 11),
    ({"berth_ratios_too_full": "1x90"}, "BerthRatioNotRestored", 60),
    ({"berth_ratio_pass_age_seconds": "0+60x90"}, "BerthRatioLoopBehind", 26),
    ({"berth_ratio_pass_age_seconds": "_"}, "BerthRatioLoopBehind", 15),
    ({'berth_ratio_hosts{resource="cpu",status="stale"}': "1x90"}, "BerthSamplesStale", 15),
    ({'berth_ratio_hosts{resource="ram",status="retreating"}': "0 1x90"}, "BerthHostsOverloaded", 1),
    ({"berth_prometheus_up": "0x90"}, "BerthPullFails", 10),
    ({"berth_reserves_lost": "1x90"}, "BerthReserveLost", 10),
    ({"berth_reserves_scattered": "1x90"}, "BerthReserveScattered", 60),
    ({"berth_instances_stranded": "40x90"}, "BerthInstancesStranded", 5),
    ({"berth_emergency": "0 1x90"}, "BerthEmergency", 1),
    ({"berth_plans_failed": "0 1x90"}, "BerthPlanFailed", 1),
    ({"berth_plan_move_age_seconds": "0+60x90"}, "BerthMoveStuck", 31),
]
HARMLESS = [
    {},
    {'berth_ready{instance="b"}': "0x90"},
    {"berth_enforcing": "0x90", "berth_rules": "0x90"},
    {'berth_ratio_writes_total{outcome="failed"}': "0 1x90"},
    {'berth_ratio_hosts{resource="cpu",status="no_samples"}': "9x90"},
    {"berth_prometheus_up": "_"},
    {"berth_ratio_pass_age_seconds": "30 stale _x5 30x90"},
]


def unit_test(changes, minute, alert=None):
    """Nothing fires before `minute`, and then only `alert`."""
    firing = 'count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[2h]))'
    raised = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": each} for name, each in (HEALTHY | changes).items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": f"{minute - 1}m", "exp_samples": []},
            {"expr": firing, "eval_time": f"{minute}m", "exp_samples": raised},
        ],
    }


def test_each_trouble_raises_its_own_alert_in_time_and_nothing_else_does(tmp_path):
    assert {alert for _, alert, _ in TROUBLES} == set(RULES)
    tests = [unit_test(changes, minute, alert) for changes, alert, minute in TROUBLES]
    tests += [unit_test(changes, 70) for changes in HARMLESS]
    (tmp_path / "tests.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))

    run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    run("promtool", "test", "rules", tmp_path / "tests.yml")


def test_the_manual_says_what_to_do_about_each_alert():
    listed = re.findall(r"^\| `(Berth[A-Z]\w+)` \|", (ROOT / "docs/operations.md").read_text(), re.M)

    assert listed == list(RULES)


@pytest.fixture
def prometheus(scratch, deployment):
    """Scrapes both replicas."""
    targets = [f"127.0.0.1:{deployment.lab.ports[replica.name]}" for replica in deployment.replicas]
    job = {"job_name": "berth", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
    (scratch.home / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    port = scratch.ports["prometheus"]
    options = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb")
    scratch.processes.start("prometheus", "prometheus", *options, f"--web.listen-address=127.0.0.1:{port}")
    scratch.processes.wait_until(
        "prometheus", lambda: "Server is ready" in scratch.processes.log("prometheus")
    )
    return Endpoint(session.Session(timeout=120), scratch.url("prometheus"), {})


def test_every_panel_has_data_and_every_alert_its_metrics(cloud, deployment, prometheus):
    berth = deployment.start(prometheus={"url": prometheus.url, "interval_s": 1}, ratios={"interval_s": 1})
    (host,) = cloud.use(1)
    found = cloud.inventories(host)
    berth.ask(cloud.project("tenant"), [host])
    berth.post("/v1/samples", {"samples": [{"host": host.uuid, "cpu_cores": 1, "ram_used_mib": 1024}]})
    berth.put("/v1/policy", {"ratios": {"hosts": {host.uuid: {"mode": "apply", "cpu": {"max": 2}}}}})
    queries = [target["expr"] for panel in PANELS for target in panel["targets"]]
    queries = [query.replace("$job", "berth").replace("$__rate_interval", "1m") for query in queries]
    queries += {name for rule in RULES.values() for name in re.findall(r"berth_\w+", rule["expr"])}

    def all_answered():
        queries[:] = [q for q in queries if not prometheus.get("/api/v1/query", query=q)["data"]["result"]]
        assert not queries
        return True

    try:
        wait_for("data for every query", all_answered)
    finally:
        berth.post("/v1/ratios/restore", {})
        wait_for("the ratio to be restored", lambda: cloud.inventories(host) == found)
