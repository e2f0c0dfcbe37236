"""A node as the core sees it."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from berth.api import InvalidField
from berth.api.disabled_gpus import unmatched
from berth.api.inventory import Card, Inventory
from berth.api.maintenance import Window
from berth.placement.model.constraints import Taint
from berth.placement.model.dra import Option, Pool
from berth.placement.model.shapes import GpuPolicy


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
