"""Berth pulls from a real Prometheus, which scrapes a real node_exporter and has two days of history."""

import contextlib
import json
import os
import subprocess
import time
import uuid

import bcrypt
import pytest

from harness.berth import serve
from harness.paths import BERTH_BIN
from harness.processes import Processes, free_ports
from harness.waiting import wait_for

HOUR, MIB = 3600, 2**20
HOSTS = {name: str(uuid.uuid4()) for name in ("live", "inovex.example", "tinkoff.example", "silent")}
# For the hosts of the history: their address, their VM, and the series that gives its uuid.
PAST = {
    "inovex": ("192.0.2.1", str(uuid.uuid4()), "libvirt_domain_openstack_info", "instance_id"),
    "tinkoff": ("192.0.2.2", str(uuid.uuid4()), "libvirt_domain_info_meta", "uuid"),
}


def history(now):
    """Each host uses 0.5 of its 2 CPUs and its VM 0.4. A process was killed between two windows."""
    series = [("node_uname_info", 'instance="192.0.2.9:9100",nodename="printer"', lambda t: 1)]
    for name, (address, vm, info, label) in PAST.items():
        node, libvirt = f'instance="{address}:9100"', f'instance="{address}:9177"'
        domain = f'{libvirt},domain="instance-00000001"'
        series += [
            ("node_uname_info", f'{node},nodename="{name}"', lambda t: 1),
            ("node_memory_MemTotal_bytes", node, lambda t: 8192 * MIB),
            ("node_memory_MemAvailable_bytes", node, lambda t: 6144 * MIB),
            ("node_schedstat_running_seconds_total", f'{node},cpu="0"', lambda t: 0.5 * t),
            ("node_schedstat_waiting_seconds_total", f'{node},cpu="0"', lambda t: 0.01 * t),
            ("node_vmstat_oom_kill", node, lambda t: int(t > (now - HOUR) // 300 * 300)),
            ("libvirt_up", libvirt, lambda t: 1),
            (info, f'{domain},{label}="{vm}"', lambda t: 1),
            ("libvirt_domain_info_cpu_time_seconds_total", domain, lambda t: 0.4 * t),
            ("libvirt_domain_memory_stats_rss_bytes", domain, lambda t: 1024 * MIB),
        ]
        series += [
            ("node_cpu_seconds_total", f'{node},cpu="{cpu}",mode="{mode}"', lambda t, share=share: share * t)
            for cpu in range(2)
            for mode, share in {"user": 0.25, "idle": 0.7, "iowait": 0.05}.items()
        ]
    # It runs on past the present, so that it is not over while the test runs.
    times = range(now - 48 * HOUR, now + HOUR, 120)
    lines = [f"{metric}{{{labels}}} {value(t)} {t}" for metric, labels, value in series for t in times]
    return "\n".join([*lines, "# EOF\n"])


class Stack:
    """Prometheus wants a password and a client certificate, over TLS."""

    def __init__(self, home, ports):
        self.home, self.ports, self.processes = home, ports, Processes(home, home)

    def start_prometheus(self, name, port, *options):
        self.processes.start(
            name,
            *("prometheus", "--config.file", f"{name}.yml", "--storage.tsdb.path", name),
            *("--web.listen-address", f"127.0.0.1:{port}", "--web.config.file", "web.yml", *options),
        )
        self.processes.wait_until(name, lambda: "ready to receive" in self.processes.log(name))

    def start(self):
        home, run, node = self.home, self.processes.run, f"127.0.0.1:{self.ports['node']}"
        request = (
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        )
        run("openssl", *request, "-subj", "/CN=ca", "-keyout", "ca.key", "-out", "ca.pem")
        run(
            "openssl",
            *(*request, "-subj", "/CN=leaf", "-keyout", "leaf.key", "-out", "leaf.pem"),
            *("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
        )
        tls = {"cert_file": "leaf.pem", "key_file": "leaf.key", "client_ca_file": "ca.pem"}
        web = {
            "tls_server_config": {**tls, "client_auth_type": "RequireAndVerifyClientCert"},
            "basic_auth_users": {"berth": bcrypt.hashpw(b"sesame", bcrypt.gensalt(4)).decode()},
        }
        scrape = {"job_name": "node", "scrape_interval": "1s", "static_configs": [{"targets": [node]}]}
        for name, text in {
            "identity.pem": (home / "leaf.pem").read_text() + (home / "leaf.key").read_text(),
            "password": "sesame\n",
            "wrong-password": "barley\n",
            "web.yml": json.dumps(web),
            "present.yml": json.dumps({"scrape_configs": [scrape]}),
            "past.yml": "{}",
            "history.txt": history(int(time.time())),
        }.items():
            (home / name).write_text(text)
        blocks = ("tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=162h")
        run("promtool", "promtool", *blocks, "history.txt", "past")
        collectors = ("cpu", "meminfo", "pressure", "schedstat", "uname", "vmstat")
        self.processes.start(
            "node",
            *("prometheus-node-exporter", "--web.listen-address", node, "--collector.disable-defaults"),
            *(f"--collector.{name}" for name in collectors),
        )
        for name in ("past", "present"):
            self.start_prometheus(name, self.ports[name])

    @contextlib.contextmanager
    def berth(self, state, prometheus, more="", **options):
        """A Berth with no cloud and a new database, that pulls each second."""
        options = {
            "url": f"https://127.0.0.1:{self.ports[prometheus]}",
            **{"username": "berth", "password_file": "password", "interval_s": 1},
            **{"ca_file": "ca.pem", "identity_file": "identity.pem", **options},
        }
        lines = [f"{key} = {json.dumps(value)}" for key, value in options.items() if value is not None]
        (self.home / "berth.toml").write_text("\n".join(["[prometheus]", *lines, more]))
        command = (BERTH_BIN, "serve", "--state-dir", state, "--config", "berth.toml")
        try:
            berth = serve(self.processes, "berth", self.ports["berth"], *command, state=state)
            hosts = [
                {"uuid": each, "name": name, "vcpus": 2, "ram_mib": 8192} for name, each in HOSTS.items()
            ]
            instances = [
                {"uuid": vm, "project": "p", "host": HOSTS[f"{name}.example"], "vcpus": 2, "ram_mib": 4096}
                for name, (_, vm, *_) in PAST.items()
            ]
            berth.put("/v1/inventory", {"hosts": hosts, "instances": instances})
            yield berth
        finally:
            self.processes.stop("berth")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with free_ports(["past", "present", "node", "berth"]) as ports:
        stack = Stack(tmp_path_factory.mktemp("prometheus"), ports)
        try:
            stack.start()
            yield stack
        finally:
            stack.processes.kill_all()


def samples(berth, name):
    return berth.get(f"/v1/hosts/{HOSTS[name]}/samples", since=0, vms="true")["samples"]


def test_a_first_start_backfills_from_either_libvirt_exporter_and_lists_what_it_cannot_match(stack, tmp_path):
    with stack.berth(tmp_path, "past", interval_s=20) as berth:
        status = wait_for("a pull", lambda: (s := berth.get("/v1/prometheus"))["pulled_at"] and s)
        assert status["error"] is None
        assert [host["name"] for host in status["unmatched_hosts"]] == ["live", "silent"]
        assert status["unmatched_targets"] == ["192.0.2.9:9100"]
        wait_for("the backfill", lambda: not berth.get("/v1/prometheus")["backfilling"])
        wait_for("a pass", lambda: not berth.get("/v1/ratios")["pending"])

        for name, (_, vm, *_) in PAST.items():
            found = samples(berth, f"{name}.example")[2:]
            assert found[-1]["at"] - found[0]["at"] > 47 * HOUR
            for sample in found:
                assert (sample["cpu_cores"], sample["ram_used_mib"]) == (0.5, 2048)
                assert sample["signals"]["cpu_wait"] == 0.02
                assert sample["vms"] == [{"instance": vm, "cpu_cores": 0.4, "ram_used_mib": 1024}]
            plan = berth.get(f"/v1/hosts/{HOSTS[f'{name}.example']}")["ratios"]["plan"]
            assert (plan["cpu"]["status"], plan["ram"]["distress"]["signal"]) == ("measured", "oom_kills")

        command = (BERTH_BIN, "ratios", "prometheus", "--url", berth.url, "--state-dir", tmp_path)
        assert "silent" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_presets_read_a_real_node_exporter_and_a_query_can_be_replaced(stack, tmp_path):
    more = """
        aliases = [{ target = "127.0.0.1", host = "live" }]
        queries = { cpu_wait = "0.07 * group by ($host) (up{$labels})", oom_kills = "" }
    """
    with stack.berth(tmp_path, "present", more, backfill_days=0, selector='job="node"') as berth:
        found = wait_for("samples", lambda: [s for s in samples(berth, "live") if s["cpu_cores"] is not None])

    sample, memory = found[-1], os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / MIB
    assert 0 <= sample["cpu_cores"] <= os.cpu_count()
    assert 16 < sample["ram_used_mib"] < memory
    assert sample["signals"]["cpu_wait"] == 0.07
    assert {"swap_pages_per_s", "major_faults_per_s"} <= sample["signals"].keys()
    assert "oom_kills" not in sample["signals"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"password_file": "wrong-password"}, "401"),
        ({"ca_file": None}, "UnknownIssuer"),
        ({"more": 'queries = { ram_used_mib = "sum(" }'}, "parse error"),
    ],
)
def test_a_failed_pull_names_its_cause_and_stores_nothing(stack, tmp_path, options, cause):
    with stack.berth(tmp_path, "past", **options) as berth:
        assert cause in wait_for("an error", lambda: berth.get("/v1/prometheus")["error"])
        assert berth.metric("berth_prometheus_up") == 0
        assert samples(berth, "inovex.example") == []
