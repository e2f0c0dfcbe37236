"""The classes that sleep until they could use a change, and the slow round that keeps their causes true."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.pending.classes import EquivalenceClass
from berth.placement.pending.hopes import Hopes, Outdated, can_be_indexed
from berth.placement.rejections import Change, Rejection

# Tries at a plain pod: about 0.5% of a core.
_REFRESHED_PER_SECOND = 16
_FRESH_SECONDS = 10.0


class Stirred(NamedTuple):
    soon: Sequence[EquivalenceClass] = ()
    later: Sequence[EquivalenceClass] = ()
    back_to_sleep: Sequence[EquivalenceClass] = ()


class _Entry(NamedTuple):
    slot: int
    # Of its last try: the time, and how often room had been freed.
    tried_at: float
    frees: int


class Sleepers:
    def __init__(self, finder: SeatFinder) -> None:
        self._finder = finder
        self.usable = can_be_indexed(finder)
        self._hopes: Hopes | None = None
        # In the order of their last try.
        self._entries: OrderedDict[EquivalenceClass, _Entry] = OrderedDict()
        self._by_slot: dict[int, EquivalenceClass] = {}
        self._topics: set[Hashable] = set()
        self._new_victims = False
        self._frees = 0
        self._next_refresh = -math.inf
        self._limits_seen = True
        # What went wrong with the index. Its sleepers were all woken instead.
        self.errors: list[Exception] = []

    @property
    def has_news(self) -> bool:
        return bool(self._topics) or (self._hopes is not None and self._hopes.first_in_turn.runs_short)

    def note_turn(self) -> None:
        """A sleeper has had its turn, or is gone."""
        if self._hopes is not None:
            self._hopes.first_in_turn.note_turn()

    def note(self, topic: Hashable) -> None:
        if self._hopes is not None:
            self._topics.add(topic)
            self._frees += topic is Change.ROOM

    def expect_victims(self) -> None:
        self._new_victims = self._hopes is not None

    def keep(self, alike: EquivalenceClass, now: float) -> bool:
        """For a class whose member was just turned down: whether what it lacks is still on file."""
        entry = self._entries.get(alike)
        if entry is None or self._hopes is None or self._hopes.is_awake(entry.slot):
            self.discard(alike)
            return False
        self._entries[alike] = _Entry(entry.slot, now, self._frees)
        self._entries.move_to_end(alike)
        return True

    def add(self, alike: EquivalenceClass, gang: Gang, why: Rejection, now: float) -> bool:
        """Right after `catch_up`. Says whether the index follows all that stands in its way."""
        if self._hopes is None:
            self._hopes = Hopes(self._finder)
        slot = self._hopes.add(alike.first(), gang, why)
        self._entries[alike], self._by_slot[slot] = _Entry(slot, now, self._frees), alike
        return not self._hopes.is_vague(slot)

    def discard(self, alike: EquivalenceClass) -> None:
        if (entry := self._entries.pop(alike, None)) and self._hopes is not None:
            del self._by_slot[entry.slot]
            self._hopes.remove(entry.slot)

    def catch_up(self) -> Stirred:
        topics, self._topics = self._topics, set()
        new_victims, self._new_victims = self._new_victims, False
        if self._hopes is None or (topics and not self._entries):
            return self._start_over()
        try:
            stir = self._hopes.catch_up(topics, new_victims=new_victims)
        except Outdated:
            return self._start_over()
        except Exception as error:
            self.errors.append(error)
            return self._start_over()
        if stir is None:
            return Stirred()
        self._limits_seen = False
        return Stirred(*([self._by_slot[slot] for slot in slots] for slots in stir))

    def misinformed(self) -> list[EquivalenceClass]:
        """Those that were told of a quota which no longer stands in their way."""
        if self._limits_seen or self._hopes is None:
            return []
        self._limits_seen = True
        return [self._by_slot[slot] for slot in self._hopes.told_of_a_lifted_limit()]

    def stale(self) -> Iterator[EquivalenceClass]:
        """Those that have slept through freed room, so that their causes may be wrong. Oldest first."""
        for alike, entry in self._entries.items():
            if entry.frees == self._frees:
                return
            yield alike

    def next_refresh(self) -> float | None:
        if (oldest := next(self.stale(), None)) is None:
            return None
        return max(self._next_refresh, self._due(oldest))

    def to_refresh(self, now: float) -> list[EquivalenceClass]:
        batch, cost = [], 0
        for alike in self.stale() if now >= self._next_refresh else ():
            if cost >= _REFRESHED_PER_SECOND or now < self._due(alike):
                break
            batch.append(alike)
            cost += alike.cost
        if batch:
            self._next_refresh = now + max(1, cost / _REFRESHED_PER_SECOND)
        return batch

    def _due(self, alike: EquivalenceClass) -> float:
        return self._entries[alike].tried_at + max(_FRESH_SECONDS, alike.cost / _REFRESHED_PER_SECOND)

    def _start_over(self) -> Stirred:
        everyone, self._hopes = list(self._entries), None
        self._entries.clear()
        self._by_slot.clear()
        return Stirred(everyone)
