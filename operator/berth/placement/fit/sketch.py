"""Nodes for a large gang by counts alone, for questions of whether and when it would fit."""

from collections.abc import Iterable, Sequence

import numpy as np

from berth.api import names
from berth.api.allocation import Allocation
from berth.placement.fit.counting import kinds_of, size_of
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang, fill
from berth.placement.model import Pod, Seat
from berth.placement.rules.base import Scope
from berth.placement.rules.gpus import CardSpace, GpuNodeSound
from berth.placement.rules.resources import Resources
from berth.placement.state.node_table import Ints, clamp

_COUNTED = (Resources, CardSpace, GpuNodeSound)
_NO_CARDS = Allocation(version=1, containers={})


def sketch(finder: SeatFinder, gang: Gang) -> list[Pod] | None:
    """The members on nodes that surely take them, without cards. The cluster stays as it is.

    None says nothing: counts are exact only for pods that ask for amounts and whole cards.
    """
    if any(group.required_domains for group in gang.groups.values()):
        return None
    nodes = finder.cluster.nodes
    pods = fill(gang.needs, gang.pods)[0] if len(gang.pods) > gang.size else gang.pods
    if len(pods) < gang.size or not all(_is_plain(finder, pod) for pod in _templates(pods)):
        return None
    used: dict[str, Ints] = {}
    seated: list[Pod] = []
    for like, count, _ in sorted(kinds_of(pods, gang.size), key=lambda kind: -size_of(nodes, kind.pod.shape)):
        room = _room_beside(finder, like, used)
        if room.sum() < count:
            return None
        rows = np.lexsort((nodes.name_order(), -room))
        taken = np.clip(count - (np.cumsum(room[rows]) - room[rows]), 0, room[rows])
        for resource, amount in like.shape.requests.items():
            used.setdefault(resource, np.zeros(nodes.size, np.int64))[rows] += taken * clamp(amount)
        seats = {row: Seat(nodes.at(row).name, _NO_CARDS) for row in rows[taken > 0].tolist()}
        own = (pod for pod in pods if pod.shape is like.shape)
        seated += [
            pod.seated(seats[row]) for pod, row in zip(own, np.repeat(rows, taken).tolist(), strict=True)
        ]
    return seated


def _templates(pods: Sequence[Pod]) -> Iterable[Pod]:
    return {(pod.shape, id(pod.labels)): pod for pod in pods}.values()


def _is_plain(finder: SeatFinder, pod: Pod) -> bool:
    shape = pod.shape
    if shape.charge_varies or shape.pinning or pod.resource_claims or finder.tells_nodes_apart(pod):
        return False
    # Another rule about a node's pods may allow fewer than the sums do.
    others = (
        each for each in finder.rules.filters if each.scope is Scope.LOAD and type(each) not in _COUNTED
    )
    if any(each.applies(finder.cluster, pod) for each in others):
        return False
    return len(shape.gpus) < 2 and finder.cluster.nodes.mapped.isdisjoint(shape.requests)


def _room_beside(finder: SeatFinder, pod: Pod, used: dict[str, Ints]) -> Ints:
    nodes, room = finder.cluster.nodes, finder.room(pod)
    for resource in sorted(used.keys() & pod.shape.requests.keys(), key=lambda each: each != names.GPU):
        amount = clamp(pod.shape.requests[resource])
        # Not every card that is free by count is sound and idle.
        free = room * amount if resource == names.GPU else nodes.free(resource, np.arange(nodes.size))
        room = np.minimum(room, np.maximum(0, free - used[resource]) // amount)
    return room
