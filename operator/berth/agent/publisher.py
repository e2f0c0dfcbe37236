"""Keeping the Node's inventory, labels and capacity as the agent finds them."""

import re
from collections.abc import Mapping

import msgspec
from msgspec import field

from berth.api import names
from berth.api.inventory import Inventory, parse_inventory
from berth.api.kinds.fields import MAX_LABEL_LENGTH
from berth.api.quantity import MIB, format_bytes, parse_amount
from berth.cluster.client import Api
from berth.cluster.objects import Metadata, Part, Quantities
from berth.errors import InvalidField

# None removes an entry.
Entries = Mapping[str, str | None]


class _Status(Part, frozen=True):
    capacity: Quantities = field(default_factory=dict)


class OwnNode(Part, frozen=True):
    metadata: Metadata = Metadata()
    status: _Status = _Status()


def published(node: OwnNode) -> Inventory:
    """An empty one if the node has none that can be read."""
    try:
        return parse_inventory(node.metadata.annotations.get(names.INVENTORY, ""))
    except InvalidField:
        return Inventory(version=1)


async def read_node(api: Api, name: str) -> OwnNode:
    """As it is now, for when the watch may be behind."""
    return msgspec.json.decode(await api.request("GET", f"/api/v1/nodes/{name}", timeout=5), type=OwnNode)


def labels_for(inventory: Inventory | None, fpga: str | None) -> Entries:
    if inventory is None:
        return dict.fromkeys((names.GPU_MODEL, names.GPU_CARDS))
    cards = inventory.gpus
    labels = {
        names.GPU_MODEL: _label_value(cards[0].model) if cards else None,
        names.GPU_CARDS: str(len(cards)) if cards else None,
    }
    # An administrator may have named an FPGA that the agent doesn't know.
    return labels | ({names.FPGA_MODEL: fpga} if fpga else {})


def capacity_for(inventory: Inventory | None, reserved_mib: Mapping[str, int]) -> Entries:
    cards = [card for card in inventory.gpus if not card.mig] if inventory else []
    # Shares are booked by the inventory. The capacity keeps the drivers' reserve, because a kubelet that
    # restarts fails the running pods that it no longer covers.
    memory_mib = sum(card.memory_mib + reserved_mib.get(card.uuid, 0) for card in cards)
    return {
        names.GPU_MEMORY: format_bytes(memory_mib * MIB) if cards else None,
        names.GPU_PERCENT: str(100 * len(cards)) if cards else None,
    }


async def publish(
    api: Api,
    node: OwnNode,
    inventory: Inventory | None,
    fpga: str | None,
    reserved_mib: Mapping[str, int] | None = None,
    *,
    keep_capacity: bool = False,
) -> None:
    """Writes only what differs. With no inventory the node becomes a plain one again."""
    metadata = node.metadata
    path = f"/api/v1/nodes/{metadata.name}"
    if inventory is None and names.INVENTORY not in metadata.annotations:
        # On a plain node the model's label is the administrator's.
        labels: Entries = {}
    else:
        labels = _changes(metadata.labels, labels_for(inventory, fpga))
    annotations = _changes(
        metadata.annotations, {names.INVENTORY: inventory.to_json() if inventory else None}
    )
    if labels or annotations:
        await api.patch(path, {"metadata": {"labels": labels, "annotations": annotations}})
    if keep_capacity:
        return
    capacity = capacity_for(inventory, reserved_mib or {})
    if any(
        _amount(name, node.status.capacity.get(name)) != _amount(name, capacity[name]) for name in capacity
    ):
        # The kubelet would copy capacity to allocatable, but only at its next report.
        await api.patch(f"{path}/status", {"status": {"capacity": capacity, "allocatable": capacity}})


def _changes(present: Mapping[str, str], wanted: Entries) -> Entries:
    return {key: value for key, value in wanted.items() if present.get(key) != value}


def _amount(resource: str, quantity: object) -> int | None:
    return None if quantity is None else parse_amount(resource, str(quantity))


def _label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text)[:MAX_LABEL_LENGTH].strip("-._")
