"""What a pod costs its quota: exactly once it is seated, and as an estimate before."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from msgspec import structs

from berth.api import mig, names
from berth.api.gpu_models import (
    card_and_profile,
    instance_name,
    is_instance,
    model_matches,
    model_named,
    wanted_models,
)
from berth.api.quantity import MIB
from berth.placement.devices.gpus import card_allowed, instance_allowed, model_allowed
from berth.placement.devices.granted import ANY_CARD, granted_kinds
from berth.placement.model import CardKind as CardKind
from berth.placement.model import Node, Pod, Shape
from berth.placement.model.dra import EXTENDED
from berth.placement.quotas.tree import Quota, QuotaTree
from berth.placement.quotas.units import CARD, Amounts, model_of
from berth.placement.state.node_state import card_charges
from berth.placement.state.node_table import Category, NodeTable

_CARDS_ALONE = QuotaTree({"cards": Quota(name="cards", max={names.GPU: 0})})
_UNKNOWN = CardKind("", 0)

# For each card of a pod: its kind, and the memory and percent that the pod has of it.
_Parts = tuple[tuple[CardKind, int, int], ...]


def kinds_on(node: Node) -> tuple[CardKind, ...]:
    kinds = dict.fromkeys(CardKind(card.model, card.memory_mib) for card in node.cards)
    kinds = kinds or dict.fromkeys(CardKind(model, 0) for _, model in node.dra_cards)
    divided = () if node.mig_model is None else (CardKind(node.mig_model, 0, divided=True),)
    if not kinds and (node.allocatable.get(names.GPU) or not divided):
        kinds = {CardKind(node.gpu_model, 0): None}
    return (*kinds, *divided)


def card_kinds(nodes: NodeTable) -> Category[tuple[CardKind, ...]]:
    return nodes.category("charged-kinds", kinds_on)


def usable(shape: Shape, kinds: Iterable[CardKind]) -> list[CardKind]:
    if shape.instances and not shape.gpus:
        profile = shape.instances[0][0]
        return [
            kind for kind in kinds if kind.divided and instance_allowed(shape.models, kind.model, profile)
        ]
    allowed = model_allowed if shape.gpus else card_allowed
    kinds = [kind for kind in kinds if not kind.divided and allowed(shape.models, kind.model)]
    if shape.claims and (claimed := {model for ask in shape.claims for model, _ in ask.cards}):
        return [kind for kind in kinds if kind.model in claimed]
    return kinds


def differs_by_model(tree: QuotaTree, nodes: NodeTable, shape: Shape) -> bool:
    """Whether a quota names a model, or some nodes' GPUs are MIG instances, and the pod would notice."""
    if not ((shape.gpus or shape.instances) and names.GPU in tree.governed):
        return False
    return bool(tree.models) or nodes.derived(
        "has-instances", lambda: any(state.node and is_instance(state.node.gpu_model) for state in nodes)
    )


def depends_on_card(tree: QuotaTree, nodes: NodeTable, shape: Shape) -> bool:
    return shape.charge_varies or differs_by_model(tree, nodes, shape)


def _on_instances(shape: Shape, card: str) -> Counter[str]:
    """Thousandths of a card, by the name of each of its `nvidia.com/mig-*`."""
    return Counter(
        {instance_name(card, each): n * mig.thousandths(card, each) for each, n in shape.instances}
    )


def _thousandths(memory_mib: int, percent: int, size_mib: int) -> int:
    """The larger of the two fractions of a card, rounded up; the least it can be if the size is unknown."""
    return min(CARD, max(percent * 10, -(-memory_mib * CARD // size_mib) if size_mib else 1))


def _charge(
    tree: QuotaTree, requests: Mapping[str, int], cards: Mapping[str, int], shared: tuple[int, int] = (0, 0)
) -> Amounts:
    """`cards` has thousandths by model, and `shared` the memory and percent of shares."""
    amounts = {**requests, names.GPU: sum(cards.values())}
    amounts[names.GPU_MEMORY], amounts[names.GPU_PERCENT] = shared[0] * MIB, shared[1]
    for resource in tree.models:
        covered = {model: n for model, n in cards.items() if model_matches(model_of(resource), model)}
        if is_instance(model_of(resource)):
            # A name for instances counts them one by one.
            covered = {model: n * CARD // mig.part_of_card(model) for model, n in covered.items()}
        amounts[resource] = sum(covered.values())
    return {resource: n for resource, n in amounts.items() if n and resource in tree.governed}


def _parts_of_cards(pod: Pod, node: Node | None) -> _Parts:
    if not (on_cards := card_charges(pod)):
        return ()
    kinds = granted_kinds(pod, node)
    return tuple([(kinds[uuid], *part) for uuid, part in on_cards.items()])


def _by_model(shape: Shape, parts: _Parts, mig_model: str | None) -> dict[str, int]:
    cards: dict[str, int] = _on_instances(shape, mig_model or "")
    for (model, size, _), memory, percent in parts:
        part = percent if size else max(percent, *(ask.memory_percent for ask in shape.gpus), 0)
        cards[model] = cards.get(model, 0) + _thousandths(memory, part, size)
    return cards


def _kind_without_grants(pod: Pod, node: Node | None) -> CardKind:
    return (
        granted_kinds(pod, node).get(ANY_CARD, _UNKNOWN)
        if pod.shape.gpus or pod.shape.instances
        else _UNKNOWN
    )


def cards_by_model(pod: Pod, node: Node | None) -> Counter[str]:
    """The thousandths of a card that a pod with a seat is charged, whatever the quotas govern.

    A MIG instance counts under its card's model.
    """
    cards, pod = _on_devices(pod)[0], _without_devices(pod)
    if parts := _parts_of_cards(pod, node):
        cards.update(_by_model(pod.shape, parts, node.mig_model if node else None))
    elif pod.shape.takes_cards or not cards:
        kind = _kind_without_grants(pod, node)
        cards[kind.model] += charge_on(_CARDS_ALONE, pod.shape, kind).get(names.GPU, 0)
    for model in list(filter(is_instance, cards)):
        cards[card_and_profile(model)[0]] += cards.pop(model)
    return cards


def _on_devices(pod: Pod) -> tuple[Counter[str], Counter[str]]:
    """Of the claims that it bears: thousandths of a card by model, and devices by their class's resource."""
    cards, classes = Counter[str](), Counter[str]()
    for grant in pod.devices_borne():
        if grant.part:
            cards[grant.model] += grant.part
        classes[names.class_resource(grant.device_class)] += 1
    return cards, classes


def _without_devices(pod: Pod) -> Pod:
    """Without what its claims' grants stand for."""
    if not (pod.allocation and pod.allocation.claims):
        return pod
    extended = (each for claim in pod.allocation.claims if claim.name == EXTENDED for each in claim.devices)
    return structs.replace(pod, shape=_unclaimed(pod.shape, any(each.part for each in extended)))


@lru_cache(maxsize=4096)
def _unclaimed(shape: Shape, gpus_too: bool) -> Shape:
    if gpus_too:
        shape = replace(shape, gpus=(), requests={**shape.requests, names.GPU: 0})
    return replace(shape, claims=())


def _least_devices(shape: Shape) -> Counter[str]:
    """By their class's resource."""
    least = Counter[str]()
    for first, *others in (options for ask in shape.claims for options in ask.spec.requests):
        if all(each.device_class == first.device_class for each in others):
            least[names.class_resource(first.device_class)] += min(
                each.count or 1 for each in (first, *others)
            )
    return least


def charge_of(tree: QuotaTree, pod: Pod, node: Node | None) -> Amounts:
    """What a pod with a seat was granted, whatever has become of the node since. Don't change the result."""
    if pod.allocation and pod.allocation.claims:
        cards, classes = _on_devices(pod)
        return total([_charge(tree, classes, cards), _own_charge(tree, _without_devices(pod), node)])
    return _own_charge(tree, pod, node)


def _own_charge(tree: QuotaTree, pod: Pod, node: Node | None) -> Amounts:
    if parts := _parts_of_cards(pod, node):
        return _charge_for(tree, pod.shape, parts, node.mig_model if node else None)
    return charge_on(tree, pod.shape, _kind_without_grants(pod, node))


@lru_cache(maxsize=4096)
def _charge_for(tree: QuotaTree, shape: Shape, parts: _Parts, mig_model: str | None) -> Amounts:
    shares = parts if shape.slots else ()
    shared = sum(memory for _, memory, _ in shares), sum(percent for _, _, percent in shares)
    return _charge(tree, shape.requests, _by_model(shape, parts, mig_model), shared)


@lru_cache(maxsize=4096)
def charge_on(tree: QuotaTree, shape: Shape, kind: CardKind) -> Amounts:
    """For a pod that would get cards of this kind. Don't change the result."""
    # A share that was written for HAMi may still count its cards in that resource.
    most = (
        0 if shape.shares_cards else shape.requests.get(names.GPU, 0) * mig.part_of_card(kind.model),
        0,
        0,
    )
    size = kind.memory_mib
    for phase in shape.phases if shape.shares_cards else ():
        asks = [ask for ask in shape.gpus if ask.container in phase]
        parts = [(ask, *ask.on_card(size)) for ask in asks]
        total = sum(
            ask.cards * _thousandths(memory, percent if size else max(percent, ask.memory_percent), size)
            for ask, memory, percent in parts
        )
        shared = [
            (ask.cards * memory, ask.cards * percent) for ask, memory, percent in parts if not ask.whole
        ]
        most = max(most, (total, sum(each[0] for each in shared), sum(each[1] for each in shared)))
    by_model = (dict(ask.cards) for ask in shape.claims if ask.cards)
    claimed = sum(each.get(kind.model, min(each.values())) for each in by_model)
    cards = {kind.model: most[0] + claimed, **_on_instances(shape, kind.model)}
    return _charge(tree, {**shape.requests, **_least_devices(shape)}, cards, most[1:])


def least_charge(tree: QuotaTree, nodes: NodeTable, shape: Shape) -> Amounts:
    """What the pod costs wherever it lands."""
    varies = shape.takes_cards and depends_on_card(tree, nodes, shape)
    kinds = tuple(card_kinds(nodes).values) if varies else ()
    return _least_charge(tree, shape, kinds)


@lru_cache(maxsize=4096)
def _least_charge(tree: QuotaTree, shape: Shape, on_nodes: tuple[tuple[CardKind, ...], ...]) -> Amounts:
    kinds = [
        kind for each in on_nodes for kind in usable(shape, each) if kind.memory_mib or not shape.shares_cards
    ]
    # With no such card in the cluster yet, one of any size and of any allowed model may come.
    kinds = kinds or [CardKind(model_named(each), 1 << 30) for each in wanted_models(shape.models) or ("",)]
    first, *others = (charge_on(tree, shape, kind) for kind in kinds)
    least = {
        resource: min([n, *(other.get(resource, 0) for other in others)]) for resource, n in first.items()
    }
    return {resource: n for resource, n in least.items() if n}


def on_largest_card(nodes: NodeTable, pod: Pod) -> Pod:
    """For a share that is held on no node: it is charged as little as it was when it was let in."""
    if not pod.shape.shares_cards:
        return pod
    kinds = (kind for each in card_kinds(nodes).values for kind in usable(pod.shape, each))
    size = max((kind.memory_mib for kind in kinds), default=0)
    return structs.replace(pod, cards_seen={ANY_CARD: CardKind("", size)})


def total(charges: Iterable[Amounts]) -> Amounts:
    summed: dict[str, int] = {}
    for charge in charges:
        for resource, amount in charge.items():
            summed[resource] = summed.get(resource, 0) + amount
    return summed
