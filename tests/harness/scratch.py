"""A folder outside the checkout in which to install and run things, as an operator would."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from harness.berth import serve
from harness.paths import BERTH_BIN
from harness.processes import Processes, free_ports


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
        berth = serve(self.processes, "berth", self.ports["berth"], *command, state=state, **options)
        berth.wait_ready()
        return berth

    def start_berth(self):
        """The built Berth, following no cloud. Started again, it finds what it had stored."""
        state = self.home / "state"
        return self.serve(BERTH_BIN, "serve", "--state-dir", state, state=state)

    def stop(self, name):
        return self.processes.stop(name)
