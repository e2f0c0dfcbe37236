"""What the NODE and LOAD rules say of each node, kept for like pods and redone for changed nodes alone.

Pods of many workloads differ in image or selector and ask for the same resources. So the rules that read
only a pod's demand, which are the dear ones, are kept apart, once for all shapes with that demand.
"""

from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np

from berth.placement.model import Pod, Shape
from berth.placement.rejections import Rejection
from berth.placement.rules.base import Filter, Scope, Score
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Floats, Ints, Mask, Rows

RULED_OUT = -np.inf

_KEPT = 1024
# Usually only the last few pods' nodes have changed. Up to so many, NumPy would be slower.
_FEW_ROWS = 4
# Of the sum of all weights, for each place in the order of names: more than rounding, less than any merit.
_TIE_BREAK = 1e-13

K = TypeVar("K")
V = TypeVar("V")
_Rules = tuple[Sequence[Filter], Sequence[Score]]


def passing(cluster: Cluster, rules: Sequence[Filter], pod: Pod, rows: Rows) -> Rows:
    for rule in rules:
        if not len(rows):
            break
        rows = rows[rule.passes(cluster, pod, rows)]
    return rows


def _demand_of(shape: Shape) -> Hashable:
    """All that a rule with `by_demand` may read."""
    requests = frozenset(shape.requests.items())
    on_cards = shape.gpus, shape.phases, shape.slots, shape.models, shape.gpu_policy
    return requests, *on_cards, shape.claims, shape.pinning


class _Column:
    """For each row the sum of some scores, or RULED_OUT."""

    __slots__ = ("_rules", "filters", "scores", "seen", "values")

    def __init__(self, rules: _Rules) -> None:
        self._rules = rules
        # Those that apply.
        self.filters: list[Filter] = []
        self.scores: list[Score] = []
        self.values: Floats = np.zeros(0)
        self.seen = -1

    def choose_rules(self, cluster: Cluster, pod: Pod) -> None:
        filters = [rule for rule in self._rules[0] if rule.applies(cluster, pod)]
        scores = [rule for rule in self._rules[1] if rule.applies(cluster, pod)]
        if (filters, scores, cluster.nodes.size) != (self.filters, self.scores, len(self.values)):
            self.filters, self.scores, self.seen = filters, scores, -1
            self.values = np.full(cluster.nodes.size, RULED_OUT)

    def update(self, cluster: Cluster, pod: Pod, stamps: Ints, eligible: Mask) -> None:
        """Rules are shown only eligible rows, so they may rely on the filters that made them so."""
        stale = (stamps > self.seen).nonzero()[0]
        if len(stale) <= _FEW_ROWS:
            for row in stale.tolist():
                self.values[row] = self._value(cluster, pod, row) if eligible[row] else RULED_OUT
        else:
            self._update_rows(cluster, pod, stale, eligible)
        self.seen = cluster.nodes.clock

    def _update_rows(self, cluster: Cluster, pod: Pod, stale: Rows, eligible: Mask) -> None:
        self.values[stale] = RULED_OUT
        rows = passing(cluster, self.filters, pod, stale[eligible[stale]])
        if len(rows):
            total: Floats | float = 0.0
            for rule in self.scores:
                total = total + rule.weight * rule.score(cluster, pod, rows)
            self.values[rows] = total

    def _value(self, cluster: Cluster, pod: Pod, row: int) -> float:
        state = cluster.nodes.at(row)
        for rule in self.filters:
            if not rule.passes_one(cluster, pod, state):
                return RULED_OUT
        total = 0.0
        for score in self.scores:
            total += score.weight * score.score_one(cluster, pod, state)
        return total


class _Layer:
    """The columns of the NODE rules and of the LOAD rules."""

    __slots__ = ("edits", "epoch", "load", "node", "suits")

    def __init__(self, node: _Rules, load: _Rules) -> None:
        self.node = _Column(node)
        self.load = _Column(load)
        self.suits: Mask = np.zeros(0, np.bool_)
        self.edits: Hashable = None
        self.epoch: list[Hashable] | None = None

    def follow_edits(self, cluster: Cluster, pod: Pod, among: Mask) -> None:
        self.node.choose_rules(cluster, pod)
        self.load.choose_rules(cluster, pod)
        if self.node.seen < 0:
            self.load.seen = -1
        self.node.update(cluster, pod, cluster.nodes.edited_at, among)
        self.suits = self.node.values > RULED_OUT

    def follow_epoch(self, cluster: Cluster, pod: Pod, epoch: list[Hashable]) -> None:
        self.load.choose_rules(cluster, pod)
        self.load.seen, self.epoch = -1, epoch


class View:
    """One shape's scores on every row."""

    __slots__ = ("demand", "fixed", "own", "rejection")

    def __init__(self, demand: _Layer, own: _Layer) -> None:
        self.demand = demand
        self.own = own
        # Both layers' NODE columns, and the tie-break.
        self.fixed: Floats = np.zeros(0)
        # Why no node at all takes it, with the table's clock at the time.
        self.rejection: tuple[int, Rejection] | None = None

    @property
    def suits(self) -> Mask:
        """The rows that pass the NODE filters."""
        return self.own.suits

    @property
    def load_filters(self) -> list[Filter]:
        return self.demand.load.filters + self.own.load.filters


class Views:
    def __init__(self, cluster: Cluster, filters: Sequence[Filter], scores: Sequence[Score]) -> None:
        self._cluster = cluster
        self._rules = {
            (by_demand, scope): (
                [rule for rule in filters if (rule.by_demand, rule.scope) == (by_demand, scope)],
                [rule for rule in scores if (rule.by_demand, rule.scope) == (by_demand, scope)],
            )
            for by_demand in (True, False)
            for scope in (Scope.NODE, Scope.LOAD)
        }
        self._with_epochs = [rule for rule in scores if type(rule).epoch is not Score.epoch]
        self._tie_break = _TIE_BREAK * max(1, sum(rule.weight for rule in scores))
        self._views: dict[Shape, View] = {}
        self._demands: dict[Hashable, _Layer] = {}

    def of(self, pod: Pod) -> View:
        """Up to date as to the Node objects; `scores` adds their pods."""
        cluster, nodes = self._cluster, self._cluster.nodes
        nodes.refresh()
        view = self._views.pop(pod.shape, None) or self._new_view(pod.shape)
        _keep(self._views, pod.shape, view)
        if view.own.edits != (edits := (nodes.last_edit, nodes.size)):
            if view.demand.edits != edits:
                view.demand.follow_edits(cluster, pod, nodes.present)
            view.own.follow_edits(cluster, pod, view.demand.suits)
            view.fixed = view.own.node.values + view.demand.node.values - self._tie_break * nodes.name_order()
            view.own.edits = view.demand.edits = edits
        return view

    def scores(self, view: View, pod: Pod) -> Floats:
        """A new array: higher is better, no two rows are equal, and RULED_OUT doesn't fit."""
        cluster, nodes = self._cluster, self._cluster.nodes
        demand, own = view.demand, view.own
        epoch = [rule.epoch(cluster) for rule in self._with_epochs]
        if epoch != own.epoch:
            if epoch != demand.epoch:
                demand.follow_epoch(cluster, pod, epoch)
            own.follow_epoch(cluster, pod, epoch)
        if demand.load.seen != nodes.clock:
            demand.load.update(cluster, pod, nodes.changed_at, demand.suits)
        scores = view.fixed + demand.load.values
        if own.load.filters or own.load.scores:
            own.load.update(cluster, pod, nodes.changed_at, scores > RULED_OUT)
            scores += own.load.values
        return scores

    def _new_view(self, shape: Shape) -> View:
        key = _demand_of(shape)
        demand = self._demands.pop(key, None) or self._layer(by_demand=True)
        _keep(self._demands, key, demand)
        return View(demand, self._layer(by_demand=False))

    def _layer(self, *, by_demand: bool) -> _Layer:
        return _Layer(self._rules[by_demand, Scope.NODE], self._rules[by_demand, Scope.LOAD])


def _keep(cache: dict[K, V], key: K, value: V) -> None:
    """Files the value as the latest, at the cost of the oldest."""
    if len(cache) >= _KEPT:
        del cache[next(iter(cache))]
    cache[key] = value
