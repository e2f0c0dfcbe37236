"""The work that is expected to end, and the room that it leaves. All the heads of one review share it."""

import math
from collections.abc import Iterator, Mapping
from itertools import tee
from typing import NamedTuple

from berth.placement.gangs.groups import Group, Members, Needed, Progress, beyond_minimum
from berth.placement.reservations.runtimes import Ending, ExpectedEnds
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import NodeState


class Opening(NamedTuple):
    """What a node has free once so many endings are over."""

    endings: int
    state: NodeState
    free: Mapping[str, int]


class Endings:
    def __init__(self, cluster: Cluster, now: float) -> None:
        self.now = now
        self._cluster = cluster
        self._groups, self._needed = cluster.catalog.all(Group), cluster.catalog.all(Needed)
        self._members = cluster.ledger(Members)
        self._next_overrun: dict[bool, float] = {}
        self._endings: dict[bool, list[Ending]] = {}
        self._openings: dict[tuple[bool, str], Iterator[Opening]] = {}
        self._spare: dict[bool, dict[str, Ending]] = {}

    def in_order(self, *, predicts: bool) -> list[Ending]:
        if predicts not in self._endings:
            self._endings[predicts] = self._cluster.ledger(ExpectedEnds).in_order(self.now, predicts=predicts)
        return self._endings[predicts]

    def of_others(self, key: str, *, predicts: bool) -> list[Ending]:
        """Don't change the result."""
        endings = self.in_order(predicts=predicts)
        has_own = self._members.of(key) or self._members.held(key)
        return [each for each in endings if each.key != key] if has_own else endings

    def spare(self, *, predicts: bool) -> dict[str, Ending]:
        """The jobs that have or may get pods beyond their minimum, each with only those pods."""
        if predicts not in self._spare:
            found = map(self._spare_of, self.in_order(predicts=predicts))
            self._spare[predicts] = {each.key: each for each in found if each}
        return self._spare[predicts]

    def _spare_of(self, ending: Ending) -> Ending | None:
        group, needed = self._groups.get(ending.key), self._needed.get(ending.key)
        beyond = group and group.queue and len(self._members.of(ending.key)) > (needed or group).min_member
        if group and beyond and (pods := beyond_minimum(self._cluster, group)):
            return ending._replace(pods={pod.uid: pod for pod in pods})
        if needed and needed.min_member < sum([each.count for each in needed.pod_sets if not each.later]):
            return ending._replace(pods={})
        return None

    def next_overrun(self, *, predicts: bool) -> float:
        """When the next job that went ahead reaches its end."""
        if predicts not in self._next_overrun:
            progress = self._cluster.catalog.all(Progress)
            ahead = (
                each.end
                for each in self.in_order(predicts=predicts)
                if self.now < each.end < math.inf and each.key in progress and progress[each.key].backfilled
            )
            self._next_overrun[predicts] = next(ahead, math.inf)
        return self._next_overrun[predicts]

    def openings(self, *, predicts: bool, but_for: str) -> Iterator[Opening]:
        """In order, and worked out only as far as anyone reads. Don't read on inside a trial."""
        others = self.of_others(but_for, predicts=predicts)
        key = predicts, "" if others is self.in_order(predicts=predicts) else but_for
        self._openings[key], own = tee(self._openings.get(key) or self._work_out(others))
        return own

    def _work_out(self, endings: list[Ending]) -> Iterator[Opening]:
        latest: dict[str, dict[str, int]] = {}
        for count, ending in enumerate(endings, 1):
            for pod in ending.pods.values():
                state = self._cluster.nodes.states[pod.node]
                if state.node is None:
                    continue
                if (free := latest.get(pod.node)) is None:
                    free = {each: n - state.used.get(each, 0) for each, n in state.node.allocatable.items()}
                asked = pod.shape.requests
                latest[pod.node] = {each: n + asked.get(each, 0) for each, n in free.items()}
                yield Opening(count, state, latest[pod.node])
