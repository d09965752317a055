"""Two Berth replicas on one Postgres, following a lab through proxies."""

import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path

from harness.berth import serve
from harness.lab import REPLICAS
from harness.paths import BERTH_BIN
from harness.postgres import Postgres
from harness.processes import Processes
from harness.proxy import Proxy
from harness.startup import PROXIED
from harness.waiting import wait_for

CONFIG = {"cloud": {"sync_interval_s": 1}}
# The first call of each kind of read, for `wait_for_reads`.
CHANGES = r"/servers/detail(?!.*marker=).*changes-since="
EVERYTHING = r"/servers/detail(?!.*(marker|changes-since|deleted)=)"


class Replica:
    """`api` calls this replica alone."""

    def __init__(self, deployment, name):
        self.name = name
        self.api = None
        self._deployment, self._processes, self._lab = deployment, deployment.processes, deployment.lab

    @property
    def process(self):
        return self._processes.find(self.name)

    def start(self, *, ready=True):
        deployment, port = self._deployment, self._lab.ports[self.name]
        state = deployment.state / self.name
        command = (BERTH_BIN, "serve", "--state-dir", state, "--config", deployment.config_file)
        self.api = serve(self._processes, self.name, port, *command, state=state, env=deployment.env)
        if ready:
            self.api.wait_ready()

    def kill(self):
        self._processes.kill(self.name)

    def log(self):
        return self._processes.log(self.name)


class Deployment:
    """`postgres` and the proxies `nova` and `placement` last for a run. `start` makes a new Berth on them."""

    def __init__(self, lab):
        assert BERTH_BIN.exists(), f"there is no {BERTH_BIN}: run `cargo build --workspace`, or set BERTH_BIN"
        self.lab = lab
        with contextlib.ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=lab.home)))
            self.state, self.config_file = home / "state", home / "berth.toml"
            self.processes = Processes(home, lab.logs)
            stack.callback(self.processes.kill_all)
            self.nova, self.placement = (
                stack.enter_context(contextlib.closing(Proxy(lab.ports[f"{name}-proxy"], lab.ports[name])))
                for name in PROXIED
            )
            self.postgres = Postgres(self.processes, lab.ports, lab.password)
            stack.callback(self.postgres.destroy)
            self.postgres.create()
            self.close = stack.pop_all().close
        self.replicas = [Replica(self, name) for name in REPLICAS]

    def start(self, *, login=None, ready=True, **config):
        """Replace any running Berth by one with an empty database, and return its first replica's API.

        `config` is sections of Berth's configuration, and `login` the environment that names the cloud.
        """
        self.stop()
        self.postgres.start()
        shutil.rmtree(self.state, ignore_errors=True)
        self.nova.calls.clear()
        self.placement.calls.clear()
        lines = []
        for section in {**CONFIG, **config}:
            options = {**CONFIG.get(section, {}), **config.get(section, {})}
            lines += [f"[{section}]", *(f"{name} = {json.dumps(value)}" for name, value in options.items())]
        self.config_file.write_text("\n".join(lines) + "\n")
        login = login or {"OS_CLOUD": "berth", "OS_CLIENT_CONFIG_FILE": self.lab.clouds_yaml}
        self.env = {"DATABASE_URL": self.postgres.new_database(), **login}
        for replica in self.replicas:
            replica.start(ready=False)
        if ready:
            self.wait_ready()
        self.lab.token_file.write_text(self.replicas[0].api.token)
        return self.replicas[0].api

    def stop(self):
        for replica in self.replicas:
            replica.kill()

    def start_again(self):
        """After `stop`, on the same database."""
        for replica in self.replicas:
            replica.start()

    def wait_ready(self):
        for replica in self.replicas:
            replica.api.wait_ready()

    def wait_for_reads(self, pattern, times=2):
        """Wait for so many more Nova calls whose path matches. A second shows that the first is over."""
        calls, since = self.nova.calls, len(self.nova.calls)
        wait_for(
            f"Berth to read {pattern}",
            lambda: sum(bool(re.search(pattern, call.path)) for call in calls[since:]) >= times,
            every_s=0.05,
        )

    def leaders(self):
        return [replica for replica in self.replicas if replica.api.readiness().get("leader")]

    def leader(self):
        (leader,) = wait_for("a leader", self.leaders)
        return leader
