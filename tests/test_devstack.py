"""The DevStack plugin's phases, run with the stand-ins of harness/programs/devstack.sh."""

import getpass
import re
import shlex
import sys
import uuid
from pathlib import Path

import pytest
import tomllib
import yaml

from harness.api import ApiError
from harness.berth import Berth, alone
from harness.paths import BERTH_BIN, PROGRAMS, ROOT
from harness.processes import listens
from harness.scratch import run
from harness.waiting import wait_for

STOCK_FILTERS = "ComputeFilter,ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,SameHostFilter"


class DevStack:
    """`localrc` holds DevStack's variables, with every folder inside the scratch one."""

    def __init__(self, scratch):
        self._scratch, self.home = scratch, scratch.home
        self.nova_conf, self.etc = self.home / "nova.conf", self.home / "etc"
        self.nova_conf.write_text(f"[filter_scheduler]\nenabled_filters = {STOCK_FILTERS}\n")
        (self.home / "units").mkdir()
        self.localrc = {
            "DEST": self.home,
            "DATA_DIR": self.home / "data",
            "NOVA_CONF": self.nova_conf,
            "ENABLED_SERVICES": "key,n-api,n-sch",
            "STACK_USER": getpass.getuser(),
            "REGION_NAME": "RegionOne",
            "KEYSTONE_SERVICE_URI": "https://keystone.example.org/identity",
            "SERVICE_DOMAIN_NAME": "Default",
            "SERVICE_PROJECT_NAME": "service",
            "SERVICE_PASSWORD": "secret",
            "SERVICE_TIMEOUT": 120,
            "BERTH_PORT": scratch.ports["berth"],
            "BERTH_BIN_DIR": self.home / "bin",
            "BERTH_CONF_DIR": self.etc,
            "BUILT_BERTH": BERTH_BIN,
            "UV_PYTHON": sys.executable,
        }

    def stack(self, *phases):
        for phase in phases:
            self.run("stack", phase)

    def run(self, *words):
        processes, unit = self._scratch.processes, self.home / "units/berth"
        child = processes.start("devstack", PROGRAMS / "devstack.sh", *words, env=self.localrc)

        def play_systemd():
            over = child.poll() is not None
            if not unit.exists():
                self._scratch.stop("berth")
            elif not processes.find("berth"):
                processes.start("berth", *shlex.split(unit.read_text()))
            return over

        wait_for(f"{words} to end", play_systemd, limit_s=600, every_s=0.05)
        processes.finish("devstack", child)

    def calls(self):
        return (self.home / "calls").read_text().splitlines()

    def nova_option(self, name):
        return re.findall(rf"^{name} = (.*)", self.nova_conf.read_text(), re.M)


@pytest.fixture
def devstack(scratch):
    return DevStack(scratch)


def test_nova_obeys_berth_on_the_configuration_that_the_phases_wrote(cloud, lab, devstack, scratch):
    # The lab's own nova.conf, as it would be without Berth. Its `berth` user is the one the plugin asks for.
    stock = re.sub(r"(?m)^(available_filters|weight_classes) .*\n", "", (lab.etc / "nova.conf").read_text())
    devstack.nova_conf.write_text(re.sub(r"(?m)^(enabled_filters =).*", rf"\1 {STOCK_FILTERS}", stock))
    assert "Berth" not in devstack.nova_conf.read_text()
    keystone = lab.url("keystone").removesuffix("/v3")
    devstack.localrc |= {"KEYSTONE_SERVICE_URI": keystone, "SERVICE_PASSWORD": lab.password}
    cloud.use(2)
    bank, shop = cloud.projects("bank", "shop")

    devstack.stack("pre-install", "install", "post-config")
    with lab.scheduler_with(devstack.home / "site", devstack.nova_conf):
        devstack.stack("extra", "test-config")
        show = 'source "$0" && echo "$BERTH_URL" "$BERTH_TOKEN_FILE"'
        url, token_file = run("bash", "-c", show, devstack.etc / "berthrc").split()
        berth = Berth(url, Path(token_file).read_text().strip())

        # Stock Nova would spread these two, and then accept the third.
        assert shop.boot().host == shop.boot().host
        berth.set_rules(bank, alone())
        berth.catch_up(cloud)
        refused = bank.boot(on=cloud.servers[0].host, expect="ERROR")

    assert [why["reason"] for why in berth.why_refused(refused)] == ["isolation"]
    assert {"install_package postgresql", "create_service_user berth admin"} <= set(devstack.calls())
    shim = Berth(url, (devstack.etc / "scheduler.token").read_text().strip())
    with pytest.raises(ApiError, match=": 403 "):
        shim.set_rules(bank)
    log = scratch.processes.log("devstack")
    assert "+ curl" in log
    assert berth.token not in log
    assert shim.token not in log

    devstack.run("unstack")
    assert not listens(scratch.ports["berth"])
    devstack.run("clean")
    left = [path for folder in ("bin", "etc", "data/berth") for path in (devstack.home / folder).iterdir()]
    assert left == []
    assert not list(devstack.home.glob("site/*.dist-info"))


def test_other_plugins_filters_are_kept_and_a_second_run_changes_nothing(devstack):
    devstack.nova_conf.write_text(
        "[filter_scheduler]\n"
        "available_filters = nova.scheduler.filters.all_filters\n"
        "available_filters = other.OtherFilter\n"
        "enabled_filters = ComputeFilter, BerthFilter, OtherFilter\n"
        "weight_classes = nova.scheduler.weights.ram.RAMWeigher\n"
    )

    for _ in range(2):
        devstack.stack("post-config")

        assert devstack.nova_option("enabled_filters") == ["ComputeFilter,OtherFilter,BerthFilter"]
        assert devstack.nova_option("available_filters") == [
            "nova.scheduler.filters.all_filters",
            "other.OtherFilter",
            "nova_berth.BerthFilter",
        ]
        assert devstack.nova_option("weight_classes") == [
            "nova.scheduler.weights.ram.RAMWeigher,nova_berth.BerthWeigher"
        ]


def test_settings_reach_the_files(devstack):
    password, database = "a\"b\\c: #$d 'é'", 'postgres://berth:a"b@db.example.org/berth'
    devstack.localrc |= {
        "ENABLED_SERVICES": "n-sch,tls-proxy",
        "SSL_BUNDLE_FILE": "/ca-bundle.pem",
        "SERVICE_PASSWORD": password,
        "BERTH_MODE": "shadow",
        "BERTH_BINARY": BERTH_BIN,
        "BERTH_DATABASE_URL": database,
        "BERTH_PROMETHEUS_URL": "http://prometheus.example.org",
    }

    devstack.stack("pre-install", "install", "post-config")

    login = yaml.safe_load((devstack.etc / "clouds.yaml").read_text())["clouds"]["berth"]
    assert (login["auth"]["password"], login["cacert"]) == (password, "/ca-bundle.pem")
    config = tomllib.loads((devstack.etc / "berth.toml").read_text())
    assert config["database_url"] == database
    assert config["prometheus"] == {"url": "http://prometheus.example.org"}
    assert devstack.nova_option("mode") == ["shadow"]
    assert (devstack.home / "bin/berth").exists()
    assert not [call for call in devstack.calls() if call.startswith(("rustup", "install_package"))]


def test_a_node_without_the_scheduler_is_refused(devstack):
    devstack.localrc["ENABLED_SERVICES"] = "n-cpu"

    with pytest.raises(RuntimeError, match=r"ERROR.*only on the node that runs n-sch"):
        devstack.stack("pre-install")


def test_the_agent_reports_and_pins_on_the_configuration_that_the_phases_wrote(devstack, scratch):
    home, state, host = devstack.home, devstack.home / "state", str(uuid.uuid4())
    berth = scratch.serve(BERTH_BIN, "serve", "--state-dir", state, state=state)
    hosts = [{"uuid": host, "name": "h1", "vcpus": 2, "ram_mib": 4096}]
    berth.put("/v1/inventory", {"hosts": hosts, "instances": []})
    token = berth.post("/v1/tokens", {"name": "h1", "scope": "samples", "host": host})["token"]
    (home / "token").write_text(token)
    (home / "nova-cpu.conf").write_text("[compute]\ncpu_shared_set = 0\n")
    (home / "guests").mkdir()
    devstack.localrc |= {
        "ENABLED_SERVICES": "n-cpu,berth-agent",
        "VIRT_DRIVER": "libvirt",
        "NOVA_CPU_CONF": home / "nova-cpu.conf",
        "BERTH_AGENT_PIN": "True",
        "BERTH_AGENT_URL": berth.url,
        "BERTH_AGENT_TOKEN_FILE": home / "token",
        "BERTH_LIBVIRT_HOOK": home / "hooks/berth-agent",
        "BERTH_LIBVIRT_RUN_DIR": home / "guests",
        "BERTH_LIBVIRT_URI": f"qemu+unix:///session?socket={home}/no-libvirt",
        "LIBVIRT_AUTOSTART": 0,
    }

    def phase(*words):
        scratch.processes.run("devstack", PROGRAMS / "devstack.sh", *words, env=devstack.localrc)

    for name in ("pre-install", "install", "post-config", "extra", "test-config"):
        phase("stack", name)

    report = berth.get(f"/v1/hosts/{host}")["agent"]["report"]
    assert (report["pins"], report["machine"]["shared"]) == (True, "0")
    assert "restart_service libvirtd" in devstack.calls()
    assert (home / "units/berth-agent").read_text().endswith(" run\n")
    assert token not in scratch.processes.log("devstack")
    phase("unstack")
    assert not berth.get(f"/v1/hosts/{host}")["agent"]["report"]["pins"]
    phase("clean")
    assert [path for folder in ("bin", "etc", "hooks") for path in (home / folder).iterdir()] == []


def test_the_zuul_job_stacks_what_the_sample_does():
    job = yaml.safe_load((ROOT / ".zuul.yaml").read_text())[0]["job"]
    sample = (ROOT / "devstack/local.conf.sample").read_text()

    for name, value in job["vars"]["devstack_localrc"].items():
        assert f"\n{name}={value}\n" in sample
    (plugin,) = job["vars"]["devstack_plugins"]
    assert f"\nenable_plugin {plugin} " in sample
    (task,) = yaml.safe_load((ROOT / job["run"]).read_text())[-1]["tasks"]
    scripts = re.findall(r"scripts/\S+", task["shell"]["cmd"])
    assert scripts
    assert all((ROOT / script).exists() for script in scripts)
