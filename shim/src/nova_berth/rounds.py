"""Follows one Nova request through its scheduling rounds.

Nova filters once for each instance of a multi-create, and once more to pick alternates. It shows each round
only the hosts that survived the round before, and never says which host it chose.
"""

from __future__ import annotations

from typing import Any

from nova import objects
from nova.scheduler.host_manager import HostState

from nova_berth import facts


class Rounds:
    def __init__(self, spec: objects.RequestSpec, hosts: list[HostState]) -> None:
        self._request = facts.of_request(spec)
        # A move keeps the num_instances of the boot that made the server.
        self._total = 1 if facts.is_move(spec) else spec.num_instances
        # Looking takes as long as Berth's ranking does, and tells nothing about one plain VM.
        if self._total > 1 or self._request["resources"].keys() - {"DISK_GB"}:
            self._request["one_per_host"] |= facts.claims_nested_providers(hosts)
        self._first = [(host, host.num_instances) for host in hosts]
        self._instances: list[str] = []

    def offer(self, survivors: list[HostState]) -> list[HostState]:
        """The survivors, and the first round's hosts that this request has not used.

        Nova's other filters passed those, and nothing about them has changed since. Hard affinity is the
        exception: the first instance's host is then the only lawful one.
        """
        if not self._instances or self._request.get("group", {}).get("policy") == "affinity":
            return survivors
        survived = {host.uuid for host in survivors}
        return [host for host, before in self._first if host.uuid in survived or host.num_instances == before]

    def next_question(self, instance: str, hosts: list[HostState]) -> dict[str, Any]:
        """The body of this round's call."""
        # The round that picks alternates repeats the last instance.
        count = 0 if instance in self._instances else max(self._total - len(self._instances), 1)
        question = {**self._request, **facts.of_hosts(hosts), "instance": instance, "count": count}
        if self._instances:
            question["placed"] = {
                host.uuid: host.num_instances - before
                for host, before in self._first
                if host.num_instances > before
            }
        self._instances.append(instance)
        return question
