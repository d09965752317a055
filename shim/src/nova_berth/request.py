"""What the shim remembers of one Nova request, and how it puts a question about it to Berth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nova import objects

from nova_berth import client, facts
from nova_berth.conf import CONF, mode_for
from nova_berth.rounds import Rounds


@dataclass
class Request:
    """Kept on the RequestSpec, which lives as long as the request. One filter object serves every request."""

    mode: str
    on_outage: str
    rounds: Rounds | None = None
    gave_up: bool = False
    # An outage has sent it to the open pool, and its later rounds do not wait for Berth again.
    in_pool: bool = False
    weights: dict[str, int] = field(default_factory=dict)
    # Sees the next question first, and may add to it or answer it.
    intercept: Callable[[dict[str, Any]], client.Decision | None] | None = None

    @classmethod
    def of(cls, spec: objects.RequestSpec) -> Request:
        if not hasattr(spec, "_berth"):
            spec._berth = cls(mode_for(spec.project_id), CONF.berth.on_outage)
        request: Request = spec._berth
        return request

    def ask(self, question: dict[str, Any], deadline_s: float) -> client.Decision:
        intercept, self.intercept = self.intercept, None
        if intercept and (decision := intercept(question)):
            return decision
        question["shim"] = {"mode": self.mode, "on_outage": self.on_outage}
        question["scheduler"] = facts.of_scheduler()
        boot_depends_on_it = self.mode == "enforce" and self.on_outage != "pass"
        return client.shared(CONF.berth.ca_file).decide(question, deadline_s, retry=boot_depends_on_it)
