"""Counts of one group's pods, kept as they come and go, so that no event walks a large gang."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from berth.placement.model import Phase, Pod

K = TypeVar("K")


def count_in(counts: dict[K, int], key: K, amount: int) -> None:
    """Leaves no count of 0 behind."""
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        del counts[key]


class _Kinds(Generic[K]):
    """One example of each kind of pod, and their number."""

    def __init__(self, kind_of: Callable[[Pod], K]) -> None:
        self._kind_of = kind_of
        self._kinds: dict[K, tuple[Pod, int]] = {}

    def count(self, pod: Pod, sign: int) -> None:
        kind = self._kind_of(pod)
        example, count = self._kinds.get(kind) or (pod, 0)
        if count + sign:
            self._kinds[kind] = example, count + sign
        else:
            del self._kinds[kind]

    def __iter__(self) -> Iterator[tuple[Pod, int]]:
        return iter(self._kinds.values())

    def __len__(self) -> int:
        return len(self._kinds)


def _as_placed(pod: Pod) -> Hashable:
    given = pod.allocation
    claimed = sum(each.part for each in pod.devices_borne()) if given and given.claims else None
    return pod.role, pod.shape, pod.phase, given and given.model, claimed, pod.stand_in and id(pod.labels)


def by_role(kinds: Iterable[tuple[Pod, int]]) -> Counter[str]:
    roles = Counter[str]()
    for pod, count in kinds:
        roles[pod.role] += count
    return roles


class Census:
    """Of the placed pods. An example stands for its role, shape, phase and the cards' worth, and no more."""

    def __init__(self) -> None:
        self.members = _Kinds(_as_placed)
        self.placeholders = _Kinds(_as_placed)
        self.nominated = _Kinds(_as_placed)
        self.overdue = 0
        # How many members each row has.
        self.rows: dict[int, int] = {}
        # Of any member so far.
        self.latest_start = 0.0
        self.placeholders_added = 0

    def count(self, pod: Pod, row: int, sign: int) -> None:
        if pod.held:
            (self.placeholders if pod.stand_in else self.nominated).count(pod, sign)
            self.placeholders_added += pod.stand_in and sign > 0
        elif pod.leaving:
            self.overdue += sign * pod.overdue
        else:
            self.members.count(pod, sign)
            count_in(self.rows, row, sign)
            self.latest_start = max(self.latest_start, pod.started)

    def held(self) -> list[tuple[Pod, int]]:
        return [*self.placeholders, *self.nominated]

    def holders(self) -> list[tuple[Pod, int]]:
        """All that makes up the gang's room."""
        return [*self.members, *self.held()]

    def running(self) -> int:
        return sum(count for pod, count in self.members if pod.phase is Phase.RUNNING)


class WaitingCensus:
    """Of the pods that wait."""

    def __init__(self) -> None:
        self.roles: dict[str, int] = {}
        self.priorities: dict[int, int] = {}
        # Those that may have a cause of their own to wait, or be woken by an object of their own.
        self.particular = 0
        # By uid: those that are new or have changed since the gang's last turn, and since it was last whole.
        self.untold: dict[str, Pod] = {}
        self.without_turn: dict[str, Pod] = {}
        self._created: dict[float, int] = {}
        # A heap, which may hold times that no pod has any more.
        self._ages: list[float] = []

    def count(self, pod: Pod, sign: int, *, particular: bool) -> None:
        count_in(self.roles, pod.role, sign)
        count_in(self.priorities, pod.priority, sign)
        count_in(self._created, pod.created, sign)
        self.particular += sign * particular
        if sign < 0:
            self.untold.pop(pod.uid, None)
            self.without_turn.pop(pod.uid, None)
            return
        self.untold[pod.uid] = self.without_turn[pod.uid] = pod
        heapq.heappush(self._ages, pod.created)
        if len(self._ages) > 2 * len(self._created):
            self._ages = sorted(self._created)

    def oldest(self) -> float:
        while self._ages[0] not in self._created:
            heapq.heappop(self._ages)
        return self._ages[0]
