"""What counts alone tell of a gang, without a member being seated."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from berth.api import names
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang, Place
from berth.placement.model import Pod, Shape
from berth.placement.rejections import Cause, Change, Reason, Rejection
from berth.placement.state.node_table import Floats, Ints, Mask, NodeTable, clamp


class Kind(NamedTuple):
    """A gang's members of one shape."""

    pod: Pod
    members: int
    # How many of them it can't do without.
    least: int


def kinds_of(pods: Sequence[Pod], needed: int) -> list[Kind]:
    examples, spare = {pod.shape: pod for pod in pods}, len(pods) - needed
    counts = Counter([pod.shape for pod in pods]) if len(examples) > 1 else dict.fromkeys(examples, len(pods))
    return [Kind(examples[shape], count, max(0, count - spare)) for shape, count in counts.items()]


def least_sums(kinds: Sequence[Kind], needed: int) -> dict[str, int]:
    """What the smallest members that would do ask for together."""
    sums = {}
    for resource in {resource for kind in kinds for resource in kind.pod.shape.requests}:
        sums[resource], left = 0, needed
        for amount, count in sorted(
            (kind.pod.shape.requests.get(resource, 0), kind.members) for kind in kinds
        ):
            sums[resource] += amount * min(count, left)
            left -= min(count, left)
    return sums


def open_to_any(finder: SeatFinder, kinds: Sequence[Kind], within: Mask) -> Mask:
    rows: Mask = within & np.logical_or.reduce([finder.suitable(kind.pod) for kind in kinds])
    return rows


def amounts(nodes: NodeTable, resource: str, *, if_empty: bool = False) -> Floats:
    """What each row has free. As floats, since sums of absurd quantities would wrap around."""
    read = nodes.allocatable if if_empty else nodes.free
    found: Floats = np.maximum(0, read(resource, np.arange(nodes.size))).astype(np.float64)
    return found


def copies_if_empty(nodes: NodeTable, shape: Shape) -> Ints:
    rows = np.arange(nodes.size)
    copies = [nodes.allocatable(resource, rows) // clamp(n) for resource, n in shape.requests.items()]
    bounded: Ints = np.minimum(np.minimum.reduce(copies), 1 << 20)
    return bounded


def short_by_count(finder: SeatFinder, gang: Gang, within: Mask | None) -> Rejection | None:
    """Why the gang can't fit in free room, if counts show that."""
    nodes, kinds = finder.cluster.nodes, kinds_of(gang.pods, gang.size)
    nodes.refresh()
    within = nodes.present if within is None else within & nodes.present
    for kind in kinds:
        room = finder.room(kind.pod) * within
        if (most := int(room.sum())) < kind.least:
            why = _once_full(finder, kind.pod, room, within)
            fitted = f"at most {most} {'of one kind ' * (len(kinds) > 1)}would fit"
            return replace(why, text=describe_need(gang), detail=fitted, beside_members=bool(most))
    rows = open_to_any(finder, kinds, within) if len(kinds) > 1 else None
    for resource, least in sorted(least_sums(kinds, gang.size).items()) if rows is not None else ():
        if amounts(nodes, resource)[rows].sum() < least:
            cause = _short_of(resource, int(within.sum()))
            return Rejection(
                Reason.UNSCHEDULABLE,
                describe_need(gang),
                causes=(cause,),
                nodes=cause.nodes,
                beside_members=True,
                wakes=frozenset({Change.ROOM}),
                evictions_may_help=True,
            )
    return None


def _once_full(finder: SeatFinder, pod: Pod, room: Ints, within: Mask) -> Rejection:
    """The causes for the next pod, with every node holding as many as it takes."""
    why = finder.explain(pod, within & (room == 0))
    if not room.any():
        return why
    causes = sorted(
        (*why.causes, *_what_runs_out(finder.cluster.nodes, pod.shape, room)), key=lambda c: -c.nodes
    )
    return replace(
        why,
        reason=Reason.UNSCHEDULABLE,
        causes=tuple(causes),
        nodes=int(within.sum()),
        evictions_may_help=True,
    )


def _short_of(resource: str, nodes: int) -> Cause:
    phrase = "have no room for another pod" if resource == "pods" else f"have too little {resource} left"
    return Cause("resources", nodes, phrase, resource=resource)


def _what_runs_out(nodes: NodeTable, shape: Shape, room: Ints) -> Iterator[Cause]:
    rows = np.flatnonzero(room)
    for resource in sorted(shape.requests, key=lambda resource: ("/" not in resource, resource)):
        if (short := nodes.free(resource, rows) // clamp(shape.requests[resource]) <= room[rows]).any():
            yield _short_of(resource, int(short.sum()))
            rows = rows[~short]
    if len(rows) and shape.takes_cards:
        yield Cause("gpu-cards", len(rows), "have no room left on their cards", resource=names.GPU)
    elif len(rows):
        yield Cause("resources", len(rows), "have no room left for it")


def describe_need(gang: Gang) -> str:
    first, *others = gang.groups.values()
    named = " and ".join(group.name for group in gang.groups.values())
    subject = f"PodGroups {named} need" if others else f"{first.title} needs"
    return f"{subject} {gang.size} pods at once" if gang.size > 1 else f"{subject} 1 more pod"


class Run(NamedTuple):
    """Members that follow each other in an order, and have one group, role and shape."""

    pod: Pod
    place: Place
    end: int


def runs_in(pods: Sequence[Pod]) -> list[Run]:
    runs: list[Run] = []
    kind: Hashable = None
    for at, pod in enumerate(pods):
        if (its := (pod.group, pod.role, pod.shape)) != kind:
            if runs:
                runs[-1] = runs[-1]._replace(end=at)
            runs.append(Run(pod, its[:2], len(pods)))
            kind = its
    return runs


def size_of(nodes: NodeTable, shape: Shape) -> float:
    """Its largest part of any of the cluster's resources; shares go by their memory."""
    parts = (amount / max(1, nodes.capacity(name)) for name, amount in shape.requests.items())
    cards = sum(ask.on_card(1 << 16)[0] * ask.cards for ask in shape.gpus)
    return max(parts, default=0) + cards + shape.claimed_cards * (1 << 16)


def largest_first(nodes: NodeTable, pods: Sequence[Pod]) -> list[Pod]:
    shapes = dict.fromkeys([pod.shape for pod in pods])
    rank = {shape: at for at, shape in enumerate(sorted(shapes, key=lambda shape: -size_of(nodes, shape)))}
    return sorted(pods, key=lambda pod: (rank[pod.shape], pod.group, pod.role))
