"""The work that is expected to end, and the room that it leaves. All the heads of one review share it."""

from collections.abc import Iterator, Mapping
from itertools import tee
from typing import NamedTuple

from berth.placement.gangs.groups import Group, Needed, beyond_minimum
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
        self._endings: dict[bool, list[Ending]] = {}
        self._openings: dict[tuple[bool, str], Iterator[Opening]] = {}
        self._spare: dict[bool, dict[str, Ending]] = {}

    def in_order(self, *, predicts: bool) -> list[Ending]:
        if predicts not in self._endings:
            self._endings[predicts] = self._cluster.ledger(ExpectedEnds).in_order(self.now, predicts=predicts)
        return self._endings[predicts]

    def spare(self, *, predicts: bool) -> dict[str, Ending]:
        """The jobs that have or may get pods beyond their minimum, each with only those pods."""
        if predicts not in self._spare:
            catalog, spare = self._cluster.catalog, {}
            for ending in self.in_order(predicts=predicts):
                group, needed = catalog.get(Group, ending.key), catalog.get(Needed, ending.key)
                if group and group.queue and (pods := beyond_minimum(self._cluster, group)):
                    spare[ending.key] = ending._replace(pods={pod.uid: pod for pod in pods})
                elif needed and needed.min_member < sum(
                    each.count for each in needed.pod_sets if not each.later
                ):
                    spare[ending.key] = ending._replace(pods={})
            self._spare[predicts] = spare
        return self._spare[predicts]

    def openings(self, *, predicts: bool, but_for: str) -> Iterator[Opening]:
        """In order, and worked out only as far as anyone reads. Don't read on inside a trial."""
        endings = self.in_order(predicts=predicts)
        others = [each for each in endings if each.key != but_for]
        key = predicts, but_for if len(others) < len(endings) else ""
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
