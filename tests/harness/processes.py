"""Child processes that are known by name, logged to a file each, and ended by pid."""

import contextlib
import os
import random
import signal
import socket
import subprocess

import psutil

from harness.waiting import wait_for


class Processes:
    """Pids are kept on disk with their start times, so a later run can end them and never a stranger."""

    def __init__(self, home, logs, *, outlive_us=False):
        self._pids = home / "pids"
        self._pids.mkdir(exist_ok=True)
        self._home = home
        self._logs = logs
        self._outlive_us = outlive_us

    def start(self, name, *command, env=None, cwd=None, user=None):
        """Call from the main thread: the kernel sends the death signal when the starting thread ends."""
        wrapper = ["setpriv"]
        if user:
            wrapper += [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        if not self._outlive_us:
            wrapper += ["--pdeathsig=KILL"]
        # Whatever cloud or database the developer's shell points at must stay out of reach.
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("OS_", "PG", "BERTH_", "DATABASE_"))
        }
        with open(self._logs / f"{name}.log", "ab") as log:
            child = subprocess.Popen(
                [*wrapper, *map(str, command)],
                env={**inherited, "no_proxy": "127.0.0.1", **{k: str(v) for k, v in (env or {}).items()}},
                cwd=cwd or self._home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self._pids / name).write_text(f"{child.pid} {_start_tick(child.pid)}")
        return child

    def finish(self, name, child):
        """Wait for a command that is meant to succeed and exit."""
        if child.wait(timeout=600) != 0:
            raise RuntimeError(f"{name} failed:\n{self.log(name)[-3000:]}")

    def run(self, name, *command, **options):
        self.finish(name, self.start(name, *command, **options))

    def find(self, name):
        """The running process of that name, or None."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
            pid, tick = (self._pids / name).read_text().split()
            if _start_tick(pid) == tick and is_alive(process := psutil.Process(int(pid))):
                return process
        return None

    def wait_until(self, name, condition):
        """Wait for a server to come up, and fail at once if it exits."""

        def up():
            if not self.find(name):
                raise RuntimeError(f"{name} exited:\n{self.log(name)[-3000:]}")
            return condition()

        return wait_for(f"{name} to be ready", up, limit_s=600, every_s=0.1)

    def log(self, name):
        return (self._logs / f"{name}.log").read_text(errors="replace")

    def stop(self, name):
        """SIGTERM, as systemd sends it. Returns the exit status."""
        if not (process := self.find(name)):
            return None
        process.terminate()
        return process.wait(120)

    def kill(self, name):
        """kill -9 of the process and all its descendants."""
        if not (process := self.find(name)):
            return
        family = [process]
        with contextlib.suppress(psutil.NoSuchProcess):
            # A stopped parent cannot replace the children that are being listed.
            process.suspend()
            family += process.children(recursive=True)
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        wait_for(f"{name} to die", lambda: not any(map(is_alive, family)), every_s=0.01)
        # Postgres takes a zombie's pid for a running server.
        with contextlib.suppress(ChildProcessError):
            os.waitpid(process.pid, 0)

    def kill_all(self):
        for pid_file in self._pids.iterdir():
            self.kill(pid_file.name)


def is_alive(process):
    try:
        # A process shows as a zombie once its first thread has gone, while the others still hold its ports.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def _start_tick(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[19]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def free_ports(names):
    """Name a block of free loopback ports, claimed against other labs until the caller's servers listen.

    The blocks lie below the kernel's ephemeral range, so no client takes the port of a stopped server.
    """
    size = 32
    for first in random.sample(range(20000, 32000, size), 100):
        with contextlib.ExitStack() as stack:
            claim, *others = (stack.enter_context(socket.socket()) for _ in range(len(names) + 1))
            try:
                for port, sock in enumerate([claim, *others], first):
                    sock.bind(("127.0.0.1", port))
            except OSError:
                continue
            for sock in others:
                sock.close()
            yield {name: port for port, name in enumerate(names, first + 1)}
            return
    raise RuntimeError("found no free block of loopback ports")
