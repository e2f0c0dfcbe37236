"""Of many sleepers that could use freed room, the first few in turn. The room may be gone after them."""

import numpy as np

from berth.placement.pending.lanes import Unit
from berth.placement.pending.slots import widen
from berth.placement.state.node_table import Floats, Mask, Rows

_FEWEST = 8


class FirstInTurn:
    def __init__(self) -> None:
        # By sleeper, what `Unit` sorts by, up to its name.
        self._keys: Floats = np.zeros((4, 0))
        self._per_lane = _FEWEST
        self._any_behind = False
        self._left = 0

    @property
    def runs_short(self) -> bool:
        """Whether a lane may have none left of those that were chosen, and others behind them."""
        return self._any_behind and self._left >= self._per_lane

    def widen(self, size: int) -> None:
        widen(self, size, "_keys")

    def add(self, slot: int, unit: Unit) -> None:
        self._keys[:, slot] = unit.new, unit.inverse_priority, unit.elastic, unit.created

    def note_turn(self) -> None:
        self._left += 1

    def choose(self, sleepers: Mask, lanes: Rows) -> Mask:
        """The first of each lane. If they all had their turn and more are wanted, it takes more at a time."""
        self._per_lane = 4 * self._per_lane if self.runs_short else _FEWEST
        self._left, self._any_behind = 0, False
        slots = np.flatnonzero(sleepers)
        if len(slots) <= self._per_lane:
            return sleepers
        slots = slots[np.lexsort((*self._keys[::-1, slots], lanes[slots]))]
        keys, lanes, places = self._keys[:, slots], lanes[slots], np.arange(len(slots))
        last = np.minimum(places, np.searchsorted(lanes, lanes) + self._per_lane - 1)
        chosen = np.zeros(len(sleepers), np.bool_)
        # Those that tie with the last go too, since their names decide.
        chosen[slots] = first = (keys == keys[:, last]).all(axis=0)
        self._any_behind = not np.all(first)
        return chosen
