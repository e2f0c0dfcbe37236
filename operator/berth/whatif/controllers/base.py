"""What the controllers share."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from berth.cluster.objects import seconds
from berth.cluster.raw import Json, dig, uid_of
from berth.placement.model import Phase
from berth.placement.tiers.marks import DELETION_COST
from berth.whatif import kinds
from berth.whatif.operator import Operator
from berth.whatif.pods import Pods, is_active, node_of, phase_of, ready_since
from berth.whatif.resource_claims import ResourceClaims
from berth.whatif.store import Ref, Store
from berth.whatif.volumes import Volumes

REVISION_LABEL = "controller-revision-hash"


@dataclass(frozen=True)
class Parts:
    store: Store
    pods: Pods
    volumes: Volumes
    claims: ResourceClaims
    operator: Operator
    # Names something that the world can't model.
    note: Callable[[Ref, str], None]

    def active_pods(self, owner: Json) -> list[Json]:
        return list(filter(is_active, self.store.owned(owner, kinds.POD)))


def replicas_of(workload: Json) -> int:
    return int(dig(workload, "spec", "replicas", default=1))


def scaled(amount: int | str, total: int, *, up: bool) -> int:
    """A count, or a percentage of `total`."""
    if isinstance(amount, int):
        return amount
    percents = int(amount.removesuffix("%")) * total
    return -(-percents // 100) if up else percents // 100


def is_outdated(pod: Json, workload: Json) -> bool:
    """For a StatefulSet or a DaemonSet."""
    revision = dig(workload, "status", "updateRevision")
    return revision is not None and dig(pod, "metadata", "labels", REVISION_LABEL) != revision


def revision_labels(workload: Json) -> Json:
    revision = dig(workload, "status", "updateRevision")
    return {REVISION_LABEL: revision} if revision else {}


def first_to_go(pods: Iterable[Json], related: Sequence[Json], now: float) -> list[Json]:
    """In the order in which a ReplicaSet lets its pods go."""
    neighbours = Counter(map(node_of, related))

    def rank(pod: Json) -> tuple[object, ...]:
        cost = str(dig(pod, "metadata", "annotations", DELETION_COST, default="0"))
        ready = ready_since(pod)
        age = now - seconds(ready or pod["metadata"].get("creationTimestamp"))
        return (
            bool(node_of(pod)),
            phase_of(pod) == Phase.RUNNING,
            ready is not None,
            int(cost) if cost.removeprefix("-").isdecimal() else 0,
            -neighbours[node_of(pod)],
            # Ages are compared by their order of magnitude, in nanoseconds.
            int(math.log2(max(1.0, age * 1e9))),
            uid_of(pod),
        )

    return sorted(pods, key=rank)
