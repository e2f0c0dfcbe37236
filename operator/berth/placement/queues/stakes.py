"""Which waiting jobs have a stake in the pods that came and went. Most such pods call for no review."""

from collections import Counter
from collections.abc import Hashable, Mapping
from functools import cached_property

import numpy as np

from berth.api import names
from berth.placement.model import Pod
from berth.placement.pending.findings import Findings
from berth.placement.pending.news import NodeNews
from berth.placement.preemption.idle import Idle
from berth.placement.queues.asks import Asks
from berth.placement.queues.line import Line
from berth.placement.queues.quota_stakes import QuotaStakes
from berth.placement.quotas.usage import Usage
from berth.placement.reservations.reservations import Reservations
from berth.placement.rules.spread import hard_selectors
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import Floats, Mask, Rows
from berth.placement.state.selectors import SelectorIndex, term_selector
from berth.placement.tiers.policies import policy_of

# So many sets of a node's pods are told apart. Its smaller pods count as a range.
_MOST_STATES = 64


class Stakes:
    """For the lines as they are when it is made."""

    def __init__(self, cluster: Cluster, lines: Mapping[str, Line], findings: Findings) -> None:
        self._cluster = cluster
        self._findings = findings
        self._asks = Asks([each for line in lines.values() for each in line.firsts()])
        self._places: dict[Hashable, list[int]] = {}
        for at, ticket in enumerate(self._asks.tickets):
            self._places.setdefault(ticket.signature, []).append(at)
        self._signatures = {each.key: each.signature for line in lines.values() for each in line.tickets()}
        self._heads: tuple[set[str], Mask, int] = set(), np.zeros(len(self._asks.tickets), np.bool_), 0
        self.in_quotas = QuotaStakes(cluster, self._asks.tickets)
        # Nobody would see to it that what is known of a signature that has left stays true.
        findings.forget_trials(lambda signature: signature not in self._places)

    def helped_by(self, news: NodeNews) -> set[Hashable] | None:
        """The signatures that may now fit in free room. None if it may alter a reservation or an eviction."""
        if news.edited or news.node is None or any(map(self._reaches_further, news.gone)):
            return None
        asks, state = self._asks, self._cluster.nodes.at(news.row)
        # A head counts on the room of a pod from when it begins to leave.
        going = [pod.shape.requests for pod in news.come if pod.leaving]
        free = asks.vector({each: state.free(each) for each in asks.resources}, *going)
        freed = asks.vector(*(pod.shape.requests for pod in news.gone))
        by_sums = all(map(_takes_sums_alone, news.gone))
        if len(self._heads_gaining(state, free, freed, by_sums=by_sums)):
            return None
        rows = asks.rows_within(free)
        if by_sums and len(rows):
            kept = self._cluster.ledger(Reservations).kept.values()
            left = (asks.vector(each.on_nodes[state.name]) for each in kept if state.name in each.on_nodes)
            books = np.array([free, *left])
            # A reservation never counted a pod that ends in time, and has yet to let go of one that leaves.
            rows = asks.gaining(rows, books, books + freed * (np.arange(len(books)) > 0)[:, None], freed)
        if not len(rows):
            return set()
        helped = asks.with_room(asks.tickets_of(rows), self._cluster.nodes)
        return {asks.tickets[at].signature for at in np.flatnonzero(helped).tolist()}

    def are_changed_by(self, news: NodeNews) -> bool:
        """Whether a pod that came has taken reserved room, or is one that a waiting job must be near."""
        if any(self._selectors.matching(self._cluster.catalog, pod) for pod in news.come):
            return True
        tree, node = self._cluster.ledger(Usage).tree, news.come[0].node
        quotas = {name for pod in news.come for name in tree.charged_to(pod.namespace)}
        kept = self._cluster.ledger(Reservations).kept.values()
        books: list[Mapping[str, int]] = [each.on_nodes[node] for each in kept if node in each.on_nodes]
        books += [left for each in kept for name, left in each.in_quotas.items() if name in quotas]
        return any(amount < 0 for left in books for amount in left.values())

    def _heads_gaining(self, state: NodeState, free: Floats, freed: Floats, *, by_sums: bool) -> Rows:
        """A job that may reserve or evict sees the node also without some of its pods."""
        asks, (heads, priority) = self._asks, self._first_in_line()
        removable = Counter(pod.shape for pod in state.pods.values() if self._may_go(pod, priority))
        sizes = [(asks.vector(shape.requests), count) for shape, count in removable.items()]
        rows = asks.rows_within(most := sum((size * count for size, count in sizes), free), heads)
        if not (by_sums and len(rows)):
            return rows
        kept = self._cluster.ledger(Reservations).kept.values()
        reserved = (each.asked_on(state.name) for each in kept if state.name in each.on_nodes)
        seats = np.array([asks.vector(each) for each in ({}, *reserved)])
        if not len(rows := asks.gaining(rows, free - seats, most - seats, freed)):
            return rows
        states, rest = free[None, :], np.zeros(len(free))
        for size, count in sorted(sizes, key=lambda each: -(each[0] / np.maximum(most, 1)).max()):
            if len(states) * (count + 1) > _MOST_STATES:
                rest += size * count
            else:
                states = np.concatenate([states + size * gone for gone in range(count + 1)])
        states = np.concatenate([states - each for each in seats])
        return asks.gaining(rows, states, states + rest, freed)

    def _first_in_line(self) -> tuple[Mask, int]:
        """The tickets that have been tried with evictions or planned for, and their highest priority."""
        findings = self._findings
        keys = findings.first_in_line.keys() | findings.short_of_room.keys() | findings.planned
        if keys != self._heads[0]:
            mask, known = np.zeros(len(self._asks.tickets), np.bool_), keys & self._signatures.keys()
            mask[[at for key in known for at in self._places[self._signatures[key]]]] = True
            tickets = (self._asks.tickets[at] for at in np.flatnonzero(mask).tolist())
            priority = max((pod.priority for each in tickets for pod, _, _ in each.kinds), default=0)
            self._heads = keys, mask, priority
        return self._heads[1:]

    def _may_go(self, pod: Pod, priority: int) -> bool:
        """Whether a plan could count on its end, or a head of that priority on its eviction."""
        if pod.leaving or pod.group or names.EXPECTED_RUNTIME in pod.annotations:
            return True
        contested = self._cluster.ledger(Usage).tree.governed or pod.uid in self._cluster.catalog.all(Idle)
        return pod.ours and (pod.priority < priority or bool(contested))

    def _reaches_further(self, pod: Pod) -> bool:
        """Whether a pod that has gone stood in a job's way by anything but its room on the node."""
        catalog, claims = self._cluster.catalog, pod.allocation and pod.allocation.claims
        return bool(
            pod.held
            or pod.resource_claims
            or claims
            or pod.shape.affinity.pod_anti_affinity.required
            or ((pod.volume_claims or pod.disks) and self._have_volumes)
            or policy_of(catalog, pod) in self._policies
            or self._selectors.matching(catalog, pod)
        )

    @cached_property
    def _have_volumes(self) -> bool:
        return any(pod.volume_claims or pod.disks for pod in self._asks.pods)

    @cached_property
    def _policies(self) -> list[object]:
        found = filter(None, (policy_of(self._cluster.catalog, pod) for pod in self._asks.pods))
        return list({policy.key: policy for policy in found}.values())

    @cached_property
    def _selectors(self) -> SelectorIndex:
        index, found = SelectorIndex(), set()
        for pod in self._asks.pods:
            affinity = pod.shape.affinity
            for term in (*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required):
                found.add(term_selector(term, pod))
            found.update(hard_selectors(pod) if pod.shape.spread else ())
        for selector in found:
            index.add(selector)
        return index


def _takes_sums_alone(pod: Pod) -> bool:
    shape = pod.shape
    return not (shape.takes_cards or shape.slots or shape.pinning or shape.host_ports)
