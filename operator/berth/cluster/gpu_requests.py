"""Reading what a pod asks of GPUs from its resources and annotations."""

from collections.abc import Mapping

from berth.api import names
from berth.api.gpu_models import ANYWHERE, BARRED
from berth.api.inventory import MAX_CARDS
from berth.api.quantity import MAX_AMOUNT, MIB, parse_amount
from berth.api.text import comma_separated
from berth.cluster.dialects.values import one_of
from berth.cluster.objects import Container, PodSpec
from berth.cluster.requests import asked, containers_of
from berth.errors import InvalidField, MetadataKey, annotation_field
from berth.placement.model import GpuAsk, GpuPolicy


def amount_of(container: Container, resource: str) -> int:
    return max(0, min(MAX_AMOUNT, parse_amount(resource, str(asked(container.resources).get(resource, 0)))))


def asks_for_share(container: Container) -> bool:
    return any(amount_of(container, resource) for resource in names.SHARE_SIZES)


def slot_placed_by_user(spec: PodSpec) -> bool:
    """A slot with no share says which container takes the pod's claim."""
    containers = (*spec.containers, *spec.init_containers)
    return any(amount_of(each, names.GPU_SHARE) and not asks_for_share(each) for each in containers)


def lacks_slot(container: Container, claimant: str | None) -> bool:
    shares = asks_for_share(container) or container.name == claimant
    return shares and not amount_of(container, names.GPU_SHARE)


def whole_cards(spec: PodSpec) -> tuple[GpuAsk, ...]:
    counts = ((each.name, amount_of(each, names.GPU)) for each in (*spec.containers, *spec.init_containers))
    return tuple(GpuAsk(name, count) for name, count in counts if count)


def shares(spec: PodSpec, annotations: Mapping[str, str]) -> tuple[GpuAsk, ...]:
    cards = _card_count(annotations)
    found = []
    for field, position, container in containers_of(spec):
        where = f"spec.{field}[{position}].resources.limits"
        if amount_of(container, names.GPU_SHARE) > 1:
            raise InvalidField(f"{where}[{names.GPU_SHARE}]", "must be 1; it is a slot, not a size")
        if asks_for_share(container):
            found.append(_share(container, cards, where))
    if cards > 1 and not found and any(_uses_gpus(each) for each in spec.containers):
        raise InvalidField(
            annotation_field(names.GPU_COUNT),
            f"splits only {names.GPU_MEMORY} and {names.GPU_PERCENT}; "
            f"whole cards are counted in {names.GPU}, and a claim's in its spec.gpus",
        )
    return tuple(found)


def _uses_gpus(container: Container) -> bool:
    return any(amount_of(container, resource) for resource in (names.GPU, names.GPU_SHARE))


def _share(container: Container, cards: int, where: str) -> GpuAsk:
    memory, percent = amount_of(container, names.GPU_MEMORY), amount_of(container, names.GPU_PERCENT)
    if amount_of(container, names.GPU):
        raise InvalidField(where, f"has both {names.GPU} and a share; a container takes one or the other")
    if 0 < memory < MIB:
        raise InvalidField(f"{where}[{names.GPU_MEMORY}]", f"is {memory} bytes; give a unit, as in 8Gi")
    part = amount_of(container, names.GPU_MEMORY_PERCENT)
    if memory and part:
        raise InvalidField(where, f"has both {names.GPU_MEMORY} and {names.GPU_MEMORY_PERCENT}; give one")
    for resource, amount in ((names.GPU_PERCENT, percent), (names.GPU_MEMORY_PERCENT, part)):
        if amount > 100 * cards:
            raise InvalidField(
                f"{where}[{resource}]",
                f"is {amount}, which is over 100 a card; set {names.GPU_COUNT} to split it over more cards",
            )
    if part:
        return GpuAsk(container.name, cards, 0, -(-percent // cards), -(-part // cards))
    return GpuAsk(container.name, cards, -(-memory // (MIB * cards)), -(-percent // cards))


def _card_count(annotations: Mapping[str, str]) -> int:
    text = annotations.get(names.GPU_COUNT, "1").strip()
    if not (text.isascii() and text.isdecimal() and len(text) < 4 and 1 <= int(text) <= MAX_CARDS):
        raise InvalidField(
            annotation_field(names.GPU_COUNT),
            f'must be a whole number from 1 to {MAX_CARDS}, such as "2" (got {text!r:.40})',
        )
    return int(text)


def allowed_models(annotations: Mapping[str, str]) -> tuple[str, ...]:
    text = annotations.get(names.GPU_MODELS)
    if text is None:
        return ()
    models = tuple(dict.fromkeys(comma_separated(text)))
    malformed = any(
        not each.removeprefix(BARRED).removeprefix(ANYWHERE) or BARRED in each[1:] for each in models
    )
    if not models or malformed or len(text) > 1024 or any(mark in text for mark in "|;[]\"'*"):
        raise InvalidField(
            annotation_field(names.GPU_MODELS),
            f"must list models with commas between, such as A100,H100 (got {text!r:.40})",
        )
    return models


def gpu_policy(entries: Mapping[str, str], where: str) -> GpuPolicy | None:
    """`where` says whether the entries are annotations or labels."""
    text = entries.get(names.GPU_POLICY)
    if text is None:
        return None
    return one_of(MetadataKey.of(where, names.GPU_POLICY), text, {each: each for each in GpuPolicy})
