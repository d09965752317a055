"""berth-agent on a real libvirtd, judged by the affinity that the kernel gives QEMU's threads."""

import contextlib
import os
import time
from types import SimpleNamespace

import pytest

from harness.berth import alone
from harness.hypervisor import BOTH, CPU_LIST, CPUS, Hypervisor
from harness.waiting import wait_for

BANK, SHOP = SimpleNamespace(id="bank"), SimpleNamespace(id="shop")
# It fails the start unless the escort, in time, puts every thread back on one CPU.
WITNESS = """#!/bin/sh
[ "$2" = started ] || exit 0
threads="/proc/$(cat {run_dir}/$1.pid)/task/*/status"
cat $threads >/dev/null || exit 1
exec timeout 20 sh -c "while grep -q 'Cpus_allowed_list:.*[,-]' $threads; do sleep 0.05; done"
"""


class Site:
    """A Berth that follows no cloud, whose inventory the test keeps as Nova would."""

    def __init__(self, scratch, stack):
        self._scratch, self._stack, self._hosts, self.vms = scratch, stack, [], {}
        self.start_berth()

    def start_berth(self):
        self.berth = self._scratch.start_berth()

    def host(self, name, *, hook):
        host = self._stack.enter_context(contextlib.closing(Hypervisor(self._scratch, name)))
        self._hosts.append(host)
        self.publish()
        host.configure(self.berth)
        if hook:
            host.install_hook()
        host.start_libvirt()
        return host

    def add(self, host, name, project=SHOP, specs=None, vcpus=1, more=""):
        vm = {"uuid": host.define(name, vcpus, more), "project": project.id, "host": host.uuid}
        self.vms[name] = vm | {"vcpus": vcpus, "ram_mib": 32, "extra_specs": specs or {}}
        self.publish()

    def publish(self):
        hosts = [{"uuid": host.uuid, "name": host.name, "vcpus": 2, "ram_mib": 8192} for host in self._hosts]
        self.berth.put("/v1/inventory", {"hosts": hosts, "instances": list(self.vms.values())})

    def report(self, host):
        agent = self.berth.get(f"/v1/hosts/{host.uuid}")["agent"]
        assert agent
        return agent["report"]

    def admits(self, project, host):
        return bool(self.berth.ask(project, [host], shim={"mode": "shadow"})["hosts"])


@pytest.fixture
def site(scratch):
    with contextlib.ExitStack() as stack:
        yield Site(scratch, stack)


def level(n):
    return {"berth:cpu_level": str(n)}


def are_apart(host, one, other):
    return sorted([*host.cpus(one), *host.cpus(other)]) == CPUS


def test_levels_are_pinned_only_when_asked_and_the_domains_never_change(site):
    host = site.host("h1", hook=False)
    site.add(host, "premium", specs=level(1))
    site.add(host, "economy", specs=level(3))
    site.add(host, "novas", more=f"<cputune><vcpupin vcpu='0' cpuset='{CPUS[1]}'/></cputune>")
    for name in site.vms:
        host.virsh("start", name)
    domains = {name: host.virsh("dumpxml", "--migratable", name) for name in site.vms}

    host.start_agent()
    wait_for(
        "a plan", lambda: [pool["levels"] for pool in site.report(host)["layout"]["pools"]] == [[1], [3]]
    )
    assert not site.report(host)["pins"]
    assert host.cpus("premium") == host.cpus("economy") == BOTH

    assert "is pinning" in host.agent("pin")
    assert are_apart(host, "premium", "economy")
    assert (host.vcpus("novas"), host.cpus("novas")) == ([{CPUS[1]}], BOTH)
    assert {name: host.virsh("dumpxml", "--migratable", name) for name in site.vms} == domains

    # Guests run on, still pinned, without the agent. It comes back to a hard reboot.
    premium = host.cpus("premium")
    host.kill_agent()
    assert host.virsh("domstate", "premium").strip() == "running"
    host.virsh("destroy", "economy")
    host.virsh("start", "economy")
    assert (host.cpus("premium"), host.cpus("economy")) == (premium, BOTH)
    host.start_agent()
    wait_for("the agent to converge", lambda: are_apart(host, "premium", "economy"))
    assert host.cpus("premium") == premium

    assert "Unpinned 2 guests" in host.agent("unpin")
    told = site.berth.get(f"/v1/hosts/{host.uuid}")["agent"]["received_at"]
    wait_for("a report", lambda: site.berth.get(f"/v1/hosts/{host.uuid}")["agent"]["received_at"] != told)
    assert host.cpus("premium") == host.cpus("economy") == BOTH
    assert host.vcpus("novas") == [{CPUS[1]}]


def test_a_template_pins_each_vcpu_and_samples_outlast_an_outage(site, scratch):
    host = site.host("h1", hook=True)
    host.agent("pin")
    site.add(host, "mixed", vcpus=2, specs={"berth:cpu_template": "1,6"})
    host.virsh("start", "mixed")

    (strong,), (weak,) = host.vcpus("mixed")
    assert strong != weak
    assert os.sched_getaffinity(host.pid("mixed")) == {weak}

    # A CPU that Nova gains stays unused, and unpins nobody, while a guest from before runs.
    extra = CPUS[1] + 1
    host.write("nova.conf", f"[compute]\ncpu_shared_set = {CPU_LIST},{extra}\n")
    host.write("sys/devices/system/cpu/online", f"{CPU_LIST},{extra}")
    for name in ("core_siblings_list", "thread_siblings_list"):
        host.write(f"sys/devices/system/cpu/cpu{extra}/topology/{name}", str(extra))
    assert f"CPUs {extra} go unused" in host.agent("pin")
    assert host.vcpus("mixed") == [{strong}, {weak}]

    host.start_agent()
    wait_for("a reading", lambda: [guest for guest in site.report(host)["guests"] if guest["seconds"]])
    scratch.stop("berth")
    down = time.time()
    wait_for("the outage to span some samples", lambda: time.time() > down + 4)
    up = time.time()
    site.start_berth()

    def samples_of_the_outage():
        stored = site.berth.get(f"/v1/hosts/{host.uuid}/samples", vms="true")["samples"]
        return [sample for sample in stored if down <= sample["at"] < up - 1]

    sample = wait_for("the backlog", samples_of_the_outage)[0]
    (vm,) = sample["vms"]
    assert vm["instance"] == site.vms["mixed"]["uuid"]
    assert 1 < vm["ram_used_mib"] < sample["ram_used_mib"]
    assert 0 <= vm["cpu_cores"] <= 2.5


def test_projects_share_a_host_and_no_core_through_reboots_moves_and_failures(site, scratch):
    host, other = site.host("h1", hook=True), site.host("h2", hook=False)
    site.berth.set_rules(BANK, alone("core"))
    site.add(host, "bank", BANK)
    host.virsh("start", "bank")
    host.start_agent()
    wait_for("a report", lambda: site.report(host))
    assert not site.admits(SHOP, host)

    settings = (host.home / "agent.toml").read_text()
    host.kill_agent()
    host.write("agent.toml", settings.replace("isolate = true", ""))
    host.agent("pin")
    assert not site.admits(SHOP, host)
    host.write("agent.toml", settings)
    host.start_agent()
    wait_for("the shop to be admitted", lambda: site.admits(SHOP, host))
    assert host.cpus("bank") == BOTH

    # The hook alone places a guest, before libvirt lets it run.
    host.kill_agent()
    site.add(host, "shop")
    host.virsh("start", "--paused", "shop")
    assert are_apart(host, "bank", "shop")
    host.virsh("resume", "shop")
    host.virsh("destroy", "bank")
    # Hooks run in the order of their names, so this one sees the guest before the agent's does.
    host.write(host.hook.with_name("a-witness"), WITNESS.format(run_dir=host.run_dir)).chmod(0o755)
    host.virsh("start", "bank")
    host.hook.with_name("a-witness").unlink()
    assert are_apart(host, "bank", "shop")
    wait_for("the audit to distrust a silent agent", site.berth.violations)
    host.start_agent()
    wait_for("the audit to see them apart", lambda: not site.berth.violations())

    # A hook that libvirt has not loaded does not count.
    other.install_hook()
    assert "libvirt does not call the hook" in other.agent("pin")
    assert not site.report(other)["isolates"]

    # A guest takes no pin with it, and is pinned again when it comes back.
    def migrate(source, target):
        options = ("--live", "--persistent", "--undefinesource", "--migrateuri", f"unix://{target.home}/move")
        source.virsh("migrate", *options, "shop", target.uri)

    other.agent("unpin")
    migrate(host, other)
    assert other.cpus("shop") == BOTH
    migrate(other, host)
    assert are_apart(host, "bank", "shop")

    # Nova can force a guest onto a host that has no core for it.
    spy = SimpleNamespace(id="spy")
    site.berth.set_rules(spy, alone("core"))
    site.add(host, "spy", spy)
    with pytest.raises(AssertionError, match="too few free units"):
        host.virsh("start", "spy")

    host.define("stranger")
    with pytest.raises(AssertionError, match="did not send this guest"):
        host.virsh("start", "stranger")

    # Without Berth, only a guest that is known here starts.
    scratch.stop("berth")
    with pytest.raises(AssertionError, match="Berth cannot be asked"):
        host.virsh("start", "stranger")
    host.virsh("destroy", "shop")
    host.virsh("start", "shop")
    assert are_apart(host, "bank", "shop")
