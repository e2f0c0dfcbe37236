"""A pod as the core sees it, and its seat."""

from collections.abc import Iterator, Mapping
from enum import StrEnum

from msgspec import Struct, structs

from berth.api import names
from berth.api.allocation import Allocation, DeviceGrant
from berth.placement.model.dra import PodClaim
from berth.placement.model.nodes import CardKind
from berth.placement.model.outages import Agent, Refusal
from berth.placement.model.shapes import Shape


def key_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


class Seat(Struct, frozen=True):
    node: str
    allocation: Allocation


class InlineDisk(Struct, frozen=True):
    """A disk that a pod names itself, without a claim."""

    identity: str
    # The CSI driver whose attach limit it counts against, if any.
    driver: str = ""
    # No other pod on the node may use it.
    exclusive: bool = False


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Pod(Struct, frozen=True, kw_only=True):
    uid: str
    name: str
    shape: Shape
    namespace: str = "default"
    labels: Mapping[str, str] = {}
    # Only the few that Berth reads.
    annotations: Mapping[str, str] = {}
    # Whether a controller would create it again.
    controlled: bool = False
    # A DaemonSet's or a static pod, which comes and goes with its node.
    daemon: bool = False
    # Its group is only its own place in a queue.
    alone: bool = False
    # The uid of its controller, and what kind that is.
    owner: str = ""
    owner_kind: str = ""
    # Its Deployment or StatefulSet, and the revision of the template that it was made from.
    revision: tuple[str, str] | None = None
    created: float = 0
    priority: int = 0
    # False for preemptionPolicy: Never.
    preempts: bool = True
    # False for another scheduler's pod, which is counted and never placed or evicted.
    ours: bool = True
    gated: bool = False
    # Its PersistentVolumeClaims, and those of them that are its own ephemeral volumes.
    volume_claims: tuple[str, ...] = ()
    ephemeral_claims: tuple[str, ...] = ()
    disks: tuple[InlineDisk, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    # The ResourceClaims that another placed pod bears. The cluster sets it.
    joined: frozenset[str] = frozenset()
    node: str = ""
    allocation: Allocation | None = None
    # What this process saw of the cards that its allocation doesn't describe, by UUID.
    cards_seen: Mapping[str, CardKind] | None = None
    nominated_node: str = ""
    started: float = 0
    phase: Phase = Phase.PENDING
    ready: bool = False
    # Terminating or being evicted: it still takes room, but that room is on its way back.
    leaving: bool = False
    # When its grace period ends, once it is terminating; and whether that is long past.
    grace_ends: float = 0
    overdue: bool = False
    # It is stopped from outside, as by a drain, and not for a fault of its own.
    disrupted: bool = False
    refusal: Refusal | None = None
    # Set on the agent's own pod.
    agent: Agent | None = None
    # Not bound: its seat is only kept for it.
    held: bool = False
    # No real pod: it takes the place of one that is to come.
    stand_in: bool = False
    # No real pod either: it books a claim that is allocated and has no bound pod.
    holds_claim: bool = False

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)

    @property
    def group(self) -> str:
        """The key of its PodGroup, or nothing."""
        name = self.labels.get(names.POD_GROUP) if self.ours else None
        return key_of(self.namespace, name) if name else ""

    @property
    def workload(self) -> str:
        """What it has in common with the pod that would replace it."""
        return self.owner if self.alone else self.group or self.owner

    @property
    def role(self) -> str:
        return self.labels.get(names.ROLE, "")

    @property
    def claim(self) -> str:
        """The key of its GPUShareClaim, or nothing."""
        name = self.labels.get(names.GPU_CLAIM) if self.ours else None
        return key_of(self.namespace, name) if name else ""

    @property
    def preemptible(self) -> bool:
        return names.PREEMPTIBLE not in self.labels or self.labels[names.PREEMPTIBLE].lower() != "false"

    @property
    def finished(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)

    @property
    def has_cards(self) -> bool:
        """For a placed pod, whose shape may not tell of its claims."""
        claims = self.allocation.claims if self.allocation else ()
        return self.shape.takes_cards or any(each.part for claim in claims for each in claim.devices)

    def devices_borne(self) -> Iterator[DeviceGrant]:
        for claim in self.allocation.claims if self.allocation else ():
            if claim.claim not in self.joined:
                yield from claim.devices

    def with_claims_to_come(self) -> "Pod":
        """As a pod from the same template, for which no claim has been made yet."""
        if not self.resource_claims:
            return self
        claims = tuple(each._replace(claim="") if each.template else each for each in self.resource_claims)
        return structs.replace(self, resource_claims=claims)

    def as_template(self) -> "Pod":
        """As the pod that would replace it. Its ephemeral volumes go with it."""
        return structs.replace(
            self.unseated().with_claims_to_come(),
            volume_claims=tuple(each for each in self.volume_claims if each not in self.ephemeral_claims),
            ephemeral_claims=(),
            phase=Phase.PENDING,
            ready=False,
            leaving=False,
            overdue=False,
            refusal=None,
        )

    def seated(self, seat: Seat, *, held: bool = False) -> "Pod":
        return structs.replace(self, node=seat.node, allocation=seat.allocation, cards_seen=None, held=held)

    def unseated(self) -> "Pod":
        return structs.replace(self, node="", allocation=None, cards_seen=None, held=False)
