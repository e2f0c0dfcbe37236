"""The units that wait: which is tried next, and what wakes those that were turned down."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.gangs.groups import Group
from berth.placement.model.dra import ResourceClaim
from berth.placement.model.timers import Timers
from berth.placement.pending.classes import EquivalenceClass
from berth.placement.pending.lanes import Lanes, Rank, Unit
from berth.placement.pending.sleepers import Sleepers
from berth.placement.rejections import Change, Rejection
from berth.placement.reservations.reservations import Reservation

__all__ = ["Backlog", "Failure", "Unit"]

# In tries at a plain pod. A backlog that costs no more is simply tried again, which keeps its causes fresh.
FEW = 16
# After so many retries in vain with no pause, no unit gets a second one ahead of new work.
_MOST_IN_VAIN = 64
# Retries that were put off get their turns in batches of this cost, and new work may come between.
_BATCH = 16
_CHANGES = frozenset(Change)


class Failure(NamedTuple):
    """A try at a gang that holds no room."""

    gang: Gang
    why: Rejection
    # In tries at a plain pod.
    cost: int


class Backlog:
    def __init__(self, lane_of: Callable[[Unit], str], rank: Rank, finder: SeatFinder) -> None:
        """Units take turns in order within a lane; the lane that ranks lowest goes next.

        A lane's rank must not fall but with a change to its units or with `Change.ROOM`.
        """
        self._rank = rank
        self._units: dict[str, Unit] = {}
        self._ready = Lanes(lane_of)
        self._classes: dict[Hashable, EquivalenceClass] = {}
        self._class_of: dict[str, EquivalenceClass] = {}
        self._by_topic: dict[Hashable, set[EquivalenceClass]] = {}
        self.sleepers = Sleepers(finder)
        self._cost = 0
        self._timers = Timers()
        self._now = 0.0
        # The retries that have left their class, and the one whose turn it is.
        self._woken: set[str] = set()
        self._retrying = ""
        # Since there was last a pause: the units that were retried in vain, and how often in all.
        self._in_vain: set[str] = set()
        self._times_in_vain = 0
        # To be retried when nobody has a turn, each with whether all its members are.
        self._put_off: dict[EquivalenceClass, bool] = {}
        self._in_order = True

    def __contains__(self, key: str) -> bool:
        return key in self._units

    def unit(self, key: str) -> Unit:
        return self._units[key]

    def units(self) -> list[Unit]:
        return list(self._units.values())

    def add(self, unit: Unit) -> None:
        self._leave_class(unit.key)
        self._units[unit.key] = unit
        self._ready.add(unit)

    def discard(self, key: str) -> None:
        if self._units.pop(key, None):
            self._ready.discard(key)
            self._leave_class(key)

    def park(
        self,
        unit: Unit,
        topics: frozenset[Hashable],
        until: float | None,
        signature: Hashable = None,
        failure: Failure | None = None,
    ) -> None:
        """Of the units with one signature only the first is retried, and its result stands for all."""
        self.discard(unit.key)
        key = unit.key if signature is None else (signature, topics)
        if (alike := self._classes.get(key)) is None:
            alike = self._classes[key] = EquivalenceClass(key)
        alike.join(unit)
        self._units[unit.key] = unit
        self._class_of[unit.key] = alike
        self._timers.set(unit.key, until)
        if unit.key == self._retrying:
            self._in_vain.add(unit.key)
            self._times_in_vain += 1
        if not self.sleepers.keep(alike, self._now):
            self._file(alike, topics, failure if Change.ROOM in topics else None)
        self._back_to_sleep(alike)

    def wake(self, *topics: Any) -> None:
        for topic in topics:
            if isinstance(topic, Change) or topic is Reservation:
                self.sleepers.note(topic)
            if topic is Change.ROOM:
                self._ready.rerank()
            for alike in list(self._by_topic.get(topic, ())):
                # A changed object, such as a policy, may tell apart units that were alike.
                # Their own group, which has news at each bind of a sweep, can't.
                own_group = len(alike.members) > 1 and isinstance(topic, tuple) and topic[0] is Group
                self._wake(alike, whole=not (own_group or isinstance(topic, Change)))

    def wake_all(self) -> None:
        """Also sorts the units into their lanes anew."""
        self._ready.rerank()
        for unit in list(self._units.values()):
            self.add(unit)

    def wake_due(self, now: float) -> None:
        self._now = now
        while (key := self._timers.pop_due(now)) is not None:
            self.add(self._units[key])

    def next_due(self) -> float | None:
        return self._timers.next_due()

    def first(self) -> Unit | None:
        if self.sleepers.has_news:
            self._catch_up()
        if (unit := self._ready.first(self._rank)) is None:
            self._times_in_vain = 0
            self._in_vain.clear()
            self._woken.clear()
        return unit

    def pop(self) -> Unit | None:
        """The caller parks it again or lets it go."""
        if unit := self.first():
            self._retrying = unit.key if unit.key in self._woken or unit.key in self._class_of else ""
            self._woken.discard(unit.key)
            self.discard(unit.key)
        return unit

    def resume(self) -> bool:
        """When nobody has a turn, gives one to a few that were put off. Says whether there were any."""
        for alike in self.sleepers.misinformed():
            self._postpone(alike, whole=False)
        if not self._put_off:
            return False
        if not self._in_order:
            # The last in order come first, since a dictionary is quick to give up its end.
            by_turn = sorted(self._put_off.items(), key=lambda each: each[0].first(), reverse=True)
            self._put_off, self._in_order = dict(by_turn), True
        cost = 0
        while self._put_off and cost < _BATCH:
            alike, whole = self._put_off.popitem()
            cost += alike.cost or 1
            self._retry(alike, whole=whole)
        return True

    def refresh(self, classes: Iterable[EquivalenceClass]) -> bool:
        """Gives these a turn that can't start them, to learn today's cause. Says whether there were any."""
        classes = list(classes)
        for alike in classes:
            self._retry(alike, whole=False)
        return bool(classes)

    def _file(self, alike: EquivalenceClass, topics: frozenset[Hashable], failure: Failure | None) -> None:
        cost = failure.cost if failure else 0
        self._cost, alike.cost = self._cost + cost - alike.cost, cost
        if failure and self._cost > FEW and self.sleepers.usable:
            self._catch_up()
            followed = self.sleepers.add(alike, failure.gang, failure.why, self._now)
            # Others' claims concern it only through their devices, and it has a topic for each of its own.
            topics -= _CHANGES | {ResourceClaim, Reservation} if followed else _CHANGES
        self._subscribe(alike, topics)

    def _subscribe(self, alike: EquivalenceClass, topics: frozenset[Hashable]) -> None:
        for topic in alike.topics - topics:
            self._by_topic[topic].discard(alike)
            if not self._by_topic[topic]:
                del self._by_topic[topic]
        for topic in topics - alike.topics:
            self._by_topic.setdefault(topic, set()).add(alike)
        alike.topics = topics

    def _catch_up(self) -> None:
        soon, later, back_to_sleep = self.sleepers.catch_up()
        for alike in back_to_sleep:
            self._back_to_sleep(alike)
        for alike in later:
            self._postpone(alike, whole=False)
        for alike in soon:
            self._wake(alike, whole=False)

    def _wake(self, alike: EquivalenceClass, *, whole: bool) -> None:
        if self._times_in_vain > _MOST_IN_VAIN and alike.first().key in self._in_vain:
            self._postpone(alike, whole=whole)
        else:
            self._retry(alike, whole=whole)

    def _postpone(self, alike: EquivalenceClass, *, whole: bool) -> None:
        self._in_order &= alike in self._put_off
        self._put_off[alike] = whole or self._put_off.get(alike, False)

    def _retry(self, alike: EquivalenceClass, *, whole: bool) -> None:
        if whole:
            self._woken.update(alike.members)
            for unit in list(alike.members.values()):
                self.add(unit)
        elif not alike.retried:
            self._retry_first(alike)

    def _retry_first(self, alike: EquivalenceClass) -> None:
        retried = alike.first()
        alike.retried = retried.key
        self._ready.add(retried)

    def _back_to_sleep(self, alike: EquivalenceClass) -> None:
        self._ready.discard(alike.retried)
        alike.retried = ""
        if not self._put_off.get(alike):
            self._put_off.pop(alike, None)

    def _leave_class(self, key: str) -> None:
        if (alike := self._class_of.pop(key, None)) is None:
            return
        self._timers.set(key, None)
        del alike.members[key]
        self.sleepers.note_turn()
        if not alike.members:
            del self._classes[alike.key]
            self._subscribe(alike, frozenset())
            self.sleepers.discard(alike)
            self._put_off.pop(alike, None)
            self._cost -= alike.cost
        elif alike.retried == key:
            self._retry_first(alike)
