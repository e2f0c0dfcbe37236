"""Nodes from the API server as the core's nodes."""

import sys
from collections.abc import Mapping

from msgspec import structs

from berth.api import disabled_gpus, mig, names
from berth.api.gpu_models import MODEL_LABELS, card_and_profile, instance_name, is_instance, model_name
from berth.api.inventory import Inventory, parse_inventory
from berth.api.maintenance import read_window
from berth.api.quantity import parse_amount
from berth.api.text import comma_separated
from berth.cluster.gpu_requests import gpu_policy
from berth.cluster.objects import NodeObject, seconds
from berth.errors import InvalidField
from berth.placement.model import Node

# Below what a pod's requests saturate at, and low enough that 500 such nodes add up within an int64.
_MAX_ALLOCATABLE = 1 << 54
_UNREGISTERED = f"the kubelet has no {names.GPU} from the agent"


def read_node(raw: NodeObject) -> Node:
    """Never fails: what is wrong with the node is in `problem`, and it still takes pods without GPUs."""
    labels, annotations = raw.metadata.labels, raw.metadata.annotations
    node = Node(name=raw.metadata.name, allocatable={})
    problem = None
    disabled = annotations.get(names.DISABLED_GPUS, "")
    allocatable = {}
    for resource, amount in raw.status.allocatable.items():
        try:
            allocatable[resource] = max(0, min(_MAX_ALLOCATABLE, parse_amount(resource, str(amount))))
        except ValueError as error:
            problem = InvalidField(f"status.allocatable[{resource}]", str(error))
    try:
        if names.INVENTORY in annotations:
            inventory = _with_disabled(parse_inventory(annotations[names.INVENTORY]), disabled)
            node = structs.replace(node, inventory=inventory)
        node = structs.replace(node, gpu_policy=gpu_policy(labels, "label"))
    except InvalidField as error:
        problem = error.kept()
    try:
        node = structs.replace(node, maintenance=read_window(annotations))
    except InvalidField as error:
        node = structs.replace(node, bad_maintenance=f"no maintenance is planned, since {error}")
    model = _model(labels)
    if is_instance(model) and allocatable.get(names.GPU) and all(card.mig for card in node.cards):
        # These are instances from NVIDIA's plugin, whatever an agent has said of their cards.
        node = structs.replace(node, inventory=None if node.cards else node.inventory)
    registered = allocatable.get(names.GPU) or allocatable.get(names.GPU_SHARE)
    silent = not registered and any(card.healthy and not card.mig for card in node.cards)
    return structs.replace(
        node,
        allocatable=allocatable | _devices(node, allocatable, silent=silent),
        not_serving=_UNREGISTERED if silent else "",
        disabled=tuple(comma_separated(disabled)),
        vacate_since=seconds(annotations.get(names.VACATE)),
        labels=labels,
        taints=raw.spec.taints,
        cordoned=raw.spec.unschedulable,
        gpu_model=model,
        mig_model=_mig_model(node, labels, allocatable),
        images={
            sys.intern(name): image.size_bytes for image in raw.status.images for name in image.names or ()
        },
        problem=problem,
    )


def _model(labels: Mapping[str, str]) -> str:
    """With MIG's single strategy only NVIDIA's label tells that the node's GPUs are instances."""
    first, *others = [model_name(labels[key]) for key in MODEL_LABELS if labels.get(key)] or [""]
    profile = next((card_and_profile(each)[1] for each in others if is_instance(each)), None)
    return first if profile is None or is_instance(first) else instance_name(first, profile)


def _mig_model(node: Node, labels: Mapping[str, str], allocatable: Mapping[str, int]) -> str | None:
    if not (resources := sorted(name for name, n in allocatable.items() if n and mig.profile_of(name))):
        return None
    stated = (
        *(card.model for card in node.cards if card.mig),
        labels.get(names.GPU_MODEL),
        *(labels.get(f"{each}.product") for each in resources),
    )
    return card_and_profile(next(filter(None, stated), _model(labels)))[0]


def _with_disabled(inventory: Inventory, text: str) -> Inventory:
    """The scheduler doesn't wait for the agent to say so, and the release's agent never would."""
    disabled = disabled_gpus.disabled_cards(text, inventory.gpus)
    cards = tuple(
        structs.replace(card, healthy=False, fault=disabled_gpus.LISTED)
        if card.healthy and card.uuid in disabled
        else card
        for card in inventory.gpus
    )
    return structs.replace(inventory, gpus=cards) if disabled else inventory


def _devices(node: Node, allocatable: Mapping[str, int], *, silent: bool) -> dict[str, int]:
    """Where the kubelet's count of healthy devices would mislead."""
    cards = [card for card in node.cards if not card.mig]
    if silent:
        # Seats are kept through a gap, and the inventory says which cards may be given out.
        return {names.GPU: len(cards), names.GPU_SHARE: names.SLOTS_PER_CARD * len(cards)}
    # A pod that runs on after its card was disabled must not use up a healthy one too.
    healthy, faulty = allocatable.get(names.GPU, 0), sum(not card.healthy for card in cards)
    return {names.GPU: min(len(cards), healthy + faulty)} if faulty and 0 < healthy < len(cards) else {}
