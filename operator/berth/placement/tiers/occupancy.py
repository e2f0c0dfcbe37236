"""Which placed pods are in which tier, and what they use of its limits."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from berth.placement.model import Node, Pod
from berth.placement.quotas.charges import charge_of
from berth.placement.quotas.tree import Quota, QuotaTree
from berth.placement.quotas.units import Amounts
from berth.placement.reservations.reservations import Reservation
from berth.placement.state.catalog import Catalog
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState
from berth.placement.tiers.policies import Cohort, Policy, policy_of


class Occupant(NamedTuple):
    pod: Pod
    policy: Policy
    # Of its tier; None outside every tier.
    position: int | None
    cohort: Cohort
    charge: Amounts


def _meter(catalog: Catalog) -> QuotaTree:
    tiers = (tier for policy in catalog.all(Policy).values() for tier in policy.tiers)
    named = {resource: 0 for tier in tiers for resource in tier.limits}
    return QuotaTree({"tiers": Quota(name="tiers", max=named)})


def meter_of(catalog: Catalog) -> QuotaTree:
    """Tiers count as quotas do, a share as its part of a card. This tree only names what is counted."""
    return catalog.derived(Policy, _meter)


class Occupancy(Ledger):
    """Held seats count against a tier's limits, and terminating pods don't."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._version = cluster.catalog.version(Policy)
        self._occupants: dict[str, Occupant] = {}
        self._by_policy: dict[str, dict[str, Occupant]] = {}
        self._used: dict[tuple[str, int, Cohort], Counter[str]] = {}
        self._homes: dict[str, Counter[tuple[int, str]]] = {}

    def outdated(self) -> bool:
        return self._version != self.cluster.catalog.version(Policy)

    def add(self, pod: Pod, node: NodeState) -> None:
        if (policy := policy_of(self.cluster.catalog, pod)) is not None:
            occupant = self._occupants[pod.uid] = self._occupant(pod, policy, node.node)
            self._by_policy.setdefault(policy.key, {})[pod.uid] = occupant
            self._book(occupant, 1)

    def remove(self, pod: Pod, node: NodeState) -> None:
        if (occupant := self._occupants.pop(pod.uid, None)) is not None:
            del self._by_policy[occupant.policy.key][pod.uid]
            self._book(occupant, -1)

    def of(self, policy: Policy) -> list[Occupant]:
        return list(self._by_policy.get(policy.key, {}).values())

    def used(self, policy: Policy, position: int, cohort: Cohort) -> Counter[str]:
        return Counter(self._used.get((policy.key, position, cohort), ()))

    def use_of_awaited_tiers(self) -> set[tuple[str, Hashable]]:
        """Each with its policy's key: what is used of the limits of the tiers that have a wait."""
        policies = self.cluster.catalog.all(Policy)
        return {
            (key, (position, cohort, frozenset(used.items())))
            for (key, position, cohort), used in self._used.items()
            if policies[key].tiers[position].wait
        }

    def used_at(
        self, reservation: Reservation, policy: Policy, position: int, now: float
    ) -> dict[Cohort, Counter[str]]:
        """Once the reserved job has started, for those of its cohorts that are to start in this tier."""
        used: dict[Cohort, Counter[str]] = {}
        for pod in reservation.seated:
            state = self.cluster.nodes.states.get(pod.node)
            if state is not None and policy_of(self.cluster.catalog, pod) is policy:
                seat = self._occupant(pod, policy, state.node)
                if seat.position == position:
                    used.setdefault(seat.cohort, Counter()).update(seat.charge)
        for each in self.of(policy) if used else ():
            if each.position == position and each.cohort in used and reservation.outlasts(each.pod, now):
                used[each.cohort].update(each.charge)
        return used

    def home_of(self, group: str) -> tuple[str, int] | None:
        """The policy's key and the tier where the group has members; of several, the one with the most."""
        homes = self._homes.get(group)
        if not homes:
            return None
        position, policy = min(homes, key=lambda home: (-homes[home], home))
        return policy, position

    def _occupant(self, pod: Pod, policy: Policy, node: Node | None) -> Occupant:
        position = policy.position_of(pod, node)
        limited = position is not None and policy.tiers[position].limits
        charge = charge_of(meter_of(self.cluster.catalog), pod, node) if limited else {}
        return Occupant(pod, policy, position, policy.cohort_of(pod), charge)

    def _book(self, occupant: Occupant, sign: int) -> None:
        pod, policy, position, cohort, charge = occupant
        if position is None or pod.leaving:
            return
        if charge:
            key = policy.key, position, cohort
            used = self._used.setdefault(key, Counter())
            used.update({resource: sign * amount for resource, amount in charge.items()})
            if not any(used.values()):
                del self._used[key]
        if group := pod.group:
            homes = self._homes.setdefault(group, Counter())
            homes += Counter({(position, policy.key): sign})
            if not homes:
                del self._homes[group]
