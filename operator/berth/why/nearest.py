"""How near each node comes to taking a pod."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from berth.api import names
from berth.api.quantity import MIB
from berth.placement.devices.dra.asks import without_allocated
from berth.placement.fit.domains import Closeness, in_one_clique
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import fill
from berth.placement.gangs.groups import Group
from berth.placement.model import Pod, Seat
from berth.placement.rejections import Cause
from berth.placement.rules import devices, gpus, node_affinity, resources, taints
from berth.placement.rules.base import Filter, Scope
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import Mask
from berth.placement.tiers.policies import policy_of
from berth.why.case import Case

# A node that fails only these could take the pod if it were let in, so its room is worth looking at.
_DOORS = (taints.Cordon, taints.Taints, node_affinity.NodeLabels, node_affinity.RequiredNodeAffinity)
# A shortage counts as the part that is missing, so at most 1.
_A_RULE = 1.5
_NO_SUCH_HARDWARE = 4.0
_OF_HARDWARE = (
    gpus.SharedCards.name,
    gpus.GpuModels.name,
    devices.HasDevices.name,
    devices.AllocatedDevices.name,
)


class Miss(NamedTuple):
    distance: float
    state: NodeState
    causes: list[Cause]


class Survey(NamedTuple):
    # The member that finds no seat, or the first if each does.
    pod: Pod
    stuck: bool
    # Nearest first.
    misses: list[Miss]
    within: Mask
    # The labels that `within` was narrowed to, for a gang that must lie in one domain.
    domain: dict[str, str]


def survey(case: Case) -> Survey | None:
    """The nodes as they are once the members that fit have taken their seats."""
    if case.gang is None:
        return None
    finder, cluster = case.scheduler.finder, case.scheduler.cluster
    members = sorted(fill(case.gang.needs, case.pods)[0], key=lambda pod: not pod.shape.takes_cards)
    cluster.nodes.refresh()
    groups = in_one_clique(cluster.nodes, case.gang).groups
    with case.trial(case.now):
        for pod in members:
            within, domain = _in_its_tiers(finder, pod), dict[str, str]()
            if (group := groups.get(pod.group)) and group.required_domains:
                within, domain = _in_one_domain(finder, group, pod, within)
            if not isinstance(seat := finder.best_seat(pod, within), Seat):
                return Survey(
                    without_allocated(cluster, pod), True, _misses(finder, pod, within), within, domain
                )
            cluster.put(pod.seated(seat))
    within = _in_its_tiers(finder, members[0])
    return Survey(members[0], False, _misses(finder, members[0], within), within, {})


def _in_one_domain(finder: SeatFinder, group: Group, pod: Pod, within: Mask) -> tuple[Mask, dict[str, str]]:
    """Where its members are, or else the roomiest. If none has room for even one, all are as far off."""
    closeness = Closeness(finder, group)
    codes, allowed = closeness.required, closeness.allowed()
    assert codes is not None and allowed is not None
    rows = np.flatnonzero(within & allowed)
    room = np.bincount(codes, finder.room(pod) * within)[codes[rows]]
    if not (closeness.has_members or room.any()) or not len(rows):
        return within & allowed, {}
    row = rows[room.argmax()]
    labels = finder.cluster.nodes.node_at(row).labels
    return within & (codes == codes[row]), {key: labels[key] for key in group.required_domains}


def _in_its_tiers(finder: SeatFinder, pod: Pod) -> Mask:
    nodes = finder.cluster.nodes
    nodes.refresh()
    policy = policy_of(finder.cluster.catalog, pod)
    if policy is None or not policy.tiers:
        return nodes.present.copy()
    within: Mask = np.logical_or.reduce([tier.nodes(nodes) for tier in policy.tiers])
    return within


def _misses(finder: SeatFinder, pod: Pod, within: Mask) -> list[Miss]:
    cluster, pod = finder.cluster, without_allocated(finder.cluster, pod)
    every = np.flatnonzero(within)
    causes: dict[int, list[Cause]] = {row: [] for row in every.tolist()}
    rules = [rule for rule in finder.rules.filters if rule.applies(cluster, pod)]
    left = within.copy()
    for scope in Scope:
        for rule in (each for each in rules if each.scope is scope):
            if scope is Scope.CLUSTER and rule.refuses(cluster, pod):
                return []
            # Other rules may rely on those before them.
            rows = every if isinstance(rule, _DOORS) else np.flatnonzero(left)
            failing = rows[~rule.passes(cluster, pod, rows)] if len(rows) else rows
            for row in failing.tolist():
                causes[row] += _causes(finder, rule, pod, row)
            left[failing] &= isinstance(rule, _DOORS)
    misses = (
        Miss(sum(_distance(pod, each) for each in found), cluster.nodes.at(row), found)
        for row, found in causes.items()
    )
    return sorted(misses, key=lambda miss: (miss.distance, miss.state.name))


def _causes(finder: SeatFinder, rule: Filter, pod: Pod, row: int) -> Iterator[Cause]:
    cluster, rows = finder.cluster, np.array([row])
    by_cards = isinstance(rule, gpus.CardSpace)
    if not isinstance(rule, resources.Resources):
        yield from rule.causes(cluster, pod, rows)
    if by_cards or isinstance(rule, resources.Resources):
        # The rule names only the first that is short.
        for name, amount in pod.shape.requests.items():
            if cluster.nodes.at(row).free(name) < amount and not (by_cards and name == names.GPU):
                alone = structs.replace(pod, shape=replace(pod.shape, requests={name: amount}))
                yield from resources.Resources().causes(cluster, alone, rows)


def _distance(pod: Pod, cause: Cause) -> float:
    if cause.rule in _OF_HARDWARE or (cause.missing and not cause.resource):
        return _NO_SUCH_HARDWARE
    asked = {
        **pod.shape.requests,
        names.GPU: max((ask.cards for ask in pod.shape.gpus), default=0),
        names.GPU_MEMORY: max((ask.memory_mib for ask in pod.shape.gpus), default=0) * MIB,
        names.GPU_MEMORY_PERCENT: max((ask.memory_percent for ask in pod.shape.gpus), default=0),
        names.GPU_PERCENT: max((ask.percent for ask in pod.shape.gpus), default=0),
    }.get(cause.resource)
    return min(1, cause.missing / asked) if asked and cause.missing else _A_RULE
