"""Equivalent units that were turned down. The first is retried, and the next only if that one leaves."""

import heapq
from collections.abc import Hashable

from berth.placement.pending.lanes import Unit


class EquivalenceClass:
    __slots__ = ("cost", "key", "members", "order", "retried", "topics")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        # Those that wake it without a look at what it lacks.
        self.topics = frozenset[Hashable]()
        self.members: dict[str, Unit] = {}
        # A heap, which may hold units that have left.
        self.order: list[Unit] = []
        self.retried = ""
        # What its last try took, in tries at a plain pod; 0 if freed room is nothing to it.
        self.cost = 0

    def join(self, unit: Unit) -> None:
        if len(self.order) > 2 * len(self.members):
            self.order = sorted(self.members.values())
        self.members[unit.key] = unit
        heapq.heappush(self.order, unit)

    def first(self) -> Unit:
        while self.members.get(self.order[0].key) != self.order[0]:
            heapq.heappop(self.order)
        return self.order[0]
