"""A real OpenStack control plane on loopback, with fake hypervisors, and the means to break it."""

import contextlib
import json
import secrets
import shutil
import signal
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from xmlrpc.client import ServerProxy

import pymysql

from harness import settings
from harness.paths import BIN, ROOT
from harness.processes import Processes, free_ports, is_alive
from harness.startup import PROXIED, Startup
from harness.waiting import wait_for

KEPT = ROOT / ".cache/lab"
PATHS = {"keystone": "/v3", "nova": "/v2.1"}
REPLICAS = ("berth1", "berth2")
SHIM_DEADLINE_S = 10
SCHEDULER_STARTED = "Starting scheduler node"


@dataclass(frozen=True)
class HostSpec:
    name: str
    cell: str = "cell1"
    vcpus: int = 8
    ram_gib: int = 32
    disk_gb: int = 1000
    hypervisor_version: int = 1000
    pci_devices: int = 0


FLEET = (
    *(HostSpec(f"h{n:02}") for n in range(1, 9)),
    HostSpec("h09", "cell2", hypervisor_version=2000),
    HostSpec("h10", "cell2", pci_devices=2),
)


class Lab:
    """Everything but Berth, which `harness.deployment` starts afresh for each test."""

    ask_first = False

    def __init__(self, home):
        manifest = json.loads((home / "lab.json").read_text())
        self.home, self.etc, self.logs = home, home / "etc", home / "logs"
        self.clouds_yaml = self.etc / "clouds.yaml"
        self.token_file = self.etc / "berth.token"
        self.ports, self.password = manifest["ports"], manifest["password"]
        self.hosts = [HostSpec(**host) for host in manifest["hosts"]]
        self.cells = sorted({host.cell for host in self.hosts})
        self.processes = Processes(home, self.logs, outlive_us=manifest["keep"])

    @classmethod
    def start(cls, hosts=FLEET, *, nova_conf=None, keep=False):
        """`nova_conf` is {section: {option: value}}. With `keep`, the lab outlives this process."""
        home = Path(tempfile.mkdtemp(prefix="berth-lab-"))
        (home / "etc").mkdir()
        (home / "logs").mkdir()
        names = ["mariadb", "epmd", "erlang", "amqp", "postgres", "standby", *settings.WSGI_APPS, *REPLICAS]
        names += [f"{name}-proxy" for name in PROXIED] + sorted({host.cell for host in hosts})
        with free_ports(names) as ports:
            manifest = {"ports": ports, "password": secrets.token_hex(12), "keep": keep}
            (home / "lab.json").write_text(json.dumps({**manifest, "hosts": [asdict(h) for h in hosts]}))
            lab = cls(home)
            try:
                settings.write_all(lab, nova_conf or {})
                lab._write_shim_settings({})
                Startup(lab).run()
            except BaseException:
                print(f"The lab did not start. Its logs are in {lab.save_logs()}", file=sys.stderr)
                lab.stop()
                raise
        if keep:
            KEPT.unlink(missing_ok=True)
            KEPT.symlink_to(home)
        return lab

    @classmethod
    def kept(cls):
        """The lab that `make cloud-up` left running, or None."""
        if not KEPT.exists():
            return None
        lab = cls(KEPT.resolve())
        if lab.processes.find("mariadb"):
            return lab
        lab.stop()
        return None

    def stop(self):
        self.processes.kill_all()
        shutil.rmtree(self.home)

    def save_logs(self):
        return shutil.copytree(self.logs, ROOT / ".cache/cloud-logs" / self.home.name, dirs_exist_ok=True)

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}{PATHS.get(name.removesuffix('-proxy'), '')}"

    def db_url(self, name):
        return f"mysql+pymysql://{name}:{self.password}@127.0.0.1:{self.ports['mariadb']}/{name}"

    def bus_url(self, cell):
        return f"rabbit://nova:{self.password}@127.0.0.1:{self.ports['amqp']}/{cell}"

    def nova_configs(self, *extra):
        return [word for name in ("nova", *extra) for word in ("--config-file", self.etc / f"{name}.conf")]

    def sql(self, *statements):
        with pymysql.connect(unix_socket=str(self.home / "mariadb.sock"), user="root") as db:
            for statement in statements:
                db.query(statement)

    # Breaking things

    def set_fault(self, host, step, kind):
        """Make a hypervisor "fail" or "stall" at a step, or work again with None.

        The steps are "spawn" and "precheck" on a destination, "copy_disk" and "copy_memory" on a source.
        """
        self._hypervisor(host).set_fault(host.name, step, kind)

    def wait_for_stall(self, host, step):
        wait_for(f"{step} to stall on {host.name}", lambda: self._hypervisor(host).stalled(host.name, step))

    def audit(self, host):
        """Make a host report its usage and inventory now. The lab runs none of Nova's periodic tasks."""
        self._hypervisor(host).audit(host.name)

    def audit_with_cpu_ratio(self, host, ratio):
        """Audit as a nova-compute would that had just started with `cpu_allocation_ratio` set."""
        self._hypervisor(host).audit_with_cpu_ratio(host.name, ratio)

    def clear_faults(self):
        for cell in self.cells:
            ServerProxy(self.url(cell)).clear_faults()

    def forget_failures(self):
        for cell in self.cells:
            ServerProxy(self.url(cell)).forget()

    @contextlib.contextmanager
    def cell_down(self, cell):
        """Lock Nova out of a cell's database."""
        self.sql(f"ALTER USER {cell}@'127.0.0.1' ACCOUNT LOCK", f"KILL USER {cell}")
        try:
            yield
        finally:
            self.sql(f"ALTER USER {cell}@'127.0.0.1' ACCOUNT UNLOCK")

    def _hypervisor(self, host):
        cell = next(spec.cell for spec in self.hosts if spec.name == host.name)
        return ServerProxy(self.url(cell), allow_none=True)

    # The scheduler

    def configure_shim(self, **options):
        """Set [berth] to the lab's defaults and these options, by SIGHUP if that is a change."""
        if not self._write_shim_settings(options):
            return
        scheduler = self.processes.find("scheduler")
        workers, logged = scheduler.children(), len(self.processes.log("scheduler"))
        scheduler.send_signal(signal.SIGHUP)

        def reloaded():
            """Under eventlet each worker rereads the file. Under native threads it is replaced."""
            log = self.processes.log("scheduler")[logged:]
            replaced = not any(map(is_alive, workers)) and log.count(SCHEDULER_STARTED) >= len(workers)
            return replaced or all(f" {worker.pid} INFO oslo_config.cfg" in log for worker in workers)

        wait_for("the scheduler to reload", reloaded)

    def restart_shim(self, **options):
        """`configure_shim` by a new scheduler, for an option that each worker must have from its start."""
        self._write_shim_settings(options)
        self.restart_scheduler()

    @contextlib.contextmanager
    def scheduler_with(self, shim, nova_conf=None):
        """Run a scheduler on the shim that is installed in a folder, and perhaps on another nova.conf."""
        self.restart_scheduler(shim=shim, nova_conf=nova_conf)
        try:
            assert list(shim.glob("nova_berth/__pycache__/scheduler.*")), "Nova imported another shim"
            yield
        finally:
            self.restart_scheduler()

    @contextlib.contextmanager
    def scheduler_on_eventlet(self):
        self.restart_scheduler(eventlet=True)
        try:
            yield
        finally:
            self.restart_scheduler()

    def restart_scheduler(self, **options):
        self.processes.kill("scheduler")
        started = self.schedulers_started()
        self.start_scheduler(**options)
        self.processes.wait_until("scheduler", lambda: self.schedulers_started() > started)

    def start_scheduler(self, *, eventlet=False, shim=None, nova_conf=None):
        env = {"OS_NOVA_DISABLE_EVENTLET_PATCHING": not eventlet}
        if shim:
            env |= {"PYTHONPATH": shim, "PYTHONDONTWRITEBYTECODE": ""}
        configs = ("--config-file", nova_conf) if nova_conf else self.nova_configs("shim")
        self.processes.start("scheduler", BIN / "nova-scheduler", *configs, env=env)

    def _write_shim_settings(self, options):
        path = self.etc / "shim.conf"
        before = path.read_text() if path.exists() else None
        urls = ",".join(map(self.url, REPLICAS))
        defaults = {"urls": urls, "token_file": self.token_file, "deadline": SHIM_DEADLINE_S}
        defaults["ask_first"] = self.ask_first
        settings.write_ini(path, {"berth": {**defaults, **options}})
        return path.read_text() != before

    def schedulers_started(self):
        return self.processes.log("scheduler").count(SCHEDULER_STARTED)
