"""Installs and starts a lab's OpenStack services, from the files that `harness.settings` wrote."""

import json
import os
import sys
from dataclasses import asdict

from harness.api import Api
from harness.paths import BIN, PROGRAMS
from harness.processes import listens

# Berth finds a proxy at these services' internal endpoints.
PROXIED = ("nova", "placement")


class Startup:
    def __init__(self, lab):
        self.lab, self.etc, self.ports, self.processes = lab, lab.etc, lab.ports, lab.processes

    def run(self):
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
                self.lab.url("keystone"),
                "--bootstrap-internal-url",
                self.lab.url("keystone"),
            ),
            env={"OS_BOOTSTRAP_PASSWORD": self.lab.password},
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
        ports, data = self.ports, self.lab.home / "rabbitmq"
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
        common = ["--no-defaults", f"--datadir={self.lab.home / 'mariadb'}", "--innodb-log-file-size=16M"]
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
                f"--socket={self.lab.home / 'mariadb.sock'}",
                f"--init-file={init}",
            ),
            *("--bind-address=127.0.0.1", f"--port={self.ports['mariadb']}", "--skip-name-resolve"),
            *("--character-set-server=utf8", "--max-connections=1000"),
        )
        self.processes.wait_until("mariadb", (self.lab.home / "mariadb.sock").exists)
        self._wait_for_port("mariadb")
        for name in ("keystone", "placement", "glance", "nova_api", "cell0", *self.lab.cells):
            self.lab.sql(
                f"CREATE DATABASE {name}",
                f"GRANT ALL ON {name}.* TO {name}@'127.0.0.1' IDENTIFIED BY '{self.lab.password}'",
            )

    def _start_nova_schemas(self):
        cells = [
            {
                "name": cell,
                "database": self.lab.db_url(cell),
                "bus": "none:///" if cell == "cell0" else self.lab.bus_url(cell),
                "hosts": [host.name for host in self.lab.hosts if host.cell == cell],
            }
            for cell in ("cell0", *self.lab.cells)
        ]
        command = (sys.executable, PROGRAMS / "cells.py", *self.lab.nova_configs())
        return self.processes.start("cells", *command, env={"LAB_CELLS": json.dumps(cells)})

    def _start_wsgi(self, name):
        env = {f"OS_{name.upper()}_CONFIG_DIR": self.etc, "PYTHONPATH": PROGRAMS}
        self.processes.start(name, BIN / "gunicorn", env=env, cwd=self.etc / name)

    def _fill_catalog(self):
        keystone = Api.of_cloud("admin", self.lab.clouds_yaml).keystone
        project = keystone.create("project", name="service", domain_id="default")["id"]
        roles = {role["name"]: role["id"] for role in keystone.get("/roles")["roles"]}
        for name in ("services", "berth"):
            user = keystone.create("user", name=name, password=self.lab.password, domain_id="default")["id"]
            for role in ("admin", "service"):
                keystone.put(f"/projects/{project}/users/{user}/roles/{roles[role]}")
        types = {"nova": "compute", "placement": "placement", "glance": "image", "neutron": "network"}
        for name, service_type in types.items():
            service = keystone.create("service", name=name, type=service_type)["id"]
            internal = f"{name}-proxy" if name in PROXIED else name
            for interface, url in (("public", self.lab.url(name)), ("internal", self.lab.url(internal))):
                keystone.create(
                    "endpoint", service_id=service, interface=interface, url=url, region_id="RegionOne"
                )

    def _start_nova(self):
        processes = self.processes
        # The first cell shares the API's message bus, so its conductor is also the top one.
        for cell in self.lab.cells:
            processes.start(f"{cell}-conductor", BIN / "nova-conductor", *self.lab.nova_configs(cell))
        for cell in self.lab.cells:
            name = f"{cell}-conductor"
            processes.wait_until(name, lambda name=name: "Starting conductor node" in processes.log(name))
            hosts = json.dumps([asdict(host) for host in self.lab.hosts if host.cell == cell])
            processes.start(
                f"{cell}-computes",
                *(sys.executable, PROGRAMS / "computes.py", *self.lab.nova_configs(cell)),
                env={"LAB_HOSTS": hosts, "LAB_CONTROL_PORT": self.ports[cell]},
            )
        self.lab.start_scheduler()
        self._start_wsgi("nova")
        for cell in self.lab.cells:
            self._wait_for_port(f"{cell}-computes", cell)
        processes.wait_until("scheduler", self.lab.schedulers_started)
        for name in ("nova", "glance"):
            self._wait_for_port(name)

    def _wait_for_port(self, process, port=None):
        self.processes.wait_until(process, lambda: listens(self.ports[port or process]))
