"""Nodes and pods as the core sees them. All are immutable; a change is a new value."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, structs

from berth.api import InvalidField, mig, names
from berth.api.allocation import Allocation, DeviceGrant
from berth.api.disabled_gpus import unmatched
from berth.api.inventory import Card, Inventory
from berth.api.maintenance import Window
from berth.placement.model.constraints import Affinity, HostPort, SpreadConstraint, Taint, Toleration
from berth.placement.model.dra import ClaimAsk, Option, PodClaim, Pool
from berth.placement.model.outages import Agent, Refusal
from berth.placement.rejections import Rejection

_ACCELERATOR = re.compile(
    r"gpu|fpga|neuron|gaudi|ascend|(?<![a-z])v?(tpu|npu|mlu)|^nvidia\.com/|^(\w+\.)?xilinx\.com/",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    return "/" in resource and not resource.startswith("berth.dev/") and bool(_ACCELERATOR.search(resource))


def key_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


class GpuPolicy(StrEnum):
    LEAST_FRAGMENTATION = "LeastFragmentation"
    BINPACK = "Binpack"
    SPREAD = "Spread"


class CpuPolicy(StrEnum):
    PINNED = "Pinned"
    BURST = "Burst"


class NumaPolicy(StrEnum):
    BEST_EFFORT = "BestEffort"
    RESTRICTED = "Restricted"
    SINGLE = "SingleNUMANode"


class Pinning(Struct, frozen=True):
    """What a pod asks of cores and NUMA nodes. Without `cpu`, only its cards are kept together."""

    cpu: CpuPolicy | None
    numa: NumaPolicy
    # The containers to pin, each with its number of CPUs.
    cpus: tuple[tuple[str, int], ...] = ()

    @property
    def total(self) -> int:
        return sum(cpus for _, cpus in self.cpus)


class Node(Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Mapping[str, int]
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    # Set on a managed node, where Berth chooses the cards.
    inventory: Inventory | None = None
    # The model on a plain node; a managed one states it card by card.
    gpu_model: str = ""
    # That of the cards whose MIG instances it has as resources of their own. None if it has no such resource.
    mig_model: str | None = None
    gpu_policy: GpuPolicy | None = None
    # From ResourceSlices: the devices that it reaches, and the UUID and model of each NVIDIA card among them.
    pools: tuple[Pool, ...] = ()
    dra_cards: tuple[tuple[str, str], ...] = ()
    # The resources in `allocatable` that no device plugin serves, and that stand for a class's devices.
    mapped: tuple[tuple[str, Option], ...] = ()
    # Image name to bytes.
    images: Mapping[str, int] = {}
    # What is wrong with its Berth labels or inventory. Such a node takes no GPU work.
    problem: InvalidField | None = None
    # Why its agent can't hand out cards. Such a node takes no pod that needs the agent.
    not_serving: str = ""
    # The entries of its list of disabled cards, and those of `dra_cards` that they name.
    disabled: tuple[str, ...] = ()
    disabled_dra_cards: tuple[Card, ...] = ()
    # Even one that is over. If the annotation is bad it has none, and this says why.
    maintenance: Window | None = None
    bad_maintenance: str = ""
    # When `berth defrag --apply` asked for its GPUs to be freed.
    vacate_since: float = 0

    @property
    def cards(self) -> tuple[Card, ...]:
        return self.inventory.gpus if self.inventory else ()

    @property
    def faulty_cards(self) -> tuple[Card, ...]:
        """Those that have failed or are disabled, whether the agent or a DRA driver offers them."""
        return self.disabled_dra_cards or tuple(card for card in self.cards if not card.healthy)

    @property
    def unknown_cards(self) -> tuple[str, ...]:
        return unmatched(self.disabled, self.cards or self.disabled_dra_cards) if self.disabled else ()


class CardKind(NamedTuple):
    model: str
    # 0 where it is unknown, as on a plain node.
    memory_mib: int
    # Whether it is taken by its instances' own resources.
    divided: bool = False


class GpuAsk(Struct, frozen=True):
    """What one container asks of each of `cards` different cards: all of it, or a share."""

    container: str
    cards: int
    memory_mib: int = 0
    percent: int = 0
    # In place of `memory_mib`: this part of the memory of whatever card it gets.
    memory_percent: int = 0

    @property
    def whole(self) -> bool:
        return not (self.memory_mib or self.percent or self.memory_percent)

    @property
    def part(self) -> int:
        """The percent of a card's memory that it takes, unless it states `memory_mib`."""
        return self.memory_percent or self.percent or 100

    def on_card(self, size_mib: int) -> tuple[int, int]:
        """The memory and percent that this takes from a card of that size."""
        if self.memory_mib:
            return self.memory_mib, self.percent
        if part := self.memory_percent or self.percent:
            # Rounded down, so that percents that add up to 100 always fit together.
            return size_mib * part // 100 or 1, self.percent
        return size_mib, 100


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True, kw_only=True)
class Shape:
    """What a pod asks of a node. Like pods share one instance, whose identity keys the cached masks."""

    # As the kubelet sums them, with 1 for "pods". Card memory and percent are in `gpus` instead.
    requests: Mapping[str, int]
    gpus: tuple[GpuAsk, ...] = ()
    # Filled in from its ResourceClaims and templates when it is about to be tried.
    claims: tuple[ClaimAsk, ...] = ()
    # The sets of containers that run at once: the main one, then one for each plain init container.
    phases: tuple[tuple[str, ...], ...] = (("main",),)
    # The containers that ask for the share slot.
    slots: frozenset[str] = frozenset()
    models: tuple[str, ...] = ()
    gpu_policy: GpuPolicy | None = None
    pinning: Pinning | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    affinity: Affinity = field(default_factory=Affinity)
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    images: tuple[str, ...] = ()
    # Why no pod of this shape can be placed: a bad annotation, or something that Berth can't honour.
    problem: Rejection | None = None
    # The MIG instances among its requests: each profile, and how many.
    instances: tuple[tuple[str, int], ...] = field(init=False)
    shares_cards: bool = field(init=False)
    # By either route: a device plugin, or a claim.
    takes_cards: bool = field(init=False)
    # Whether its part of a card depends on the card that it gets.
    charge_varies: bool = field(init=False)

    def __post_init__(self) -> None:
        found = ((profile, n) for name, n in self.requests.items() if n and (profile := mig.profile_of(name)))
        object.__setattr__(self, "instances", tuple(found))
        object.__setattr__(self, "shares_cards", any(not ask.whole for ask in self.gpus))
        varies = self.shares_cards or bool(self.instances) or any(ask.cards for ask in self.claims)
        object.__setattr__(self, "charge_varies", varies)
        object.__setattr__(self, "takes_cards", varies or bool(self.gpus))

    @property
    def needs_agent(self) -> bool:
        """On a managed node."""
        return bool(self.gpus or self.slots or (self.pinning and self.pinning.cpu))

    @property
    def claimed_cards(self) -> float:
        """The fewest that its claims take."""
        return sum(min(part for _, part in ask.cards) for ask in self.claims if ask.cards) / 1000

    @property
    def accelerators(self) -> frozenset[str]:
        asked = frozenset(filter(is_accelerator, self.requests))
        return asked | {names.GPU} if self.takes_cards else asked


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
