"""The agent's cards: who holds them, and whether each pod got what it asked."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from fractions import Fraction

from tests.support.auditor.objects import (
    ALLOCATION,
    GPU,
    GPU_MEMORY,
    GPU_PERCENT,
    INVENTORY,
    MEMORY_PERCENT,
    Json,
    annotation_of,
    container_requests,
    containers_of,
    key_of,
    label_of,
    namespace_of,
    pod_requests,
    quantity,
    running_together,
)

DISABLED = "berth.dev/disabled-gpus"
CLAIM = "berth.dev/gpu-claim"
MIB = 1024 * 1024


def cards_on(node: Json) -> list[Json]:
    return list(json.loads(annotation_of(node, INVENTORY) or "{}").get("gpus", ()))


def plain_model(node: Json) -> str:
    labels = ("berth.dev/gpu-model", "nvidia.com/gpu.product", "aliyun.accelerator/nvidia_name")
    model = next(filter(None, (label_of(node, label) for label in labels)), "")
    return re.sub(r"(?i)^(nvidia-)?(tesla-)?", "", model)


def disabled_on(node: Json) -> set[str]:
    return {entry.strip().lower() for entry in (annotation_of(node, DISABLED) or "").split(",")} - {""}


def out_of_service(node: Json) -> set[str]:
    listed = disabled_on(node)
    return {
        card["uuid"]
        for card in cards_on(node)
        if not card.get("healthy", True) or listed & {card["uuid"].lower(), str(card["index"])}
    }


def grants_of(pod: Json) -> dict[str, list[Json]]:
    containers = json.loads(annotation_of(pod, ALLOCATION) or '{"containers": {}}')["containers"]
    return {
        name: [
            {"uuid": gpu["uuid"], "memoryMiB": int(gpu["memoryMiB"]), "percent": int(gpu.get("percent", 0))}
            for gpu in held.get("gpus", ())
        ]
        for name, held in containers.items()
    }


def card_charges(pod: Json, grants: Mapping[str, list[Json]]) -> Counter[tuple[str, str]]:
    peak: Counter[tuple[str, str]] = Counter()
    for phase in running_together(pod):
        together: Counter[tuple[str, str]] = Counter()
        for container in phase:
            for grant in grants.get(container["name"], ()):
                together.update({(grant["uuid"], what): grant[what] for what in ("memoryMiB", "percent")})
        peak |= together
    return peak


def card_faults(node: Json, pods: list[Json], claims: Mapping[str, Json]) -> Iterator[str]:
    inventory = annotation_of(node, INVENTORY)
    if inventory is None:
        yield from (f"pod {key_of(pod)} has a share on an unmanaged node" for pod in pods if _has_share(pod))
        return
    try:
        cards = {card["uuid"]: card for card in json.loads(inventory).get("gpus", ())}
    except (ValueError, KeyError, TypeError, AttributeError):
        if any(annotation_of(pod, ALLOCATION) for pod in pods):
            yield "its inventory can't be read, so its pods' cards can't be checked"
        return

    booked: Counter[tuple[str, str]] = Counter()
    holders = defaultdict(set)
    whole = set()
    for uuid, card in cards.items():
        if card.get("heldBy"):
            holders[uuid].add(f"uid {card['heldBy']}")
            whole.add(uuid)
    unplaced = 0
    for pod in pods:
        if pod["spec"].get("schedulerName") != "berth" and annotation_of(pod, ALLOCATION) is None:
            if all(card.get("heldBy", "") != pod["metadata"].get("uid") for card in cards.values()):
                unplaced += pod_requests(pod)[GPU]
            continue
        try:
            grants = grants_of(pod)
        except (ValueError, KeyError, TypeError, AttributeError):
            yield f"pod {key_of(pod)} has an allocation that can't be read"
            continue
        yield from (f"pod {key_of(pod)} {fault}" for fault in _grant_faults(pod, grants, cards, claims))
        booked += card_charges(pod, grants)
        for container in containers_of(pod):
            for grant in grants.get(container["name"], ()):
                holders[grant["uuid"]].add(key_of(pod))
                if container_requests(container)[GPU]:
                    whole.add(grant["uuid"])

    for uuid, card in cards.items():
        for what, limit in (("memoryMiB", card["memoryMiB"]), ("percent", 100)):
            if booked[uuid, what] > limit:
                yield f"card {card['index']} is overbooked: {what} {booked[uuid, what]} of {limit}"
        if uuid in whole and len(holders[uuid]) > 1:
            yield f"card {card['index']} is held whole and shared by {', '.join(sorted(holders[uuid]))}"
    if unplaced > (free := sum(not holders[uuid] for uuid in cards)):
        yield f"other schedulers' pods need {unplaced} whole cards, and {free} are left to them"


def _grant_faults(
    pod: Json, grants: Mapping[str, list[Json]], cards: Mapping[str, Json], claims: Mapping[str, Json]
) -> Iterator[str]:
    containers = {container["name"]: container for container in containers_of(pod)}
    yield from (f"has an allocation for the unknown container {name}" for name in grants.keys() - containers)
    for name, container in containers.items():
        given = grants.get(name, [])
        if unknown := [grant["uuid"] for grant in given if grant["uuid"] not in cards]:
            yield f"names the unknown card {unknown[0]}"
            continue
        if (asked := _asked(pod, container, claims)) is None:
            continue
        count, memory, percent = asked
        distinct = len({grant["uuid"] for grant in given})
        if not len(given) == distinct == count:
            yield f"doesn't match its request: {name} asks {count} cards and has {distinct}"
        for grant in given:
            size = cards[grant["uuid"]]["memoryMiB"]
            # The design leaves the rounding of a fraction of a MiB, or of a percent, open.
            exact = {"memoryMiB": memory or size * percent / 100, "percent": percent}
            if part := container_requests(container)[MEMORY_PERCENT]:
                exact["memoryMiB"] = Fraction(size * math.ceil(Fraction(part, count)), 100)
            elif not memory and percent.denominator > 1:
                exact["memoryMiB"] = Fraction(size * grant["percent"], 100)
            for what, amount in exact.items():
                if abs(grant[what] - amount) >= 1:
                    yield f"doesn't match its request: {name} asks {what} {amount} and has {grant[what]}"


def _asked(pod: Json, container: Json, claims: Mapping[str, Json]) -> tuple[int, Fraction, Fraction] | None:
    """How many cards, and the MiB and percent of each. None if its claim is not known."""
    requests = container_requests(container)
    if requests[GPU]:
        return requests[GPU], Fraction(0), Fraction(100)
    if requests[GPU_MEMORY] or requests[GPU_PERCENT] or requests[MEMORY_PERCENT]:
        count = int(annotation_of(pod, "berth.dev/gpu-count") or 1)
        memory = math.ceil(Fraction(requests[GPU_MEMORY], MIB * count))
        return count, Fraction(memory), Fraction(requests[GPU_PERCENT], count)
    if name := label_of(pod, CLAIM):
        if (claim := claims.get(f"{namespace_of(pod)}/{name}")) is None:
            return None
        if container["name"] == claim.get("container", pod["spec"]["containers"][0]["name"]):
            memory = math.ceil(quantity(claim.get("memoryPerGPU", 0)) / MIB)
            return claim.get("gpus", 1), Fraction(memory), Fraction(claim.get("percentPerGPU", 0))
    return 0, Fraction(0), Fraction(0)


def _has_share(pod: Json) -> bool:
    requests = pod_requests(pod)
    return bool(
        requests[GPU_MEMORY] or requests[GPU_PERCENT] or requests[MEMORY_PERCENT] or label_of(pod, CLAIM)
    )
