"""Where the pods that a selector means are, and where the pods are whose own terms mean a newcomer."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berth.placement.model import Pod
from berth.placement.model.constraints import PodTerm
from berth.placement.model.namespaces import Namespace
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import Floats, Ints, Mask, NodeTable, Rows, grown
from berth.placement.state.selectors import Mark, PodSelector, SelectorIndex, marks_of, term_selector

KEPT_SELECTORS = 256


def labelled(nodes: NodeTable, key: str) -> Mask:
    label = nodes.label(key)
    has_label: Mask = nodes.present & (label.codes != label.code(None))
    return has_label


def domain_totals(nodes: NodeTable, key: str, counts: Ints, among: Mask) -> Floats:
    """The counts of those rows, summed for each value of the label and indexed by the value's code."""
    label = nodes.label(key)
    return np.bincount(label.codes[among], counts[among], len(label.values)).astype(np.float64, copy=False)


def in_domain(nodes: NodeTable, key: str, counts: Ints, rows: Rows) -> Floats:
    """For each row, the counts summed over the nodes that share its value of the label; 0 without one."""
    return domain_totals(nodes, key, counts, labelled(nodes, key))[nodes.label(key).codes[rows]]


class Counts(NamedTuple):
    """Pods on each row."""

    bound: Ints
    held: Ints

    @property
    def both(self) -> Ints:
        return self.bound + self.held


class MatchingPods(Ledger):
    """Counts for the selectors that were asked for last. Any other is counted anew, from an index."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._pods: dict[Mark, dict[str, Pod]] = {}
        self._counts: dict[PodSelector, Counts] = {}
        self._index = SelectorIndex()
        self._namespaces_seen = cluster.catalog.version(Namespace)

    def add(self, pod: Pod, node: NodeState) -> None:
        for mark in _pod_marks(pod):
            self._pods.setdefault(mark, {})[pod.uid] = pod
        self._count(pod, node.row, 1)

    def remove(self, pod: Pod, node: NodeState) -> None:
        for mark in _pod_marks(pod):
            del self._pods[mark][pod.uid]
            if not self._pods[mark]:
                del self._pods[mark]
        self._count(pod, node.row, -1)

    def counts(self, selector: PodSelector) -> Counts:
        """The ledger's own arrays: read them at once, and don't write to them."""
        if self._namespaces_seen != (version := self.cluster.catalog.version(Namespace)):
            self._namespaces_seen = version
            for each in [each for each in self._counts if each.reads_namespace_labels]:
                self._forget(each)
        if selector in self._counts:
            self._counts[selector] = self._counts.pop(selector)
        else:
            if len(self._counts) >= KEPT_SELECTORS:
                self._forget(next(iter(self._counts)))
            self._counts[selector] = self._count_anew(selector)
            self._index.add(selector)
        return self._full_size(selector)

    def _count(self, pod: Pod, row: int, sign: int) -> None:
        for selector in self._index.matching(self.cluster.catalog, pod):
            counts = self._full_size(selector)
            (counts.held if pod.held else counts.bound)[row] += sign

    def _count_anew(self, selector: PodSelector) -> Counts:
        nodes = self.cluster.nodes
        choices = [
            [self._pods.get(mark, {}) for mark in {_across_namespaces(mark) for mark in marks}]
            for marks in selector.anchors()
        ]
        counts = Counts(np.zeros(nodes.size, np.int64), np.zeros(nodes.size, np.int64))
        for pods in min(choices, key=lambda choice: sum(map(len, choice))):
            for pod in pods.values():
                if selector.matches(self.cluster.catalog, pod):
                    (counts.held if pod.held else counts.bound)[nodes.states[pod.node].row] += 1
        return counts

    def _full_size(self, selector: PodSelector) -> Counts:
        counts, size = self._counts[selector], self.cluster.nodes.size
        if len(counts.bound) != size:
            counts = self._counts[selector] = Counts(grown(counts.bound, size), grown(counts.held, size))
        return counts

    def _forget(self, selector: PodSelector) -> None:
        del self._counts[selector]
        self._index.remove(selector)


def _across_namespaces(mark: Mark) -> Mark:
    """Pods are filed by label whatever their namespace, which halves the index."""
    return ("", mark[1], mark[2]) if mark[1] else mark


def _pod_marks(pod: Pod) -> set[Mark]:
    return set(map(_across_namespaces, marks_of(pod)))


class PlacedTerms(Ledger):
    """Terms that placed pods state about others. A term is kept for as long as a pod has it."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        # By selector, then by topology key and weight: the number of terms on each row.
        self._rows: dict[PodSelector, dict[tuple[str, int], Counter[int]]] = {}
        self._index = SelectorIndex()

    @abstractmethod
    def terms(self, pod: Pod) -> list[tuple[PodTerm, int]]:
        """The pod's terms that this ledger keeps, each with its weight."""

    def add(self, pod: Pod, node: NodeState) -> None:
        for term, weight in self.terms(pod):
            selector = term_selector(term, pod)
            if selector not in self._rows:
                self._rows[selector] = {}
                self._index.add(selector)
            self._rows[selector].setdefault((term.topology_key, weight), Counter())[node.row] += 1

    def remove(self, pod: Pod, node: NodeState) -> None:
        for term, weight in self.terms(pod):
            selector, kind = term_selector(term, pod), (term.topology_key, weight)
            rows = self._rows[selector][kind]
            rows[node.row] -= 1
            if not rows[node.row]:
                del rows[node.row]
            if not rows:
                del self._rows[selector][kind]
            if not self._rows[selector]:
                del self._rows[selector]
                self._index.remove(selector)

    def started(self, before: Pod, pod: Pod, node: NodeState) -> None:
        pass

    def concern(self, pod: Pod) -> bool:
        return bool(self._index.matching(self.cluster.catalog, pod))

    def towards(self, pod: Pod, rows: Rows) -> Iterator[tuple[str, Floats]]:
        """For each topology key, the weights of the terms in each row's domain that mean this pod."""
        nodes = self.cluster.nodes
        weights: dict[str, Ints] = {}
        for selector in self._index.matching(self.cluster.catalog, pod):
            for (key, weight), counts in self._rows[selector].items():
                column = weights.setdefault(key, np.zeros(nodes.size, np.int64))
                column[np.fromiter(counts, np.intp)] += weight * np.fromiter(counts.values(), np.int64)
        for key in sorted(weights):
            yield key, in_domain(nodes, key, weights[key], rows)
