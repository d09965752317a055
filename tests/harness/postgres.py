"""The Postgres that Berth's replicas share, with a crash and a standby to hand."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness.waiting import wait_for


class Postgres:
    def __init__(self, processes, ports, password):
        self._processes, self._ports, self._password = processes, ports, password
        self._bin = max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[4])
        ).parent
        # Postgres refuses root, and another user cannot enter the lab's folder.
        self._user = pwd.getpwnam("postgres") if os.geteuid() == 0 else None
        self._home = Path(tempfile.mkdtemp(prefix="berth-postgres-"))
        if self._user:
            shutil.chown(self._home, self._user.pw_uid)
        self._names = (f"data{n}" for n in itertools.count())
        self._data = self._home / next(self._names)

    def create(self):
        (self._home / "password").write_text(self._password)
        (self._home / "password").chmod(0o644)
        options = (
            "--username=berth",
            "--auth=password",
            "--pwfile=password",
            "--encoding=UTF8",
            "--no-locale",
        )
        self._run("initdb", *options, "--no-sync", self._data)
        self.start()

    def destroy(self):
        self.kill()
        self._processes.kill("standby")
        shutil.rmtree(self._home)

    def new_database(self):
        self.query("DROP DATABASE IF EXISTS berth WITH (FORCE)")
        self.query("CREATE DATABASE berth")
        return self._url("berth")

    def query(self, sql):
        done = subprocess.run(
            [self._bin / "psql", "-XAtc", sql, self._url("postgres")], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self):
        if not self._processes.find("postgres"):
            self._serve("postgres", self._data)
            self._processes.wait_until("postgres", lambda: self.query("SELECT pg_is_in_recovery()") == "f")

    def kill(self):
        """An immediate shutdown: a crash to the data and the clients, which still frees the shared memory."""
        self._crash("postgres")

    def add_synchronous_standby(self):
        self._standby = self._home / next(self._names)
        copy = (
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            f"--dbname={self._url('postgres')}",
        )
        self._run("pg_basebackup", *copy, f"--pgdata={self._standby}")
        self._serve("standby", self._standby)
        self.query("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.query("SELECT pg_reload_conf()")
        wait_for("the standby", lambda: self.query("SELECT sync_state FROM pg_stat_replication") == "sync")

    def fail_over(self):
        """Lose the primary for good, and promote the standby at its address."""
        self.kill()
        self._crash("standby")
        self._data = self._standby
        self._serve("postgres", self._data)
        self._processes.wait_until("postgres", lambda: self.query("SELECT pg_promote()") == "t")

    def _crash(self, name):
        if server := self._processes.find(name):
            server.send_signal(signal.SIGQUIT)
            server.wait(120)

    def _serve(self, name, data):
        settings = ("--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off")
        command = (self._bin / "postgres", "-D", data, f"--port={self._ports[name]}", *settings)
        self._processes.start(name, *command, user=self._user, cwd=self._home)

    def _run(self, program, *arguments):
        self._processes.run(program, self._bin / program, *arguments, user=self._user, cwd=self._home)

    def _url(self, database):
        return f"postgres://berth:{self._password}@127.0.0.1:{self._ports['postgres']}/{database}"
