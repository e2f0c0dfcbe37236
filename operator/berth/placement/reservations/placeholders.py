"""Room that is held for a gang's pods until they arrive."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from msgspec import structs

from berth.api import names
from berth.api.allocation import Allocation
from berth.placement.gangs.groups import Members
from berth.placement.model import Pod, Seat
from berth.placement.quotas.usage import ANY_NODE
from berth.placement.state.cluster import Cluster

# The seat of a job that is released on quota alone: it is charged, and takes no node's room.
NOWHERE = Seat(ANY_NODE, Allocation(version=1, containers={}))
# With each seat's cards, the status of a larger gang could outgrow what the API server stores.
_MOST_STORED_WITH_CARDS = 512


class HeldRoom(NamedTuple):
    """As kept in a PodGroup's status."""

    node: str
    role: str
    pods: int
    allocation: Allocation | None
    requests: Mapping[str, int]


def stand_in(template: Pod, group: str, suffix: str, *, preempts: bool = False) -> Pod:
    namespace, _, name = group.rpartition("/")
    return structs.replace(
        template.with_claims_to_come(),
        uid=f"{group}#{suffix}",
        name=f"{name}-{suffix}",
        namespace=namespace,
        labels=template.labels if template.group else {**template.labels, names.POD_GROUP: name},
        preempts=preempts,
        nominated_node="",
        stand_in=True,
    )


def is_made_from(pod: Pod, template: Pod) -> bool:
    return template.labels.items() <= pod.labels.items()


def _granted(allocation: Allocation | None) -> str:
    """A claim that is made from a template has no name until its pod exists."""
    if allocation and allocation.claims:
        return repr((structs.replace(allocation, claims=()), [each.devices for each in allocation.claims]))
    return repr(allocation)


def same_seats(first: Iterable[Pod], second: Iterable[Pod]) -> bool:
    def taken(pods: Iterable[Pod]) -> list[tuple[str, str, list[tuple[str, int]]]]:
        return sorted(
            (pod.node, _granted(pod.allocation), sorted(pod.shape.requests.items())) for pod in pods
        )

    return taken(first) == taken(second)


class Placeholders:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def of(self, group: str) -> list[Pod]:
        return [pod for pod in self._cluster.ledger(Members).held(group).values() if pod.stand_in]

    def groups(self) -> list[str]:
        return self._cluster.ledger(Members).holding()

    def hold(self, seated: Iterable[Pod]) -> None:
        for pod in seated:
            self._cluster.put(structs.replace(pod, held=True))

    def lift(self, group: str) -> list[Pod]:
        lifted = self.of(group)
        for pod in lifted:
            self._cluster.drop(pod.uid)
        return lifted

    def lift_for(self, arrivals: Sequence[Pod], kept_roles: Collection[tuple[str, str]]) -> dict[str, Pod]:
        """Make way for real pods: by uid, the likest placeholder that isn't for a (group, role) to come."""
        alike: dict[Hashable, list[Pod]] = {}
        members = self._cluster.ledger(Members)
        for group in dict.fromkeys(pod.group for pod in arrivals):
            seats = (pod for pod in members.held(group).values() if pod.stand_in)
            # Of like seats it takes the first.
            for held in islice(
                seats, len(arrivals) if len(members.census(group).placeholders) == 1 else None
            ):
                if (group, held.role) not in kept_roles:
                    alike.setdefault((group, held.shape, id(held.labels)), []).append(held)
        lifted: dict[str, Pod] = {}
        for any_role in (False, True):
            for pod in (pod for pod in arrivals if alike and pod.uid not in lifted):
                options = [
                    (each[0].shape.requests != pod.shape.requests, not is_made_from(pod, each[0]), at, each)
                    for at, each in enumerate(alike.values())
                    if each and each[0].group == pod.group and (any_role or each[0].role == pod.role)
                ]
                if options:
                    lifted[pod.uid] = min(options)[-1].pop(0)
                    self._cluster.drop(lifted[pod.uid].uid)
        return lifted

    def summary(self, group: str) -> list[HeldRoom]:
        seats = sorted(self.of(group), key=lambda pod: (pod.node, pod.role))
        with_cards = len(seats) <= _MOST_STORED_WITH_CARDS

        def room_of(pod: Pod) -> tuple[str, str, Allocation | None, Mapping[str, int]]:
            given = pod.allocation
            if given and not with_cards:
                given = structs.replace(NOWHERE.allocation, tier=given.tier) if given.tier else None
            return pod.node, pod.role, None if given == NOWHERE.allocation else given, pod.shape.requests

        return [
            HeldRoom(node, role, sum(1 for _ in alike), allocation, requests)
            for (node, role, allocation, requests), alike in groupby(seats, room_of)
        ]
