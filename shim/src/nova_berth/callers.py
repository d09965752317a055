"""Threads that make calls for others, so that a caller can give up on time.

A socket's timeouts bound neither a name lookup nor a reply that trickles in.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
MOST_IDLE = 16


class Callers:
    """Starting a thread takes a tenth of a whole call, so some are kept. Make it after any fork."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Any]] = []

    def run(self, call: Callable[[], T], timeout_s: float) -> T:
        """Raises what `call` does, or TimeoutError."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=[inbox], name="berth-call", daemon=True).start()
        outcomes: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()
        inbox.put((call, outcomes))
        try:
            outcome = outcomes.get(timeout=timeout_s)
        except queue.Empty:
            raise TimeoutError(f"no answer in {timeout_s:.1f} s") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _serve(self, inbox: queue.SimpleQueue[Any]) -> None:
        stays = True
        while stays:
            call, outcomes = inbox.get()
            try:
                outcome = call()
            except Exception as error:
                outcome = error
            if stays := len(self._idle) < MOST_IDLE:
                self._idle.append(inbox)
            outcomes.put(outcome)
