"""A folder outside the checkout in which to install and run things, as an operator would."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from harness.berth import Berth
from harness.processes import Processes, free_ports, listens


def run(*command, **options):
    """What a command that must succeed wrote, to both streams."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(list(map(str, command)), text=True, **streams, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


class Scratch:
    def __init__(self, home, ports):
        self.home, self.ports = home, ports
        self.processes = Processes(home, home)

    @classmethod
    @contextlib.contextmanager
    def open(cls):
        # Not pytest's folder, which a service user could not enter.
        with (
            tempfile.TemporaryDirectory(prefix="berth-scratch-") as home,
            free_ports(["berth", "prometheus"]) as ports,
        ):
            scratch = cls(Path(home), ports)
            scratch.home.chmod(0o711)
            try:
                yield scratch
            finally:
                scratch.stop("berth")
                scratch.processes.kill_all()

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def serve(self, *command, state, **options):
        """Start a `berth serve` whose state folder is `state`, and return its API when it is ready."""
        port = self.ports["berth"]
        self.processes.start("berth", *command, "--listen", f"127.0.0.1:{port}", **options)
        self.processes.wait_until("berth", lambda: listens(port) and (state / "admin.token").exists())
        berth = Berth(self.url("berth"), (state / "admin.token").read_text().strip())
        berth.wait_ready()
        return berth

    def stop(self, name):
        """SIGTERM, as systemd sends it. Returns the exit status."""
        if not (process := self.processes.find(name)):
            return None
        process.terminate()
        return process.wait(120)
