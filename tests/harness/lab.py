"""A real OpenStack control plane on loopback, with fake hypervisors, and the means to break it."""

import contextlib
import json
import os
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
from harness.api import Api
from harness.paths import BIN, PROGRAMS, ROOT
from harness.processes import Processes, free_ports, is_alive, listens
from harness.waiting import wait_for

KEPT = ROOT / ".cache/lab"
PATHS = {"keystone": "/v3", "nova": "/v2.1"}
PROXIED = ("nova", "placement")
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
                lab._start_services()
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
        self._sql(f"ALTER USER {cell}@'127.0.0.1' ACCOUNT LOCK", f"KILL USER {cell}")
        try:
            yield
        finally:
            self._sql(f"ALTER USER {cell}@'127.0.0.1' ACCOUNT UNLOCK")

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

    @contextlib.contextmanager
    def scheduler_with(self, shim, nova_conf=None):
        """Run a scheduler on the shim that is installed in a folder, and perhaps on another nova.conf."""
        self.restart_scheduler(shim=shim, nova_conf=nova_conf)
        try:
            assert list(shim.glob("nova_berth/__pycache__/scheduler.*")), "Nova imported another shim"
            yield
        finally:
            self.restart_scheduler()

    def restart_scheduler(self, **options):
        self.processes.kill("scheduler")
        started = self._schedulers_started()
        self._start_scheduler(**options)
        self.processes.wait_until("scheduler", lambda: self._schedulers_started() > started)

    def _start_scheduler(self, *, eventlet=False, shim=None, nova_conf=None):
        env = {"OS_NOVA_DISABLE_EVENTLET_PATCHING": not eventlet}
        if shim:
            env |= {"PYTHONPATH": shim, "PYTHONDONTWRITEBYTECODE": ""}
        configs = ("--config-file", nova_conf) if nova_conf else self._nova_configs("shim")
        self.processes.start("scheduler", BIN / "nova-scheduler", *configs, env=env)

    def _write_shim_settings(self, options):
        path = self.etc / "shim.conf"
        before = path.read_text() if path.exists() else None
        urls = ",".join(map(self.url, REPLICAS))
        defaults = {"urls": urls, "token_file": self.token_file, "deadline": SHIM_DEADLINE_S}
        defaults["ask_first"] = self.ask_first
        settings.write_ini(path, {"berth": {**defaults, **options}})
        return path.read_text() != before

    def _schedulers_started(self):
        return self.processes.log("scheduler").count(SCHEDULER_STARTED)

    def _hypervisor(self, host):
        cell = next(spec.cell for spec in self.hosts if spec.name == host.name)
        return ServerProxy(self.url(cell), allow_none=True)

    def _sql(self, *statements):
        with pymysql.connect(unix_socket=str(self.home / "mariadb.sock"), user="root") as db:
            for statement in statements:
                db.query(statement)

    # Starting

    def _start_services(self):
        """Each step starts as soon as what it needs is there, to keep every core busy."""
        processes = self.processes
        self._start_rabbitmq()
        self._start_mariadb()
        nova_schemas = self._start_nova_schemas()
        keystone = (BIN / "keystone-manage", "--config-file", self.etc / "keystone.conf")
        processes.run("keystone-manage", *keystone, "db_sync")
        processes.run(
            "keystone-manage",
            *(*keystone, "bootstrap", "--bootstrap-region-id", "RegionOne"),
            *(
                "--bootstrap-public-url",
                self.url("keystone"),
                "--bootstrap-internal-url",
                self.url("keystone"),
            ),
            env={"OS_BOOTSTRAP_PASSWORD": self.password},
        )
        for name in ("keystone", "placement", "neutron"):
            self._start_wsgi(name)
        processes.run(
            "glance-manage", BIN / "glance-manage", "--config-file", self.etc / "glance-api.conf", "db_sync"
        )
        self._start_wsgi("glance")
        self._wait_for_port("keystone")
        self._fill_catalog()
        processes.finish("cells", nova_schemas)
        self._wait_for_port("rabbitmq", "amqp")
        self._start_nova()

    def _start_rabbitmq(self):
        ports, data = self.ports, self.home / "rabbitmq"
        data.mkdir()
        self.processes.start("epmd", "epmd", "-address", "127.0.0.1", "-port", ports["epmd"])
        # Else Erlang starts an epmd of its own, as a daemon.
        self._wait_for_port("epmd")
        env = {
            "HOME": data,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": ports["epmd"],
            "RABBITMQ_NODENAME": "lab@localhost",
            "RABBITMQ_DIST_PORT": ports["erlang"],
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": self.etc / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.etc / "rabbitmq-advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.etc / "rabbitmq.plugins",
            "RABBITMQ_MNESIA_BASE": data,
            "RABBITMQ_LOG_BASE": data,
            "RABBITMQ_LOGS": "-",
            # Without this the start script stays as the parent, and the server survives its death.
            "RABBITMQ_ALLOW_INPUT": "1",
            # One scheduler thread that never spins.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-noinput +S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        self.processes.start("rabbitmq", "/usr/lib/rabbitmq/bin/rabbitmq-server", env=env)

    def _start_mariadb(self):
        common = ["--no-defaults", f"--datadir={self.home / 'mariadb'}", "--innodb-log-file-size=16M"]
        # Commits need not reach the disk, and waiting for them is most of the time that a schema takes.
        common += ["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync", "--debug-no-sync"]
        # Only for the server: given a user, the install script hands it a folder of the system's MariaDB.
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        self.processes.run(
            "mariadb",
            *("mariadb-install-db", *common, "--skip-test-db", "--skip-name-resolve"),
            "--auth-root-authentication-method=normal",
        )
        # Root has no password, so it may come only through the socket in the lab's private folder.
        init = self.etc / "mariadb.sql"
        init.write_text("DELETE FROM mysql.global_priv WHERE host <> 'localhost';\nFLUSH PRIVILEGES;\n")
        self.processes.start(
            "mariadb",
            *(
                "/usr/sbin/mariadbd",
                *common,
                *as_root,
                f"--socket={self.home / 'mariadb.sock'}",
                f"--init-file={init}",
            ),
            *("--bind-address=127.0.0.1", f"--port={self.ports['mariadb']}", "--skip-name-resolve"),
            *("--character-set-server=utf8", "--max-connections=1000"),
        )
        self.processes.wait_until("mariadb", (self.home / "mariadb.sock").exists)
        self._wait_for_port("mariadb")
        for name in ("keystone", "placement", "glance", "nova_api", "cell0", *self.cells):
            self._sql(
                f"CREATE DATABASE {name}",
                f"GRANT ALL ON {name}.* TO {name}@'127.0.0.1' IDENTIFIED BY '{self.password}'",
            )

    def _start_nova_schemas(self):
        cells = [
            {
                "name": cell,
                "database": self.db_url(cell),
                "bus": "none:///" if cell == "cell0" else self.bus_url(cell),
                "hosts": [host.name for host in self.hosts if host.cell == cell],
            }
            for cell in ("cell0", *self.cells)
        ]
        command = (sys.executable, PROGRAMS / "cells.py", *self._nova_configs())
        return self.processes.start("cells", *command, env={"LAB_CELLS": json.dumps(cells)})

    def _start_wsgi(self, name):
        env = {f"OS_{name.upper()}_CONFIG_DIR": self.etc, "PYTHONPATH": PROGRAMS}
        self.processes.start(name, BIN / "gunicorn", env=env, cwd=self.etc / name)

    def _fill_catalog(self):
        keystone = Api.of_cloud("admin", self.clouds_yaml).keystone
        project = keystone.create("project", name="service", domain_id="default")["id"]
        roles = {role["name"]: role["id"] for role in keystone.get("/roles")["roles"]}
        for name in ("services", "berth"):
            user = keystone.create("user", name=name, password=self.password, domain_id="default")["id"]
            for role in ("admin", "service"):
                keystone.put(f"/projects/{project}/users/{user}/roles/{roles[role]}")
        types = {"nova": "compute", "placement": "placement", "glance": "image", "neutron": "network"}
        for name, service_type in types.items():
            service = keystone.create("service", name=name, type=service_type)["id"]
            internal = f"{name}-proxy" if name in PROXIED else name
            for interface, url in (("public", self.url(name)), ("internal", self.url(internal))):
                keystone.create(
                    "endpoint", service_id=service, interface=interface, url=url, region_id="RegionOne"
                )

    def _start_nova(self):
        processes = self.processes
        # The first cell shares the API's message bus, so its conductor is also the top one.
        for cell in self.cells:
            processes.start(f"{cell}-conductor", BIN / "nova-conductor", *self._nova_configs(cell))
        for cell in self.cells:
            name = f"{cell}-conductor"
            processes.wait_until(name, lambda name=name: "Starting conductor node" in processes.log(name))
            hosts = json.dumps([asdict(host) for host in self.hosts if host.cell == cell])
            processes.start(
                f"{cell}-computes",
                *(sys.executable, PROGRAMS / "computes.py", *self._nova_configs(cell)),
                env={"LAB_HOSTS": hosts, "LAB_CONTROL_PORT": self.ports[cell]},
            )
        self._start_scheduler()
        self._start_wsgi("nova")
        for cell in self.cells:
            self._wait_for_port(f"{cell}-computes", cell)
        processes.wait_until("scheduler", self._schedulers_started)
        for name in ("nova", "glance"):
            self._wait_for_port(name)

    def _nova_configs(self, *extra):
        return [word for name in ("nova", *extra) for word in ("--config-file", self.etc / f"{name}.conf")]

    def _wait_for_port(self, process, port=None):
        self.processes.wait_until(process, lambda: listens(self.ports[port or process]))
