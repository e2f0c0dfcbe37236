"""When each node was closed, which excuses a job that loses its room there."""

import math
from collections.abc import Iterable

from benchmarks.job_lives.judge import Change
from berth.api import names
from berth.cluster.raw import dig, name_of
from tests.support.auditor import duration, moment

# How far behind a leader's view can be: its watches may be silenced twice in a row.
STALE_SECONDS = 10


class Closures:
    def __init__(self) -> None:
        self._cordoned: set[str] = set()
        self._until: dict[str, float] = {}
        # By node: its last window, and when that was announced.
        self.windows: dict[str, tuple[str, float]] = {}

    def apply(self, change: Change) -> None:
        name, until = name_of(change.body), -math.inf
        if change.gone or dig(change.body, "spec", "unschedulable"):
            self._cordoned.add(name)
        elif name in self._cordoned:
            self._cordoned.remove(name)
            until = change.time
        if window := dig(change.body, "metadata", "annotations", names.MAINTENANCE):
            start, _, length = window.partition("/")
            until = max(until, moment(start) + duration(length))
            if self.windows.get(name, ("",))[0] != window:
                self.windows[name] = window, change.time
        self._until[name] = max(until, self._until.get(name, until))

    def any_since(self, nodes: Iterable[str], since: float) -> bool:
        return any(
            name in self._cordoned or self._until.get(name, -math.inf) + STALE_SECONDS >= since
            for name in nodes
        )
