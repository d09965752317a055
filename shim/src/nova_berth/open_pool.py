"""Lets unprotected projects boot in the open pool while no replica of Berth answers.

Berth grants a list of hosts and a list of projects, and treats a grant as live until it hears that a later
one has replaced it. That must be true of every worker, and stay true after a restart. So the grant is one
file that all workers read each time, and it is on disk before Berth is told.

Each use is written down first, under the lock that a new grant needs. So the call that confirms a new grant
also brings every VM that was placed under the old ones.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nova import objects
from nova.scheduler.host_manager import HostState
from oslo_log import log as logging

from nova_berth import client, facts
from nova_berth.conf import CONF

LOG = logging.getLogger(__name__)

BOOTS_AT_ONCE = 100
# Berth will hold each host that a VM was offered, so a large pool is sampled.
HOSTS_OFFERED = 20
# Only Berth's filter can keep what these promise.
GUARANTEES = "berth:cpu"


class State:
    """A folder that all the workers of one scheduler share."""

    def __init__(self) -> None:
        self._folder = Path(CONF.berth.state_dir)
        self._id, self._grant = self._folder / "id.json", self._folder / "grant.json"
        # The id moves here, so that a late farewell cannot end a later grant.
        self._leaving, self._synced = self._folder / "leaving.json", self._folder / "synced"

    def has_joined(self) -> bool:
        return os.path.exists(self._id)

    def is_in_use(self) -> bool:
        return self.has_joined() or os.path.exists(self._leaving)

    def is_due(self) -> bool:
        """Unless another worker has just called."""
        last = self._synced.stat().st_mtime if self._synced.exists() else 0
        interval: float = CONF.berth.sync_interval
        return abs(time.time() - last) >= interval

    def admit(self, spec: objects.RequestSpec, hosts: list[HostState]) -> list[HostState]:
        request = facts.of_request(spec)
        with self._locked("grant.lock"):
            grant = _read(self._grant)
            if not grant or not self.has_joined() or _plain(spec.project_id) not in grant["projects"]:
                return []
            granted = set(grant["hosts"])
            hosts = [host for host in hosts if host.uuid in granted]
            most = max(HOSTS_OFFERED, spec.num_instances)
            hosts = random.sample(hosts, most) if len(hosts) > most else hosts
            if hosts:
                boot = {key: request[key] for key in ("request", "project", "operation")}
                boot |= {"id": str(uuid.uuid4()), "instance": spec.instance_uuid}
                _write(self._folder / f"boot-{boot['id']}.json", {**boot, "hosts": [h.uuid for h in hosts]})
            return hosts

    def sync(self) -> None:
        """One worker at a time, or a slow reply could replace a later grant that Berth knows to be here."""
        with contextlib.suppress(BlockingIOError), self._locked("sync.lock", fcntl.LOCK_NB):
            while self._call():
                pass
            self._synced.touch()

    def _call(self) -> bool:
        """Whether there is more to tell."""
        wanted: bool = CONF.berth.on_outage == "open_pool"
        with self._locked("grant.lock"):
            if not (wanted and self.has_joined()):
                self._grant.unlink(missing_ok=True)
                if self.has_joined():
                    self._id.replace(self._leaving)
                _flush(self._folder)
            leaving = self._leaving.exists()
            if not (wanted or leaving):
                return False
            if not (leaving or self.has_joined()):
                _write(self._id, str(uuid.uuid4()))
            grant, untold = _read(self._grant), sorted(self._folder.glob("boot-*.json"))
        telling, more = untold[:BOOTS_AT_ONCE], len(untold) > BOOTS_AT_ONCE
        own, *boots = map(self._read_whole, [self._leaving if leaving else self._id, *telling])
        body = {"id": own, "name": CONF.host, "boots": boots}
        if not more:
            body |= {"has": grant and grant["serial"], "leaving": leaving}
        answer = client.shared(CONF.berth.ca_file).post("open-pool/sync", body, CONF.berth.deadline)
        for boot in telling:
            boot.unlink()
        if leaving and not more:
            self._leaving.unlink()
            return wanted
        if answer["grant"] and not leaving:
            with self._locked("grant.lock"):
                _write(self._grant, answer["grant"])
            return True
        return more

    def _read_whole(self, path: Path) -> Any:
        """A grant that cannot be renewed must not stay in use."""
        if (value := _read(path)) is None:
            self._grant.unlink(missing_ok=True)
            raise ValueError(f"{path} is damaged; remove it once no VM is being built in the open pool")
        return value

    @contextlib.contextmanager
    def _locked(self, name: str, flags: int = 0) -> Iterator[None]:
        # Nothing under the grant's lock may yield: a green thread that waits for it stops its whole process.
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / name).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | flags)
            yield


def admit(spec: objects.RequestSpec, hosts: list[HostState]) -> list[HostState]:
    """Those of `hosts` that this VM may use without Berth. Any doubt refuses it."""
    try:
        if any(key.lower().startswith(GUARANTEES) for key in spec.flavor.extra_specs):
            return []
        return State().admit(spec, hosts)
    except Exception:
        LOG.exception("Cannot use the open pool", instance_uuid=spec.instance_uuid)
        return []


def keep_in_sync() -> None:
    """Starts this process's thread. Nova builds its filters before it forks, so a request must do this."""
    if CONF.berth.on_outage == "open_pool" or _had_joined(CONF.berth.state_dir):
        _start(os.getpid())


@functools.cache
def _had_joined(_state_dir: str) -> bool:
    return State().is_in_use()


@functools.cache
def _start(_pid: int) -> None:
    threading.Thread(target=_sync_for_ever, name="berth-open-pool", daemon=True).start()


def _sync_for_ever() -> None:
    failing = False
    while True:
        try:
            if (state := State()).is_due():
                state.sync()
            failing = False
        except Exception as error:
            if not failing:
                LOG.warning("Cannot renew the open pool's grant, so new rules stay pending: %r", error)
            failing = True
        time.sleep(CONF.berth.sync_interval)


def _plain(project: str) -> str:
    """As Berth spells it."""
    try:
        return uuid.UUID(project).hex
    except ValueError:
        return project


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _write(path: Path, value: Any) -> None:
    """Whole or not at all, and durable on return."""
    new = path.with_name("new.tmp")
    new.write_text(json.dumps(value))
    _flush(new)
    new.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
