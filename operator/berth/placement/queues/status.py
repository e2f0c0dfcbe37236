"""What is said of the waiting jobs: why each waits, its position and its estimated start."""

from collections.abc import Iterator, Mapping, Set

from berth.placement.changes import Changes
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.groups import Group
from berth.placement.preemption.options import AttemptOptions
from berth.placement.queues.estimates import Estimator
from berth.placement.queues.forecast import Forecast, Outlook, outlook_at, positions
from berth.placement.queues.line import Line
from berth.placement.rejections import Rejection


class QueueStatus:
    def __init__(self, lines: Mapping[str, Line], changes: Changes) -> None:
        self._lines = lines
        self._stale = changes.stale_status
        self._cause_changed = changes.cause_changed
        self._findings = changes.findings
        self.forecast = Forecast()
        # What single jobs' estimates raised. Whoever reports them empties it.
        self.errors: list[Exception] = []
        # For each ticket that isn't simply waiting its turn.
        self.causes: dict[str, Rejection] = {}

    def set_causes(self, causes: Mapping[str, Rejection]) -> None:
        for key in self.causes.keys() - causes.keys():
            del self.causes[key]
            self._cause_changed(key)
        for key, cause in causes.items():
            self.set_cause(key, cause)

    def set_cause(self, key: str, cause: Rejection) -> None:
        before = self.causes.get(key)
        if before is not cause and (before is None or before.identity() != cause.identity()):
            self.causes[key] = cause
            self._cause_changed(key)

    def forget(self, key: str) -> None:
        self.causes.pop(key, None)
        self.forecast.shown.pop(key, None)

    def outlooks(self, keys: Set[str], finder: SeatFinder, given: AttemptOptions) -> dict[str, Outlook]:
        """For those of these jobs that are in line, worked out afresh and at once."""
        in_line = {key: position for key, position in self._positions(finder, given.now) if key in keys}
        if not in_line:
            return {}
        estimator = self._estimator(finder, given)
        for _ in estimator.steps():
            if in_line.keys() <= estimator.starts.keys():
                break
        return {key: outlook_at(position, estimator.starts.get(key)) for key, position in in_line.items()}

    def advance_forecast(self, finder: SeatFinder, given: AttemptOptions) -> None:
        changed = self.forecast.advance(
            lambda: self._estimator(finder, given), lambda: self._positions(finder, given.now), given.now
        )
        self._stale.update((Group, key) for key in changed)

    def _positions(self, finder: SeatFinder, now: float) -> Iterator[tuple[str, int]]:
        return positions(finder.cluster.nodes, self._lines, self.causes, now)

    def _estimator(self, finder: SeatFinder, given: AttemptOptions) -> Estimator:
        return Estimator(finder, self._lines, self._findings, given, self.errors)
