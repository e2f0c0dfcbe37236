"""The positions and estimates that are shown. To spare the API server they move only when well off."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from berth.placement.queues.estimates import Estimator, Start
from berth.placement.queues.line import Line
from berth.placement.queues.starts import TOLERANCE, Starts, has_moved
from berth.placement.rejections import SET_ASIDE, Rejection
from berth.placement.state.node_table import NodeTable

_EXACT_POSITIONS = 10
# With more tickets a forecast takes longer, so it is made less often.
_TICKETS_A_SECOND = 250
_TICKETS_A_STEP = 50
# Each release moves a dozen positions, and each is a write. After many, the next reading waits a little.
_CHANGES_A_SECOND = 4
_LONGEST_PAUSE = 10.0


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
        self._starts = Starts()
        # Whether the queues have had news since the positions were last read, and when they may be again.
        self._positions_stale = False
        self._positions_at = -math.inf
        self._reading: Iterator[tuple[str, int]] | None = None
        self._read: set[str] = set()
        self._moves = 0

    def note_news(self) -> None:
        self._positions_stale = True
        self._starts.note_news()

    def turn_off(self) -> None:
        """For a scheduler whose status nobody reads."""
        self._positions_at = math.inf
        self._starts.turn_off()

    def next_due(self) -> float | None:
        if self._reading:
            return -math.inf
        due = min(self._positions_at if self._positions_stale else math.inf, self._starts.next_due())
        return due if due < math.inf else None

    def advance(
        self, estimate: Callable[[], Estimator], read: Callable[[], Iterator[tuple[str, int]]], now: float
    ) -> list[str]:
        """Returns the keys whose outlook has changed."""
        if self._reading is None:
            if now >= self._starts.next_due():
                self._positions_stale = True
                if not self._starts.advance(estimate, now):
                    return []
            self._positions_stale, self._read, self._moves = False, set(), 0
            self._reading = read()
        return self._show(dict(islice(self._reading, _TICKETS_A_STEP)), now)

    def _show(self, batch: Mapping[str, int], now: float) -> list[str]:
        self._read |= batch.keys()
        changed = []
        for key, position in batch.items():
            fresh = outlook_at(position, self._starts.known.get(key))
            if _is_well_off(self.shown.get(key, Outlook()), fresh, now):
                self._moves += key in self.shown
                self.shown[key] = fresh
                changed.append(key)
        if len(batch) < _TICKETS_A_STEP:
            pause = min(_LONGEST_PAUSE, self._moves / _CHANGES_A_SECOND)
            self._reading, self._positions_at = None, now + max(1, pause, len(self._read) / _TICKETS_A_SECOND)
            for key in self.shown.keys() - self._read:
                del self.shown[key]
                changed.append(key)
        return changed


def _is_well_off(shown: Outlook, fresh: Outlook, now: float) -> bool:
    if shown.position is None or fresh.position is None or (shown.start is None) != (fresh.start is None):
        return shown != fresh
    slack = 0 if fresh.position <= _EXACT_POSITIONS else TOLERANCE * fresh.position
    if abs(shown.position - fresh.position) > slack or shown.predicted != fresh.predicted:
        return True
    if shown.start is None or fresh.start is None:
        return False
    return has_moved(shown.start, fresh.start, now)
