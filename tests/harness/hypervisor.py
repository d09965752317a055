"""A private libvirtd with QEMU guests under software emulation, and a berth-agent beside it.

Everything runs unprivileged, in a folder of its own. libvirt's hook folder is fixed when it is
built, so the daemon gets a mount namespace in which /etc/libvirt is ours.
"""

import contextlib
import os
import pwd
import shutil
import uuid
from xml.etree import ElementTree

import psutil

from harness.paths import AGENT_BIN, ROOT
from harness.scratch import run

# The host's two CPUs. Its sysfs is generated, so that they are two cores on any machine.
CPUS = sorted(os.sched_getaffinity(0))[:2]
BOTH = set(CPUS)
CPU_LIST = ",".join(map(str, CPUS))
USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
AS_USER = ["setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"] if USER else []

DOMAIN = """<domain type='qemu'>
  <name>{name}</name><uuid>{uuid}</uuid><memory unit='MiB'>32</memory>
  <metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>
  <vcpu placement='static' cpuset='{cpus}'>{vcpus}</vcpu>{more}
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <devices><controller type='usb' model='none'/><memballoon model='none'/></devices>
</domain>"""


class Hypervisor:
    def __init__(self, scratch, name):
        assert len(CPUS) == 2, "the agent's tests need two CPUs"
        self.name, self.uuid = name, str(uuid.uuid4())
        self.home, self._processes = scratch.home / name, scratch.processes
        self.socket = self.home / "run/libvirt/libvirt-sock"
        self.uri = f"qemu+unix:///session?socket={self.socket}"
        self.run_dir = self.home / "run/libvirt/qemu/run"
        self.hook = self.home / "etc/hooks/qemu.d/berth-agent"
        self.env = {
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "HOME": self.home,
            "XDG_CONFIG_HOME": self.home / "config",
            "XDG_CACHE_HOME": self.home / "cache",
            "XDG_RUNTIME_DIR": self.home / "run",
            "LIBVIRT_AUTOSTART": "0",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={self.home}/no-bus",
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={self.home}/no-bus",
        }
        binary = scratch.home / "berth-agent"
        if not binary.exists():
            shutil.copy(AGENT_BIN, binary)
        self._agent = [binary, "--config", self.home / "agent.toml", "--state-dir", self.home / "state"]

        self.write("config/libvirt/libvirtd.conf", f'host_uuid = "{self.uuid}"\n')
        self.write("config/libvirt/qemu.conf", 'stdio_handler = "file"\nsecurity_driver = "none"\n')
        self.write("nova.conf", f"[compute]\ncpu_shared_set = {CPU_LIST}\n")
        self.write("sys/devices/system/cpu/online", CPU_LIST)
        for cpu in CPUS:
            self.write(f"sys/devices/system/cpu/cpu{cpu}/topology/core_siblings_list", CPU_LIST)
            self.write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", str(cpu))
        self.write("etc/empty", "")

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if USER:
            for each in (path, *(folder for folder in path.parents if folder.is_relative_to(self.home))):
                os.chown(each, USER.pw_uid, USER.pw_gid)
        return path

    def configure(self, berth, url=None):
        if not (self.home / "token").exists():
            token = berth.post("/v1/tokens", {"name": self.name, "scope": "samples", "host": self.uuid})
            self.write("token", token["token"])
        paths = {"token_file": self.home / "token", "libvirt_run_dir": self.run_dir, "hook": self.hook}
        paths |= {"libvirt_uri": self.uri, "sysfs": self.home / "sys"}
        lines = [f'urls = ["{url or berth.url}"]', f'nova_conf = ["{self.home}/nova.conf"]', "interval_s = 1"]
        lines.append("isolate = true")
        self.write("agent.toml", "\n".join(lines + [f'{key} = "{value}"' for key, value in paths.items()]))

    def install_hook(self):
        script = (ROOT / "packaging/agent/hook").read_text()
        script = script.replace("/usr/bin/berth-agent hook", " ".join(map(str, [*self._agent, "hook"])))
        self.write(self.hook, script.replace("/usr/bin/berth-agent", str(self._agent[0]))).chmod(0o755)

    def start_libvirt(self):
        unshare = ["unshare", "--mount"] + ([] if USER else ["--map-current-user", "--keep-caps"])
        script = 'mount --bind "$0" /etc/libvirt && exec "$@"'
        drop = [*(AS_USER or ["setpriv"]), "--inh-caps=-all", "--ambient-caps=-all", "--pdeathsig=KILL"]
        command = [*unshare, "sh", "-c", script, self.home / "etc", *drop, "libvirtd"]
        self.socket.unlink(missing_ok=True)
        self._processes.start(f"{self.name}-libvirtd", *command, env=self.env)
        self._processes.wait_until(f"{self.name}-libvirtd", self.socket.exists)
        self.virsh("list")

    def start_agent(self):
        return self._processes.start(f"{self.name}-agent", *self._agent, "run", env=self.env, user=USER)

    def kill_agent(self):
        self._processes.kill(f"{self.name}-agent")

    def agent(self, *words):
        return run(*AS_USER, *self._agent, *words, env=self.env, cwd=self.home)

    def virsh(self, *words):
        return run(*AS_USER, "virsh", "--connect", self.uri, *words, env=self.env, cwd=self.home, timeout=300)

    def define(self, name, vcpus=1, more=""):
        """Returns the instance's uuid."""
        instance = str(uuid.uuid4())
        xml = DOMAIN.format(name=name, uuid=instance, vcpus=vcpus, cpus=CPU_LIST, more=more)
        self.virsh("define", self.write(f"{name}.xml", xml))
        return instance

    def pid(self, name):
        return int((self.run_dir / f"{name}.pid").read_text())

    def vcpu_threads(self, name):
        status = ElementTree.parse(self.run_dir / f"{name}.xml")
        return [int(vcpu.get("pid")) for vcpu in status.findall("vcpus/vcpu")]

    def vcpus(self, name):
        """Each vCPU's CPUs, as the kernel has them."""
        return [os.sched_getaffinity(thread) for thread in self.vcpu_threads(name)]

    def cpus(self, name):
        """Where any of the guest's threads may run, the emulator's too."""
        found = set()
        for thread in psutil.Process(self.pid(name)).threads():
            with contextlib.suppress(ProcessLookupError):
                found |= os.sched_getaffinity(thread.id)
        return found

    def close(self):
        """QEMU leaves its parent, so ending libvirtd would not end the guests."""
        self.kill_agent()
        for pid_file in self.run_dir.glob("*.pid"):
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(int(pid_file.read_text()))
                if process.name().startswith("qemu") and str(self.home) in " ".join(process.cmdline()):
                    process.kill()
        self._processes.kill(f"{self.name}-libvirtd")
        # Any escort ends once the agent no longer pins.
        (self.home / "state/pinning").unlink(missing_ok=True)
