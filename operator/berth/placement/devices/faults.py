"""Pods on cards that have failed, or that an administrator has disabled."""

from collections.abc import Iterable

from berth.api import names
from berth.api.allocation import ClaimGrant
from berth.api.inventory import Card
from berth.api.text import some
from berth.placement.devices.dra.use import find_device
from berth.placement.model import Node, Pod
from berth.placement.state.node_state import card_charges

_SHOWN_ENTRIES = 8


def faulty_cards(pod: Pod, node: Node | None) -> list[Card]:
    if node is None or not (faulty := node.faulty_cards):
        return []
    granted = {*card_charges(pod), *claimed_cards(pod.allocation.claims if pod.allocation else (), node)}
    return [card for card in faulty if card.uuid in granted or card.held_by == pod.uid]


def claimed_cards(claims: Iterable[ClaimGrant], node: Node) -> set[str]:
    """The UUIDs of the cards that these claims work on."""
    found = (find_device(node, each.id) for claim in claims for each in claim.devices if not each.admin)
    return {device.card.uuid for _, device in filter(None, found) if device.card}


def names_no_card(entries: tuple[str, ...]) -> str:
    shown = some([f"{entry!r:.60}" for entry in entries], _SHOWN_ENTRIES)
    cause = f"no card in the inventory or a ResourceSlice has the UUID or index {shown}"
    return f"{names.DISABLED_GPUS}: {cause}"


def out_of_service(card: Card, node: str) -> str:
    return f"card {card.index} of node {node} is out of service" + (f" ({card.fault})" if card.fault else "")
