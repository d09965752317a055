"""Each way to install Berth does the main job outside the checkout."""

import os
import pwd
import re
import shutil
import stat
import sys
import uuid
from types import SimpleNamespace

import pytest

from harness.berth import alone
from harness.paths import BERTH_BIN, BIN, ROOT
from harness.scratch import run

UNIT = "usr/lib/systemd/system/berth.service"
BANK, SHOP = (SimpleNamespace(id=uuid.uuid4().hex) for _ in range(2))
BANKS_HOST, FREE_HOST = HOSTS = [SimpleNamespace(uuid=str(uuid.uuid4())) for _ in range(2)]


def set_up_a_bank(berth):
    size = {"vcpus": 8, "ram_mib": 32768}
    hosts = [{"uuid": host.uuid, "name": f"h{n}", **size} for n, host in enumerate(HOSTS)]
    vm = {"uuid": str(uuid.uuid4()), "project": BANK.id, "host": BANKS_HOST.uuid, "vcpus": 1, "ram_mib": 1024}
    berth.put("/v1/inventory", {"hosts": hosts, "instances": [vm]})
    berth.set_rules(BANK, alone())


def check_that_the_bank_stays_alone(berth):
    decision = berth.ask(SHOP, HOSTS)
    assert [host["uuid"] for host in decision["hosts"]] == [FREE_HOST.uuid]
    assert decision["rejected"] == {"isolation": 1}


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    env = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    run("make", "-C", ROOT, "deb", f"BERTH_BIN={BERTH_BIN}", f"DIST={dist}", env=env)
    (package,) = dist.glob("berth_*.deb")
    return package


class Machine:
    """A folder that dpkg takes for the root. The package's own scripts run, and act on it alone."""

    def __init__(self, scratch):
        self.root, self._scratch = scratch.home / "root", scratch
        self.config, self.state = self.root / "etc/berth/berth.toml", self.root / "var/lib/berth"
        (self.root / "var/lib/dpkg").mkdir(parents=True)

    def dpkg(self, *action):
        options = (f"--root={self.root}", f"--log={self.root}/dpkg.log")
        forced = "--force-script-chrootless", "--force-depends", "--force-unsafe-io"
        path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        return run("fakeroot", "dpkg", *options, *forced, *action, env={**os.environ, "PATH": path})

    def here(self, text):
        return re.sub(r"(?<![\w/])(/usr/bin/berth|/etc/berth|/var/lib/berth)", rf"{self.root}\1", text)

    def start_unit(self):
        """Does what the unit asks of systemd, less the sandbox, with `nobody` for the service user."""
        unit = dict(re.findall(r"^(\w+)=(.*)", self.here((self.root / UNIT).read_text()), re.M))
        self.config.write_text(self.here(self.config.read_text()))
        state = self.root / "var/lib" / unit["StateDirectory"]
        state.mkdir(int(unit["StateDirectoryMode"], 8), exist_ok=True)
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if user:
            os.chown(state, user.pw_uid, user.pw_gid)
            os.chown(self.config.parent, 0, user.pw_gid)
        command = unit["ExecStart"].split()
        return self._scratch.serve(*command, state=state, cwd=unit["WorkingDirectory"], user=user)


@pytest.fixture
def machine(scratch, deb):
    machine = Machine(scratch)
    machine.dpkg("--install", deb)
    return machine


def test_the_deb_makes_a_service_user_and_a_hardened_unit_and_enables_nothing(machine, scratch):
    assert re.search(r"^berth:.*:/var/lib/berth:.*/nologin$", (machine.root / "etc/passwd").read_text(), re.M)
    assert stat.S_IMODE(machine.config.parent.stat().st_mode) == 0o750
    assert not (machine.root / "etc/systemd").exists()

    unit = scratch.home / "berth.service"
    unit.write_text(machine.here((machine.root / UNIT).read_text()))
    # An unknown key is only a warning, so nothing at all may be said of the unit.
    assert unit.name not in run("systemd-analyze", "verify", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_deb_serves_and_keeps_its_config_and_its_data(machine, scratch, deb):
    berth = machine.start_unit()
    set_up_a_bank(berth)
    check_that_the_bank_stays_alone(berth)
    assert scratch.stop("berth") == 0
    edited = machine.config.read_text()

    machine.dpkg("--install", deb)
    machine.dpkg("--remove", "berth")
    assert not (machine.root / "usr/bin/berth").exists()
    assert machine.config.read_text() == edited

    assert "data is kept in /var/lib/berth" in machine.dpkg("--purge", "berth")
    assert not machine.config.exists()

    machine.dpkg("--install", deb)
    check_that_the_bank_stays_alone(machine.start_unit())


def test_the_agents_deb_has_valid_units_and_a_hook_that_is_harmless_once_it_is_removed(scratch, deb):
    machine = Machine(scratch)
    machine.dpkg("--install", *deb.parent.glob("berth-agent_*.deb"))
    assert not (machine.root / "etc/systemd").exists()
    for name in ("berth-agent.service", "berth-guest.service"):
        (scratch.home / name).write_text(machine.here((machine.root / UNIT).with_name(name).read_text()))
        assert name not in run("systemd-analyze", "verify", scratch.home / name)
    run(
        "systemd-analyze",
        "security",
        "--offline=true",
        "--threshold=40",
        scratch.home / "berth-agent.service",
    )

    hook = machine.root / "etc/libvirt/hooks/qemu.d/berth-agent"
    assert os.access(hook, os.X_OK)
    start = ("sh", "-c", machine.here(hook.read_text()), "hook", "guest", "start", "begin", "-")
    env = {"BERTH_AGENT_STATE_DIR": scratch.home / "none", "BERTH_AGENT_CONFIG": scratch.home / "none.toml"}
    assert run(*start, env=env) == ""
    machine.dpkg("--remove", "berth-agent")
    assert run(*start, env=env) == ""
    machine.dpkg("--purge", "berth-agent")
    assert not hook.exists()


def test_the_wheel_has_berths_version_and_gives_oslo_its_options(scratch):
    """test_devstack.py runs a scheduler on this wheel."""
    dist, site = scratch.home / "dist", scratch.home / "site"
    run("make", "-C", ROOT, "wheel", f"DIST={dist}")
    version = run(BERTH_BIN, "--version").split()[1]
    options = ("--no-deps", "--python", sys.executable, "--target", site)
    run(ROOT / "scripts/uv.sh", "pip", "install", *options, dist / f"nova_berth-{version}-py3-none-any.whl")

    sample = run(BIN / "oslo-config-generator", "--namespace=nova_berth", env={"PYTHONPATH": site})

    assert "#on_outage = refuse" in sample
    assert list(site.glob("nova_berth/__pycache__/conf.*")), "it imported another shim"


@pytest.mark.slow
def test_cargo_installs_the_last_commit_from_git(scratch):
    """A clone of its own shows any file that the build needs and git lacks."""
    clone, state = scratch.home / "berth.git", scratch.home / "state"
    run("git", "clone", "--bare", ROOT, clone)
    target = os.environ.get("CARGO_TARGET_DIR", ROOT / ".cache/cargo-install")
    options = ("--locked", "--debug", "--root", scratch.home, "--target-dir", target)
    run("cargo", "install", "--git", clone.as_uri(), "nova-berth", *options, cwd=scratch.home)
    shutil.rmtree(clone)

    berth = scratch.serve(scratch.home / "bin/berth", "serve", "--state-dir", state, state=state)

    set_up_a_bank(berth)
    check_that_the_bank_stays_alone(berth)
