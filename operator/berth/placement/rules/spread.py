"""Topology spread constraints."""

import math
from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

import numpy as np

from berth.placement.model import Pod, Shape
from berth.placement.model.constraints import Requirement, SpreadConstraint, selects
from berth.placement.rejections import Change
from berth.placement.rules.base import Filter, Scope, Score
from berth.placement.rules.neighbours import Counts, MatchingPods, domain_totals, labelled
from berth.placement.rules.node_affinity import NodeLabels, RequiredNodeAffinity
from berth.placement.rules.staged import StagedFilter
from berth.placement.rules.taints import Taints
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Floats, Mask, NodeTable, Rows
from berth.placement.state.selectors import Namespaces, PodSelector

_BY_AFFINITY = (NodeLabels(), RequiredNodeAffinity())
_BY_TAINTS = (Taints(),)

# By shape: when it was asked, and the nodes that its affinity allows and that its tolerations allow.
_allowed: WeakKeyDictionary[NodeTable, WeakKeyDictionary[Shape, tuple[Hashable, Mask, Mask]]] = (
    WeakKeyDictionary()
)


def _constraints(pod: Pod, *, hard: bool) -> list[SpreadConstraint]:
    return [each for each in pod.shape.spread if (each.when_unsatisfiable == "DoNotSchedule") is hard]


def _selector(constraint: SpreadConstraint, pod: Pod) -> PodSelector | None:
    if constraint.label_selector is None:
        return None
    own = (
        Requirement(key, "In", (pod.labels[key],)) for key in constraint.match_label_keys if key in pod.labels
    )
    requirements = tuple(dict.fromkeys((*constraint.label_selector.requirements(), *own)))
    return PodSelector(requirements, (Namespaces(frozenset({pod.namespace})),), counts_leaving=False)


def hard_selectors(pod: Pod) -> Iterator[PodSelector]:
    return filter(None, (_selector(each, pod) for each in _constraints(pod, hard=True)))


def _counts(cluster: Cluster, selector: PodSelector | None) -> Counts:
    # kube-scheduler counts no pod for an empty selector, though elsewhere that means every pod.
    if selector is None or not selector.requirements:
        nothing = np.zeros(cluster.nodes.size, np.int64)
        return Counts(nothing, nothing)
    return cluster.ledger(MatchingPods).counts(selector)


def _counts_itself(selector: PodSelector | None, pod: Pod) -> bool:
    return selector is not None and selects(selector.requirements, pod.labels)


def _passing(cluster: Cluster, pod: Pod, filters: tuple[Filter, ...]) -> Mask:
    passing = cluster.nodes.present.copy()
    for rule in filters:
        rows = np.flatnonzero(passing)
        passing[rows] = rule.passes(cluster, pod, rows)
    return passing


def _with_every_key(nodes: NodeTable, constraints: list[SpreadConstraint]) -> Mask:
    mask: Mask = np.logical_and.reduce([labelled(nodes, each.topology_key) for each in constraints])
    return mask


def _included(cluster: Cluster, pod: Pod, constraint: SpreadConstraint, among: Mask) -> Mask:
    """The nodes whose pods count, under the constraint's two policies."""
    known = _allowed.setdefault(cluster.nodes, WeakKeyDictionary())
    stamp = cluster.nodes.last_edit, cluster.nodes.size
    if pod.shape not in known or known[pod.shape][0] != stamp:
        known[pod.shape] = stamp, _passing(cluster, pod, _BY_AFFINITY), _passing(cluster, pod, _BY_TAINTS)
    _, by_affinity, by_taints = known[pod.shape]
    if constraint.node_affinity_policy == "Honor":
        among = among & by_affinity
    return among & by_taints if constraint.node_taints_policy == "Honor" else among


class SpreadKeys(StagedFilter):
    """Apart from the skew, because no eviction gives a node a label."""

    name = "topology-keys"
    scope = Scope.NODE

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.spread and _constraints(pod, hard=True))

    def failures(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[tuple[str, Mask]]:
        for key in (each.topology_key for each in _constraints(pod, hard=True)):
            yield f"lack the label {key} that it spreads over", ~labelled(cluster.nodes, key)[rows]


class HardSpread(StagedFilter):
    name = "topology-spread"
    scope = Scope.CLUSTER
    wakes = frozenset({Change.ROOM, Change.ARRIVAL})

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.spread and _constraints(pod, hard=True))

    def likeness(self, pod: Pod) -> Hashable:
        selectors = (_selector(each, pod) for each in _constraints(pod, hard=True))
        return tuple((selector, _counts_itself(selector, pod)) for selector in selectors)

    def failures(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[tuple[str, Mask]]:
        nodes, constraints = cluster.nodes, _constraints(pod, hard=True)
        keyed = _with_every_key(nodes, constraints)
        for constraint in constraints:
            key, selector = constraint.topology_key, _selector(constraint, pod)
            included = _included(cluster, pod, constraint, keyed)
            codes = nodes.label(key).codes
            domains = np.flatnonzero(np.bincount(codes[included]))
            too_few = len(domains) < (constraint.min_domains or 1)
            phrase = f"would exceed maxSkew {constraint.max_skew} over {key}"
            if too_few and constraint.min_domains:
                phrase += f" while there are fewer than {constraint.min_domains} domains"
            counts = _counts(cluster, selector)
            # The skew must hold whether or not the pods with a seat kept for them come.
            for on_rows in (counts.bound, counts.both) if counts.held.any() else (counts.bound,):
                totals = domain_totals(nodes, key, on_rows, included)
                least = 0 if too_few else totals[domains].min()
                skew = totals[codes[rows]] + _counts_itself(selector, pod) - least
                yield phrase, skew > constraint.max_skew


class SoftSpread(Score):
    name = "topology-spread"
    weight = 2
    preference = True

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.spread and _constraints(pod, hard=False))

    def score(self, cluster: Cluster, pod: Pod, rows: Rows) -> Floats:
        nodes, constraints = cluster.nodes, _constraints(pod, hard=False)
        keyed = _with_every_key(nodes, constraints)
        crowding = np.zeros(len(rows))
        for constraint in constraints:
            key, counts = constraint.topology_key, _counts(cluster, _selector(constraint, pod))
            totals = domain_totals(nodes, key, counts.both, _included(cluster, pod, constraint, keyed))
            codes = nodes.label(key).codes[rows]
            # One pod too many matters more among many small domains than among a few large ones.
            domains = np.count_nonzero(np.bincount(codes[keyed[rows]]))
            crowding += totals[codes] * math.log(domains + 2)
        return -np.where(keyed[rows], crowding, crowding.max() + 1)
