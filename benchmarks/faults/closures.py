"""When each node was closed, which excuses a job that loses its room there."""

import math
from collections.abc import Iterable

from benchmarks.job_lives.judge import Change
from berth.api import names
from berth.cluster.raw import dig, name_of
from tests.support.auditor import duration, moment

# How far behind a leader's view can be: its watches may be silenced twice in a row.
_STALE_SECONDS = 10
# The same in renewals of the Lease, which stop while the API server doesn't answer.
STALE_RENEWALS = 16


class Closures:
    def __init__(self) -> None:
        self._cordoned: set[str] = set()
        self._until: dict[str, float] = {}
        self.renewals = 0
        # By node: its last window, and how often the Lease had been renewed when that was announced.
        self.windows: dict[str, tuple[str, int]] = {}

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
                self.windows[name] = window, self.renewals
        self._until[name] = max(until, self._until.get(name, until))

    def any_since(self, nodes: Iterable[str], since: float) -> bool:
        return any(
            name in self._cordoned or self._until.get(name, -math.inf) + _STALE_SECONDS >= since
            for name in nodes
        )
