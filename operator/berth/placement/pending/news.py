"""What has changed on each node since a reader last looked. Trials that were rolled back don't show."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import structs

from berth.placement.model import Node, Pod
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import NodeState

_EMPTY: tuple[str, Node | None, dict[str, Pod]] = ("", None, {})


class NodeNews(NamedTuple):
    row: int
    # The Node object then and now. Both are None for seats that lie on no node.
    before: Node | None
    node: Node | None
    # A pod that changed in more than its status is in both: as it was, and as it is.
    gone: list[Pod]
    come: list[Pod]

    @property
    def edited(self) -> bool:
        return self.before is not self.node

    @property
    def rebuilt(self) -> bool:
        return is_rebuilt(self.before, self.node)

    def moved_labels(self) -> set[str]:
        before, after = (each.labels.items() if each else {}.items() for each in (self.before, self.node))
        return {key for key, _ in before ^ after}


def is_rebuilt(before: Node | None, node: Node | None) -> bool:
    """Whether the node came, went, or changed in more than its labels, taints, cordon and images."""
    if before is None or node is None or before is node:
        return before is not node
    marks = {"labels": node.labels, "taints": node.taints, "cordoned": node.cordoned, "images": node.images}
    return structs.replace(before, **marks) != node


class News:
    """Each reader has its own, which starts from the cluster as it is. Don't read inside a transaction."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = nodes = cluster.nodes
        self._clock = nodes.clock
        self._seen = {each.row: (each.name, each.node, each.pods.copy()) for each in nodes.states.values()}

    def read(self) -> list[NodeNews]:
        nodes = self._nodes
        if self._clock == nodes.clock:
            return []
        rows, self._clock = (nodes.changed_at > self._clock).nonzero()[0].tolist(), nodes.clock
        news = []
        for row in rows:
            name, before, had = self._seen.get(row, _EMPTY)
            state = self._state_at(row, name)
            now = (state.name, state.node, state.pods) if state else _EMPTY
            if now[1] is before and now[2] == had:
                continue
            self._seen[row] = now[0], now[1], now[2].copy()
            each = NodeNews(row, before, now[1], [*_only_in(had, now[2])], [*_only_in(now[2], had)])
            if each.edited or each.gone or each.come:
                news.append(each)
        return news

    def _state_at(self, row: int, last_name: str) -> NodeState | None:
        nodes = self._nodes
        if nodes.present[row]:
            return nodes.at(row)
        if (state := nodes.states.get(last_name)) and state.row == row:
            return state
        return next((each for each in nodes.states.values() if each.row == row), None)


def _only_in(pods: dict[str, Pod], others: dict[str, Pod]) -> Iterator[Pod]:
    for uid, pod in pods.items():
        if (other := others.get(uid)) is not pod and (other is None or _standing(other) != _standing(pod)):
            yield pod


def _standing(pod: Pod) -> object:
    """What other pods' chances depend on."""
    room = pod.node, pod.shape.requests, pod.allocation, pod.cards_seen, pod.joined
    return room, pod.labels, pod.priority, pod.held, pod.leaving, pod.overdue
