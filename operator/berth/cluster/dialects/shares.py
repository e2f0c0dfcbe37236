"""Other schedulers' GPU resources as Berth's."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.api import names
from berth.api.inventory import MAX_CARDS
from berth.api.quantity import MIB, format_bytes, parse_quantity
from berth.api.text import counted
from berth.cluster.dialects import keys
from berth.cluster.dialects.values import Unsupported, whole_number
from berth.cluster.objects import Container, Metadata, PodObject, Quantities, Resources
from berth.cluster.requests import asked, containers_of
from berth.errors import InvalidField, MetadataKey, annotation_field

_GIB = 1024 * MIB
# More than any card has, so it was written with a unit that these resources don't take.
_MOST_GIB = 4096
_MOST_MIB = _MOST_GIB * 1024
# A container may use the resources of one of these.
_FAMILIES = (
    *(keys.ACK_RESOURCES, keys.HAMI_RESOURCES, keys.KOORD_RESOURCES, keys.VOLCANO_RESOURCES),
    *({each} for each in sorted(keys.SOLE_RESOURCES)),
    names.SHARE_SIZES,
)


class Shares(NamedTuple):
    # The new resources of each container that had foreign ones, by its name.
    resources: dict[str, Resources]
    # Over how many cards every share of the pod is split, if a foreign key says.
    cards: int | None


class _Share(NamedTuple):
    # Totals over its cards, as Berth counts them. Empty if it takes no share after all.
    amounts: Quantities
    cards: int | None = None
    cards_field: str = ""


def read_shares(pod: PodObject) -> Shares:
    counts = dict(_stated_counts(pod.metadata))
    resources = {}
    for field, position, container in containers_of(pod.spec):
        given, where = asked(container.resources), f"spec.{field}[{position}].resources.limits"
        if keys.RESOURCES.isdisjoint(given):
            continue
        _check_one_dialect(given, where)
        share = _share(given, where, next(iter(counts.values()), 1))
        if share.cards:
            counts[share.cards_field] = share.cards
        replaced = keys.RESOURCES | {names.GPU} if share.amounts else keys.RESOURCES
        resources[container.name] = _with(container.resources, replaced, share.amounts)
    if not resources and not any(map(_has_own_share, (*pod.spec.containers, *pod.spec.init_containers))):
        # ACK too gives the count no meaning without a share.
        return Shares({}, None)
    return Shares(resources, _agreed(counts, pod))


def _stated_counts(metadata: Metadata) -> Iterator[tuple[str, int]]:
    for place, entries in (("label", metadata.labels), ("annotation", metadata.annotations)):
        if keys.ACK_COUNT in entries:
            field = MetadataKey.of(place, keys.ACK_COUNT)
            yield field, whole_number(field, entries[keys.ACK_COUNT], most=MAX_CARDS)


def _agreed(counts: dict[str, int], pod: PodObject) -> int | None:
    if not counts:
        return None
    if (own := pod.metadata.annotations.get(names.GPU_COUNT)) is not None:
        field: str = annotation_field(names.GPU_COUNT)
        counts[field] = whole_number(field, own, most=MAX_CARDS)
    (first, cards), *others = counts.items()
    for field, other in others:
        if other != cards:
            cause = f"is {other} and {first} is {cards}; all shares of a pod take the same number of cards"
            raise Unsupported(field, cause)
    return cards


def _has_own_share(container: Container) -> bool:
    return not asked(container.resources).keys().isdisjoint(names.SHARE_SIZES)


def _check_one_dialect(given: Quantities, where: str) -> None:
    used = [min(found) for family in _FAMILIES if (found := given.keys() & family)]
    if len(used) > 1:
        raise InvalidField(where, f"has both {used[0]} and {used[1]}; state the share in one of the two ways")


def _share(given: Quantities, where: str, cards: int) -> _Share:
    """`cards` is ACK's count, from the pod's metadata."""
    named = min(given.keys() & keys.RESOURCES)
    if named in keys.HAMI_RESOURCES:
        return _hami(given, where)
    if named in keys.ACK_RESOURCES:
        share = _ack(given, where, cards)
        named = keys.ACK_MEMORY if keys.ACK_MEMORY in given else keys.ACK_PERCENT
    elif named in keys.KOORD_RESOURCES:
        share = _koordinator(given, where)
    elif named in keys.VOLCANO_RESOURCES:
        share = _volcano(given, where)
    elif named == keys.VOLCANO_OLD_MEMORY:
        memory = _amount(given, named, where, _MOST_MIB, "MiB")
        share = _on_each_card(1 if memory else 0, f"{where}[{named}]", memory=memory * MIB)
    else:
        share = _on_each_card(_amount(given, named, where, MAX_CARDS, "cards"), "", part=100)
    if share.amounts and _amount(given, names.GPU, where, MAX_CARDS, "cards"):
        raise InvalidField(where, f"has both {names.GPU} and {named}; a container takes one or the other")
    return share


def _ack(given: Quantities, where: str, cards: int) -> _Share:
    own_count = _amount(given, keys.ACK_COUNT, where, MAX_CARDS, "cards")
    memory = _amount(given, keys.ACK_MEMORY, where, _MOST_GIB, "GiB")
    percent = _amount(given, keys.ACK_PERCENT, where, 100 * (own_count or cards), "percent, at 100 a card")
    if not (memory or percent):
        return _Share({})
    return _Share(_amounts(memory * _GIB, 0, percent), own_count, f"{where}[{keys.ACK_COUNT}]")


def _hami(given: Quantities, where: str) -> _Share:
    """HAMi states what each card gives, and counts the cards in nvidia.com/gpu."""
    cards = _amount(given, names.GPU, where, MAX_CARDS, "cards") if names.GPU in given else 1
    memory = _amount(given, keys.HAMI_MEMORY, where, _MOST_MIB, "MiB")
    part = _amount(given, keys.HAMI_MEMORY_PERCENT, where, 100, "percent of each card")
    percent = _amount(given, keys.HAMI_PERCENT, where, 100, "percent of each card")
    # As in HAMi: MiB win over a percentage, and with neither it is all the memory.
    part = 0 if memory else part or 100
    return _on_each_card(cards, f"{where}[{names.GPU}]", memory=memory * MIB, part=part, percent=percent)


def _volcano(given: Quantities, where: str) -> _Share:
    """As HAMi's, but with a count of its own, and here a percentage wins over MiB."""
    field = f"{where}[{keys.VOLCANO_COUNT}]"
    if keys.VOLCANO_COUNT not in given and keys.VOLCANO_MEMORY not in given:
        raise InvalidField(field, f"is missing; without it or {keys.VOLCANO_MEMORY}, Volcano gives no card")
    cards = _amount({keys.VOLCANO_COUNT: 1, **given}, keys.VOLCANO_COUNT, where, MAX_CARDS, "cards")
    memory = _amount(given, keys.VOLCANO_MEMORY, where, _MOST_MIB, "MiB")
    part = _amount(given, keys.VOLCANO_MEMORY_PERCENT, where, 100, "percent of each card")
    percent = _amount(given, keys.VOLCANO_PERCENT, where, 100, "percent of each card")
    if part or not memory:
        return _on_each_card(cards, field, part=part or 100, percent=percent)
    return _on_each_card(cards, field, memory=memory * MIB, percent=percent)


def _koordinator(given: Quantities, where: str) -> _Share:
    """Koordinator states totals, at 100 a card. Its plain `gpu` is that much of both memory and compute."""

    def total(resource: str) -> int:
        return _amount(given, resource, where, 100 * MAX_CARDS, "percent, at 100 a card")

    stated = sorted(given.keys() & keys.KOORD_RESOURCES)
    if keys.KOORD_GPU in given and len(stated) > 1:
        raise InvalidField(where, f"has both {keys.KOORD_GPU} and {stated[1]}; the first stands alone")
    part_key = keys.KOORD_GPU if keys.KOORD_GPU in given else keys.KOORD_MEMORY_PERCENT
    percent_key = keys.KOORD_GPU if keys.KOORD_GPU in given else keys.KOORD_PERCENT
    part, percent = total(part_key), total(percent_key)
    memory = _amount(given, keys.KOORD_MEMORY, where, _MOST_GIB * _GIB, "bytes")
    count = _amount(given, keys.KOORD_COUNT, where, MAX_CARDS, "cards")
    if not (part or percent or memory or count):
        return _Share({})
    if bool(memory) == bool(part):
        raise InvalidField(where, f"needs one of {keys.KOORD_MEMORY} and {keys.KOORD_MEMORY_PERCENT}")
    if 0 < memory < MIB:
        raise InvalidField(f"{where}[{keys.KOORD_MEMORY}]", f"is {memory} bytes; give a unit, as in 8Gi")
    cards = count or max(1, part // 100)
    for resource, amount in ((part_key, part), (percent_key, percent)):
        if amount % cards or amount > 100 * cards:
            cause = f"is {amount}; it must split evenly over {counted(cards, 'card')}, at most 100 each"
            raise InvalidField(f"{where}[{resource}]", cause)
    field = f"{where}[{keys.KOORD_COUNT if count else stated[-1]}]"
    return _on_each_card(cards, field, memory=memory // cards, part=part // cards, percent=percent // cards)


def _on_each_card(cards: int, field: str, *, memory: int = 0, part: int = 0, percent: int = 0) -> _Share:
    """Bytes or a `part` of the memory, and a `percent` of the compute. `field` counts the cards."""
    if not cards:
        return _Share({})
    if part == 100 and percent in (0, 100):
        return _Share({names.GPU: str(cards)})
    # Berth's percent alone already takes the same part of the memory.
    part = 0 if part == percent else part
    return _Share(_amounts(memory * cards, part * cards, percent * cards), cards, field)


def _amount(given: Quantities, resource: str, where: str, most: int, unit: str) -> int:
    text = str(given.get(resource, 0))
    try:
        amount = parse_quantity(text)
    except ValueError:
        amount = None
    if amount is None or amount.denominator != 1 or not 0 <= amount <= most:
        raise InvalidField(
            f"{where}[{resource}]",
            f"counts {unit}, so it must be a plain number up to {most} (got {text:.40})",
        )
    return int(amount)


def _amounts(memory: int, memory_percent: int, percent: int) -> Quantities:
    amounts = {
        names.GPU_MEMORY: format_bytes(memory),
        names.GPU_MEMORY_PERCENT: str(memory_percent),
        names.GPU_PERCENT: str(percent),
    }
    return {resource: amount for resource, amount in amounts.items() if amount != "0"}


def _with(resources: Resources, replaced: frozenset[str], amounts: Quantities) -> Resources:
    """An extended resource needs a limit, and its request must be equal if it has one."""

    def kept(side: Quantities) -> Quantities:
        return {resource: amount for resource, amount in side.items() if resource not in replaced}

    requested = {} if replaced.isdisjoint(resources.requests) else amounts
    return Resources(requests=kept(resources.requests) | requested, limits=kept(resources.limits) | amounts)
