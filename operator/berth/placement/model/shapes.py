"""What a pod asks of a node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct

from berth.api import mig, names
from berth.placement.model.constraints import Affinity, HostPort, SpreadConstraint, Toleration
from berth.placement.model.dra import ClaimAsk
from berth.placement.rejections import Rejection

_ACCELERATOR = re.compile(
    r"gpu|fpga|neuron|gaudi|ascend|(?<![a-z])v?(tpu|npu|mlu)|^nvidia\.com/|^(\w+\.)?xilinx\.com/",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    return "/" in resource and not resource.startswith("berth.dev/") and bool(_ACCELERATOR.search(resource))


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
