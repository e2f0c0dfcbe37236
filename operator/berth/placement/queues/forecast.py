"""The positions and estimates that are shown. To spare the API server they move only when well off."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from berth.placement.queues.estimates import Estimator, Start
from berth.placement.queues.line import Line
from berth.placement.rejections import SET_ASIDE, Rejection
from berth.placement.state.node_table import NodeTable

_EXACT_POSITIONS = 10
_TOLERANCE = 0.2
_LEAST_SHIFT = 60.0
# With more tickets a forecast takes longer, so it is made less often.
_TICKETS_A_SECOND = 250
_TICKETS_A_STEP = 50
# The same for an estimator's work, which then takes about a tenth of the time.
_WORK_A_SECOND = 30


class Outlook(NamedTuple):
    position: int | None = None
    start: float | None = None
    # Whether the start rests on predicted run times.
    predicted: bool = False


def outlook_at(position: int, start: Start | None) -> Outlook:
    return Outlook(position, *start) if start else Outlook(position)


def positions(
    nodes: NodeTable, lines: Mapping[str, Line], causes: Mapping[str, Rejection], now: float
) -> Iterator[tuple[str, int]]:
    """For each ticket that could ever start, by key, as the lines stand now."""

    def could_start(key: str) -> bool:
        return key not in causes or causes[key].reason not in SET_ASIDE

    waiting = [
        [each.key for each in line.in_order(nodes, now) if could_start(each.key)] for line in lines.values()
    ]
    return ((key, position) for keys in waiting for position, key in enumerate(keys, 1))


class Forecast:
    """It is made in short steps, so that a long queue holds up no release.

    Positions are cheap and starts are not, so several readings of the lines may share one set of starts.
    """

    def __init__(self) -> None:
        self.shown: dict[str, Outlook] = {}
        # Whether the queues have had news since each was last worked out, and when it may be again.
        self._positions_stale = self._starts_stale = False
        self._positions_at = self._starts_at = -math.inf
        self._starts: Mapping[str, Start] = {}
        self._starts_expire = math.inf
        self._estimating: tuple[Estimator, Iterator[None]] | None = None
        self._reading: Iterator[tuple[str, int]] | None = None
        self._read: set[str] = set()

    def note_news(self) -> None:
        self._positions_stale = self._starts_stale = True

    def turn_off(self) -> None:
        """For a scheduler whose status nobody reads."""
        self._positions_at = self._starts_at = math.inf

    def next_due(self) -> float | None:
        if self._estimating or self._reading:
            return -math.inf
        due = min(self._positions_at if self._positions_stale else math.inf, self._starts_due())
        return due if due < math.inf else None

    def _starts_due(self) -> float:
        return self._starts_at if self._starts_stale else max(self._starts_at, self._starts_expire)

    def advance(
        self, estimate: Callable[[], Estimator], read: Callable[[], Iterator[tuple[str, int]]], now: float
    ) -> list[str]:
        """Returns the keys whose outlook has changed."""
        if self._reading is None:
            if self._estimating is None and now >= self._starts_due():
                # First, so that an exception can't recur at once.
                self._starts, self._starts_stale, self._starts_expire = {}, False, math.inf
                self._positions_stale, self._starts_at = True, now + 1
                estimator = estimate()
                self._estimating = estimator, estimator.steps()
            if self._estimating:
                estimator, steps = self._estimating
                for _ in steps:
                    return []
                self._estimating, self._starts = None, estimator.starts
                self._starts_at = now + max(1, estimator.work / _WORK_A_SECOND)
                self._starts_expire = estimator.expires if estimator.starts else math.inf
            self._positions_stale, self._read = False, set()
            self._reading = read()
        return self._show(dict(islice(self._reading, _TICKETS_A_STEP)), now)

    def _show(self, batch: Mapping[str, int], now: float) -> list[str]:
        self._read |= batch.keys()
        changed = []
        for key, position in batch.items():
            fresh = outlook_at(position, self._starts.get(key))
            if _is_well_off(self.shown.get(key, Outlook()), fresh, now):
                self.shown[key] = fresh
                changed.append(key)
        if len(batch) < _TICKETS_A_STEP:
            self._reading, self._positions_at = None, now + max(1, len(self._read) / _TICKETS_A_SECOND)
            for key in self.shown.keys() - self._read:
                del self.shown[key]
                changed.append(key)
        return changed


def _is_well_off(shown: Outlook, fresh: Outlook, now: float) -> bool:
    if shown.position is None or fresh.position is None or (shown.start is None) != (fresh.start is None):
        return shown != fresh
    slack = 0 if fresh.position <= _EXACT_POSITIONS else _TOLERANCE * fresh.position
    if abs(shown.position - fresh.position) > slack or shown.predicted != fresh.predicted:
        return True
    if shown.start is None or fresh.start is None:
        return False
    return abs(shown.start - fresh.start) > max(_LEAST_SHIFT, _TOLERANCE * (fresh.start - now))
