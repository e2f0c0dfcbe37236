"""Finding seats for pods that don't exist yet: where their gang has had room, and else anywhere."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from msgspec import structs

from berth.api.allocation import Allocation
from berth.placement.attempt import AttemptOptions, attempt, promised_seats
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang, fill, place_for
from berth.placement.gangs.groups import Members
from berth.placement.model import Pod, Seat
from berth.placement.preemption.search import without_leavers_on
from berth.placement.quotas.charges import on_largest_card
from berth.placement.quotas.limits import breach_of_quota_alone, cheapest_members
from berth.placement.quotas.order import right_of_waiting
from berth.placement.rejections import Rejection
from berth.placement.reservations.placeholders import NOWHERE
from berth.placement.reservations.reservations import Reservations, Reserved
from berth.placement.rooms.parts import Planned, hold_parts
from berth.placement.rooms.stages import ConcurrentPods
from berth.placement.tiers.policies import policies_in


class Spot(NamedTuple):
    """Where a gang has had a pod or a seat."""

    role: str
    node: str
    allocation: Allocation | None

    @property
    def cards(self) -> set[str]:
        containers = self.allocation.containers.values() if self.allocation else ()
        return {grant.uuid for each in containers for grant in each.gpus}


def spots_of(pods: Iterable[Pod]) -> list[Spot]:
    return [Spot(pod.role, pod.node, pod.allocation) for pod in pods]


class SeatSearch:
    """Each method that returns seated pods has put them on the cluster. None of them evicts."""

    def __init__(self, finder: SeatFinder, now: float, *, needs_nodes: bool) -> None:
        """Without `needs_nodes` a seat is quota alone."""
        self._finder = finder
        self._cluster = finder.cluster
        self._now = now
        self._needs_nodes = needs_nodes

    def anywhere(self, gang: Gang) -> list[Pod] | Rejection:
        if self._needs_nodes:
            result = attempt(self._finder, gang, AttemptOptions(self._now))
            assert isinstance(result, list | Rejection)
            return result
        if breach := breach_of_quota_alone(self._cluster, gang):
            return breach.rejection()
        members = cheapest_members(self._cluster, gang)
        right = right_of_waiting(self._cluster, [(pod, 1) for pod in members])
        with (
            self._cluster.transaction() as trial,
            self._cluster.ledger(Reservations).claimed(right.quota, guaranteed=right.guaranteed),
        ):
            seated = []
            for pod in members:
                if refusal := Reserved().refuses(self._cluster, pod):
                    return refusal
                seated.append(on_largest_card(self._cluster.nodes, pod.seated(NOWHERE)))
                self._cluster.put(seated[-1])
            trial.commit()
            return seated

    def on_spots(self, gang: Gang, spots: Sequence[Spot]) -> list[Pod]:
        """As many as fit there: first where their role was, then on any of the nodes."""
        if not spots:
            return []
        seated: dict[str, Pod] = {}
        needs = gang.needs.copy()
        of_role: defaultdict[str, deque[Spot]] = defaultdict(deque)
        cards_on: defaultdict[str, set[str]] = defaultdict(set)
        # Tiers may share a node, and the first seat decides the tier of the whole gang.
        tier_on = {spot.node: spot.allocation.tier for spot in spots if spot.allocation}
        for spot in spots:
            of_role[spot.role].append(spot)
            cards_on[spot.node] |= spot.cards
        nodes = [Spot("", node, None) for node in cards_on]
        untried: defaultdict[Hashable, deque[Spot]] = defaultdict(lambda: deque(nodes))
        with self._cluster.transaction():
            without_leavers_on(self._finder, gang, cards_on)
            for own_role in (True, False):
                for pod in gang.pods:
                    left = of_role[pod.role] if own_role else untried[pod.shape, id(pod.labels)]
                    while left and pod.uid not in seated and (place := place_for(pod, needs)):
                        alone, spot = Gang.of_one(pod, gang.groups[pod.group]), left[0]
                        tier = tier_on.get(spot.node)
                        if found := self._on_node(alone, spot.node, tier, spot.cards, cards_on[spot.node]):
                            found = self._as_before(found, spot)
                            needs[place] -= 1
                            seated[pod.uid] = found
                            self._cluster.put(found)
                        if own_role or not found:
                            left.popleft()
        for pod in seated.values():
            self._cluster.put(pod)
        return list(seated.values())

    def _on_node(self, alone: Gang, node: str, tier: str | None, *preferred: set[str]) -> Pod | None:
        """On the cards that it has had if they are free, so that gangs don't displace each other."""
        if (plan := promised_seats(self._finder, alone, {alone.pods[0].uid: node}, tier)) is None:
            return None
        [seated], state = plan.seated, self._cluster.nodes.states[node]
        for had in filter(None, preferred):
            cards = [at for at, room in enumerate(state.cards()) if room.card.uuid in had]
            if cards and seated.allocation and (same := self._finder.seat_among(seated, node, cards)):
                allocation = structs.replace(same.allocation, tier=seated.allocation.tier)
                return seated.seated(Seat(node, allocation))
        return seated

    def _as_before(self, seated: Pod, spot: Spot) -> Pod:
        """Several containers could be dealt the same cards in another way, and take more of one."""
        if seated.allocation and seated.allocation.claims and spot.allocation:
            return self._on_its_devices(seated, seated.allocation, spot.allocation)
        if seated.allocation and spot.allocation and len(seated.shape.gpus) > 1 and not seated.shape.pinning:
            seat = Seat(spot.node, structs.replace(spot.allocation, tier=seated.allocation.tier))
            if self._finder.still_fits(seated, seat):
                return seated.seated(seat)
        return seated

    def _on_its_devices(self, seated: Pod, found: Allocation, had: Allocation) -> Pod:
        earlier = {each.name: each.devices for each in had.claims}
        claims = tuple(
            structs.replace(each, devices=earlier[each.name])
            if len(earlier.get(each.name, ())) == len(each.devices) > 0
            else each
            for each in found.claims
        )
        seat = Seat(seated.node, structs.replace(found, claims=claims))
        return seated.seated(seat) if self._finder.still_fits(seated, seat) else seated

    def near(self, gang: Gang, spots: Sequence[Spot]) -> list[Pod] | Rejection:
        """All or none, with as many as possible on the spots."""
        with self._cluster.transaction() as trial:
            if seated := self.on_spots(gang, spots):
                taken, lacking = {pod.uid for pod in seated}, fill(gang.needs, seated)[1]
                others = [pod for pod in gang.pods if pod.uid not in taken]
                rest = self.anywhere(replace(gang, pods=others, needs=lacking)) if lacking else []
                if isinstance(rest, list):
                    trial.commit()
                    return seated + rest
        return self.anywhere(gang)

    def for_all_stages(
        self, stages: Sequence[ConcurrentPods], largest: Sequence[Pod]
    ) -> list[Pod] | Rejection:
        """Turns the seats of the largest stage into those of all. After a rejection it has none."""
        if len(stages) == 1:
            return list(largest)
        for pod in largest:
            self._cluster.drop(pod.uid)
        with self._cluster.transaction() as trial:
            first = self.near(stages[0].gang(), spots_of(largest))
            if isinstance(first, Rejection):
                return first
            if isinstance(rest := self.for_later_stages(stages, spots_of(largest)), Rejection):
                return rest
            trial.commit()
            return first + rest

    def for_later_stages(
        self, stages: Sequence[ConcurrentPods], spots: Sequence[Spot]
    ) -> list[Pod] | Rejection:
        """Each gets a seat in what earlier stages will leave, and holds only what those don't hold now."""
        there = present = self._cluster.ledger(Members).holders(stages[0].group.key)
        planned = []
        with self._cluster.transaction():
            for number, (before, stage) in enumerate(pairwise(stages), 1):
                spots = [*spots, *spots_of(there)]
                for pod in there:
                    if pod.role in stage.ended:
                        self._cluster.drop(pod.uid)
                earlier = {each.pod.role for each in before.pod_sets}
                new = [each for each in stage.pod_sets if each.pod.role not in earlier]
                gang = ConcurrentPods(stage.group, new, stage.needs - before.needs).gang(
                    prefix=f"stage{number}-"
                )
                if isinstance(seated := self.near(gang, spots), Rejection):
                    return seated
                there = [*(pod for pod in there if pod.role not in stage.ended), *seated]
                planned.append(Planned(seated, there))
        own = (*present, *(each.pod for stage in stages for each in stage.pod_sets))
        in_tiers = policies_in(self._cluster.catalog, stages[0].group.namespace)
        labelled = not (in_tiers or any(map(_minds_labels, own)))
        return hold_parts(self._cluster, present, planned, labelled=labelled)


def _minds_labels(pod: Pod) -> bool:
    terms = pod.shape.affinity.pod_affinity, pod.shape.affinity.pod_anti_affinity
    return bool(pod.shape.spread) or any(each.required or each.preferred for each in terms)
