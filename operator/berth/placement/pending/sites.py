"""Where sleeping pods may go, however much is free there. Pods with like constraints share a site."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from berth.placement.devices.dra.fits import Fits, needs_devices
from berth.placement.fit.cache import passing
from berth.placement.model import Node, Pod
from berth.placement.model.namespaces import Namespace
from berth.placement.pending.news import NodeNews
from berth.placement.pending.slots import Slots
from berth.placement.reservations.windows import BeforeMaintenance
from berth.placement.rules.agents import AgentServes
from berth.placement.rules.base import Filter
from berth.placement.rules.capacity_types import Reclaimed, VirtualNodes
from berth.placement.rules.devices import FreeDevices, HasDevices
from berth.placement.rules.gpus import CardSpace, GpuModels, GpuNodeSound, SharedCards
from berth.placement.rules.node_affinity import NodeLabels, RequiredNodeAffinity
from berth.placement.rules.pod_affinity import RequiredPodAffinity
from berth.placement.rules.pod_anti_affinity import OthersAntiAffinity, OwnAntiAffinity
from berth.placement.rules.resources import Resources
from berth.placement.rules.spread import HardSpread, SpreadKeys
from berth.placement.rules.taints import Cordon, Taints
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Rows, grown
from berth.placement.state.node_types import is_being_reclaimed, is_virtual
from berth.placement.state.selectors import Namespaces, PodSelector, SelectorIndex, term_selector

Limits = NDArray[np.uint8]

ANY_NUMBER = 255
NOWHERE, ANYWHERE = 0, 1

# The filters whose answers the index follows. A sleeper to which any other applies is tried more often.
BY_SUMS = frozenset({Resources, CardSpace, GpuNodeSound})
_BY_LABELS = frozenset(
    {NodeLabels, RequiredNodeAffinity, SpreadKeys, Cordon, Taints, Reclaimed, VirtualNodes}
)
_BY_NODE = _BY_LABELS | {AgentServes, SharedCards, GpuModels, HasDevices}
# A gang's members can open nodes to each other under these, so they rule out nodes only for a lone pod.
_TOGETHER = frozenset({RequiredPodAffinity, HardSpread})
_BY_NEIGHBOURS = _TOGETHER | {OwnAntiAffinity, OthersAntiAffinity}
_FOLLOWED = BY_SUMS | _BY_NODE | _BY_NEIGHBOURS | {FreeDevices}


@dataclass(slots=True)
class _Site:
    key: Hashable
    pod: Pod
    by_node: list[Filter]
    by_neighbours: list[Filter]
    by_devices: bool
    # The placed pods, and the labels of nodes, that its rules read.
    selectors: frozenset[PodSelector]
    labels: frozenset[str]
    users: int = 0

    @property
    def shunned(self) -> bool:
        return any(type(rule) is OthersAntiAffinity for rule in self.by_neighbours)


class Sites:
    def __init__(self, cluster: Cluster, filters: Sequence[Filter]) -> None:
        self._cluster = cluster
        self._filters = [*filters, BeforeMaintenance()]
        self._slots = Slots()
        self._sites: dict[int, _Site] = {}
        self._by_key: dict[Hashable, int] = {}
        self._selectors = SelectorIndex()
        self._watching: dict[PodSelector, set[int]] = {}
        self._shunned: set[int] = set()
        self._with_devices: set[int] = set()
        self._namespaces = cluster.catalog.version(Namespace)
        for _ in (NOWHERE, ANYWHERE):
            self._slots.take()
        # By site and row, at most how many pods: if the node were empty, and beside the pods that are placed.
        self.when_empty: Limits = np.zeros((self._slots.size, cluster.nodes.size), np.uint8)
        self.when_empty[ANYWHERE] = ANY_NUMBER
        self.now: Limits = self.when_empty.copy()

    def acquire(self, pod: Pod, *, alone: bool, in_tiers: bool) -> tuple[int, bool]:
        """Its site, and whether that leaves out a filter which applies to it."""
        rules = [rule for rule in self._filters if rule.applies(self._cluster, pod)]
        vague = in_tiers or any(type(rule) not in _FOLLOWED for rule in rules)
        if in_tiers:
            # A tier may add tolerations and labels.
            rules = [rule for rule in rules if type(rule) not in {Taints, *_BY_NEIGHBOURS}]
        near = [(rule.name, rule.likeness(pod)) for rule in rules if type(rule) in _BY_NEIGHBOURS]
        key = (
            self._constraints(pod),
            in_tiers,
            (alone, _skews(pod), _topology_keys(pod), *near) if near else None,
        )
        if (slot := self._by_key.get(key)) is None:
            slot = self._open(key, pod, rules, alone=alone)
        self._sites[slot].users += 1
        return slot, vague

    def release(self, slot: int) -> None:
        site = self._sites[slot]
        site.users -= 1
        if site.users:
            return
        del self._sites[slot], self._by_key[site.key]
        self._slots.give_back(slot)
        self._shunned.discard(slot)
        self._with_devices.discard(slot)
        for selector in site.selectors:
            self._watching[selector].discard(slot)
            if not self._watching[selector]:
                del self._watching[selector]
                self._selectors.remove(selector)

    def follow(self, news: Sequence[NodeNews]) -> tuple[set[int], set[int]]:
        """The sites whose neighbours or devices have changed, and those that changed on other rows too."""
        touched = self._follow_edits([each for each in news if each.edited])
        if self._watching or self._shunned:
            for pod in (pod for each in news for pod in (*each.gone, *each.come)):
                touched.update(self._concerned_with(pod))
        if self._namespaces != (version := self._cluster.catalog.version(Namespace)):
            self._namespaces = version
            touched.update(self._shunned, *self._watching.values())
        rows = [each.row for each in news if _moves_devices(each)] if self._with_devices else []
        if rows and self._has_remote_devices():
            touched |= self._with_devices
        elsewhere = set()
        for slot in touched:
            before = self.now[slot].copy()
            self._ask_placed(slot, self._cluster.nodes.rows())
            before[[each.row for each in news]] = self.now[slot, [each.row for each in news]]
            if (before != self.now[slot]).any():
                elsewhere.add(slot)
        if rows:
            for slot in self._with_devices.intersection(
                np.flatnonzero(self.when_empty[:, rows].any(1)).tolist()
            ):
                self._ask_placed(slot, np.array(rows))
                touched.add(slot)
        return touched, elsewhere

    def _constraints(self, pod: Pod) -> Hashable:
        """All that the filters in `_BY_NODE`, and `FreeDevices`, read."""
        shape, mapped = pod.shape, self._cluster.nodes.mapped
        selection = frozenset(shape.node_selector.items()), shape.affinity.node_affinity.required
        spread = tuple((each.topology_key, each.when_unsatisfiable) for each in shape.spread)
        cards = shape.models, bool(shape.gpus), shape.shares_cards, shape.instances, shape.needs_agent
        devices = shape.claims, frozenset((name, shape.requests.get(name)) for name in mapped)
        return selection, shape.tolerations, spread, cards, devices, bool(shape.pinning)

    def _open(self, key: Hashable, pod: Pod, rules: Sequence[Filter], *, alone: bool) -> int:
        slot = self._by_key[key] = self._slots.take()
        near = [rule for rule in rules if type(rule) in _BY_NEIGHBOURS]
        site = self._sites[slot] = _Site(
            key,
            pod,
            # Whether one applies can change with the nodes, so that is asked each time.
            [
                rule
                for rule in self._filters
                if type(rule) in _BY_NODE and (type(rule) is not Taints or rule in rules)
            ],
            [rule for rule in near if alone or type(rule) not in _TOGETHER],
            any(type(rule) is FreeDevices for rule in rules),
            frozenset(_selectors(pod) if near else ()),
            frozenset(_labels_read(pod)),
        )
        for selector in site.selectors:
            if selector not in self._watching:
                self._selectors.add(selector)
            self._watching.setdefault(selector, set()).add(slot)
        if site.shunned:
            self._shunned.add(slot)
        if site.by_devices:
            self._with_devices.add(slot)
        if slot >= len(self.now):
            self.when_empty, self.now = (
                grown(each, self._slots.size, 0) for each in (self.when_empty, self.now)
            )
        everywhere = np.arange(self.now.shape[1])
        self._ask_nodes(slot, everywhere)
        self._ask_placed(slot, everywhere)
        return slot

    def _follow_edits(self, edits: Sequence[NodeNews]) -> set[int]:
        edits = [each for each in edits if _opens_or_closes(each) or each.moved_labels()]
        if not edits:
            return set()
        rows, labels = np.array([each.row for each in edits]), set().union(*(e.moved_labels() for e in edits))
        for_all = any(map(_opens_or_closes, edits))
        # Most sites that differ do so in their selector, which one node is quickly held against.
        only = edits[0].node.labels.items() if len(edits) == 1 and edits[0].node else None
        was_open = self.when_empty[:, rows[0]].tolist()
        touched = set(self._shunned)
        for slot, site in self._sites.items():
            if not for_all and labels.isdisjoint(site.labels):
                continue
            if site.selectors:
                touched.add(slot)
            selects = only is None or site.pod.shape.node_selector.items() <= only
            if selects or was_open[slot] or not any(type(rule) is NodeLabels for rule in site.by_node):
                self._ask_nodes(slot, rows)
                self._ask_placed(slot, rows)
        return touched

    def _concerned_with(self, placed: Pod) -> Iterator[int]:
        catalog = self._cluster.catalog
        for selector in self._selectors.matching(catalog, placed):
            yield from self._watching[selector]
        for term in placed.shape.affinity.pod_anti_affinity.required:
            selector = term_selector(term, placed)
            yield from (slot for slot in self._shunned if selector.matches(catalog, self._sites[slot].pod))

    def _ask_nodes(self, slot: int, rows: Rows) -> None:
        cluster, site = self._cluster, self._sites[slot]
        rules = [rule for rule in site.by_node if rule.applies(cluster, site.pod)]
        self.when_empty[slot, rows] = 0
        self.when_empty[slot, passing(cluster, rules, site.pod, rows[cluster.nodes.present[rows]])] = (
            ANY_NUMBER
        )

    def _ask_placed(self, slot: int, rows: Rows) -> None:
        cluster, site = self._cluster, self._sites[slot]
        self.now[slot, rows] = 0
        rows = passing(cluster, site.by_neighbours, site.pod, rows[self.when_empty[slot, rows] > 0])
        self.now[slot, rows] = ANY_NUMBER
        if site.by_devices and len(rows) and needs_devices(cluster.nodes, site.pod.shape):
            fit = cluster.ledger(Fits).of(site.pod.shape, rows)
            copies = np.maximum(fit.fits[rows], np.minimum(fit.copies[rows], ANY_NUMBER))
            self.now[slot, rows] = np.where(fit.too_hard[rows], ANY_NUMBER, copies)

    def _has_remote_devices(self) -> bool:
        nodes = self._cluster.nodes
        remote = nodes.category("remote-pools", lambda node: not all(each.local for each in node.pools))
        return True in remote.values


def _opens_or_closes(news: NodeNews) -> bool:
    """Whether the edit may matter to a pod that reads none of the node's labels."""

    def marks(node: Node | None) -> Hashable:
        return node and (node.taints, node.cordoned, is_virtual(node), is_being_reclaimed(node))

    return news.rebuilt or marks(news.before) != marks(news.node)


def _moves_devices(news: NodeNews) -> bool:
    pods = (*news.gone, *news.come)
    return news.rebuilt or any(pod.allocation and pod.allocation.claims for pod in pods)


def _topology_keys(pod: Pod) -> tuple[str, ...]:
    affinity = pod.shape.affinity
    return tuple(
        each.topology_key for each in (*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required)
    )


def _skews(pod: Pod) -> Hashable:
    """Its spread constraints without their selectors, which can't be hashed."""
    return tuple(structs.replace(each, label_selector=None) for each in pod.shape.spread)


def _selectors(pod: Pod) -> Iterable[PodSelector]:
    """They match at least the pods that its own rules count."""
    affinity = pod.shape.affinity
    for term in (*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required):
        yield term_selector(term, pod)
    for each in pod.shape.spread:
        if each.label_selector is not None:
            yield PodSelector(each.label_selector.requirements(), (Namespaces(frozenset({pod.namespace})),))


def _labels_read(pod: Pod) -> Iterator[str]:
    yield from pod.shape.node_selector
    yield from _topology_keys(pod)
    yield from (each.topology_key for each in pod.shape.spread)
    required = pod.shape.affinity.node_affinity.required
    for term in required.node_selector_terms if required else ():
        yield from (each.key for each in term.match_expressions)
