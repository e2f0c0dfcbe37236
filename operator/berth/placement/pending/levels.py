"""The room of all nodes, as it is or without some victims, with the seats that it has for each need."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berth.placement.model import Pod
from berth.placement.pending.needs import Needs, Room
from berth.placement.pending.sites import Limits, Sites
from berth.placement.pending.slots import widen
from berth.placement.state.node_table import Ints, Mask, Rows


class Gain(NamedTuple):
    """What one node has got back."""

    # What it had free before, by column.
    before: Ints
    # By column, what it has now of each resource that it has more of; None if that is yet to be freed.
    resources: Mapping[int, int | None]
    cards: bool
    # It is new, or so changed that all its room counts.
    anew: bool


class Level:
    def __init__(self, needs: Needs, sites: Sites, may_go: Callable[[Pod], bool] | None = None) -> None:
        self._needs = needs
        self._sites = sites
        self._may_go = may_go
        self._everywhere = np.arange(sites.now.shape[1])
        self.room = self.read(self._everywhere)
        # By need. They are worked out when they are first asked for, and from then on kept in step.
        self._totals: Ints = np.zeros(needs.size, np.int64)
        self._known: Mask = np.zeros(needs.size, np.bool_)

    @property
    def limits(self) -> Limits:
        return self._sites.now if self._may_go is None else self._sites.when_empty

    def read(self, rows: Rows) -> Room:
        return self._needs.room_without(rows, self._may_go) if self._may_go else self._needs.free_room(rows)

    def forget(self, needs: Sequence[int] | Mask) -> None:
        if len(self._known) < self._needs.size:
            widen(self, self._needs.size, "_totals", "_known")
        self._known[needs] = False

    def follow(
        self, rows: Rows, after: Room, limits: Limits, gains: Sequence[Gain | None], helped: Mask
    ) -> list[int]:
        """`limits` are those from before, by site and place in `rows`.

        Marks in `helped` the sleepers that could use a gain, and returns the rows that had such a gain.
        """
        needs, before, useful = self._needs, self.room.take(rows), []
        self.room.put(rows, after)
        for at, (row, gain) in enumerate(zip(rows.tolist(), gains, strict=True)):
            then, now = before.take(slice(at, at + 1)), after.take(slice(at, at + 1))
            was_open, is_open = limits[:, at][needs.site], self.limits[:, row][needs.site]
            some = needs.might_fit(then, now, among=(was_open | is_open) > 0)
            if not len(some):
                continue
            both = Room(*(np.concatenate(pair) for pair in zip(then, now, strict=True)))
            had, has = needs.copies(some, both, np.stack([was_open[some], is_open[some]], axis=1)).T
            self._totals[some] += has - had
            if gain is not None:
                takes = (has > 0) & (needs.members[some] > 0)
                some, has = some[takes], has[takes]
                some = some[(is_open[some] > was_open[some]) | self._could_use(gain, some, has)]
                helped[needs.sleeper[some]] = True
                useful += [row] * bool(len(some))
        return useful

    def has_seats_for(self, sleepers: Mask) -> Mask:
        """Those of them whose every need is met by the sum over all nodes."""
        needs = self._needs
        asked = sleepers[needs.sleeper] & (needs.seats > 0)
        if len(new := (asked & ~self._known).nonzero()[0]):
            self._totals[new] = needs.totals(new, self.room, self.limits, self._everywhere)
            self._known[new] = True
        met = sleepers.copy()
        met[needs.sleeper[asked & (self._totals < needs.seats)]] = False
        return met

    def has_seats_on(self, rows: Rows, sleepers: Mask) -> Mask:
        needs = self._needs
        asked = (sleepers[needs.sleeper] & (needs.seats > 0)).nonzero()[0]
        short = needs.totals(asked, self.room, self.limits, rows) < needs.seats[asked]
        met = sleepers.copy()
        met[needs.sleeper[asked[short]]] = False
        return met

    def has_a_seat_on(self, rows: Rows, sleepers: Mask) -> Mask:
        """For any one member."""
        needs = self._needs
        asked = (sleepers[needs.sleeper] & (needs.members > 0)).nonzero()[0]
        met = np.zeros(len(sleepers), np.bool_)
        met[needs.sleeper[asked[needs.totals(asked, self.room, self.limits, rows) > 0]]] = True
        return met

    def _could_use(self, gain: Gain, some: Rows, copies: Ints) -> Mask:
        """More of a resource is of no use where there was enough for all the members that the node takes."""
        needs = self._needs
        if gain.anew:
            return np.ones(len(some), np.bool_)
        useful: Mask = needs.takes_cards[some] & gain.cards
        sleepers = needs.sleeper[some]
        for column, after in gain.resources.items():
            before, grain = gain.before[column], needs.grain[column, some]
            short = before < np.bincount(sleepers, copies * needs.requests[column, some])[sleepers]
            useful |= short if after is None else short & (before // grain < after // grain)
        return useful
