"""What a quota uses, and what its lending limit keeps."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from tests.support.auditor.cards import (
    card_charges,
    cards_on,
    grants_of,
    plain_model,
)
from tests.support.auditor.devices import DeviceBooks
from tests.support.auditor.objects import (
    ALLOCATION,
    GPU,
    Json,
    annotation_of,
    has_extended_claim,
    holds_room,
    key_of,
    namespace_of,
    pod_requests,
    quantity,
)

MODEL = "berth.dev/gpu."


def quota_use(
    quota: Json,
    quotas: Sequence[Json],
    nodes: Sequence[Json],
    pods: Sequence[Json],
    books: DeviceBooks | None = None,
) -> dict[str, Fraction]:
    """What the pods under a quota hold, in cores, cards and bytes. Models are those that it names."""
    below, namespaces = [quota], set()
    for each in below:
        namespaces.update(each["spec"].get("namespaces", ()))
        name = each["metadata"]["name"]
        below += [child for child in quotas if child["spec"].get("parent") == name and child not in below]
    named = {*quota["spec"].get("min", ()), *quota["spec"].get("max", ())}
    by_name = {node["metadata"]["name"]: node for node in nodes}
    used: dict[str, Fraction] = defaultdict(Fraction)
    pods = [pod for pod in pods if holds_room(pod) and namespace_of(pod) in namespaces]
    parts = list(books.cards(pods)) if books else []
    for pod in pods:
        for resource, amount in pod_requests(pod).items():
            used[resource] += Fraction(amount, 1000 if resource == "cpu" else 1) * (resource != GPU)
        used["pods"] += 1
        if not has_extended_claim(pod):
            parts += _card_parts(pod, by_name.get(pod["spec"]["nodeName"], {"metadata": {}}))
    for model, part in parts:
        spellings = f"{MODEL}{model}-".lower()
        for resource in (GPU, *(each for each in named if spellings.startswith(f"{each.lower()}-"))):
            used[resource] += part
    return used


def kept_room_taken(quotas: list[Json], nodes: list[Json], pods: list[Json], bound: Json) -> list[str]:
    """The lending limits, in GPUs and CPU, that the pod just `bound` has passed. `pods` don't have it."""
    children = defaultdict(list)
    for quota in quotas:
        children[quota["spec"].get("parent")].append(quota)
    everyone = {"metadata": {"name": "/"}, "spec": {"namespaces": {namespace_of(p) for p in (*pods, bound)}}}

    def use(quota: Json, resource: str, present: list[Json]) -> Fraction:
        return quota_use(quota, quotas, nodes, present)[resource]

    def idle(name: str | None, resource: str, present: list[Json]) -> Fraction:
        total = Fraction(0)
        for child in children[name]:
            least = quantity(child["spec"].get("min", {}).get(resource, 0))
            kept = least - quantity(child["spec"].get("lendingLimit", {}).get(resource, least))
            total += max(
                kept - use(child, resource, present), idle(child["metadata"]["name"], resource, present)
            )
        return total

    findings, after = [], [*pods, bound]
    for resource in (GPU, "cpu"):
        capacity = sum(quantity(node["status"]["allocatable"].get(resource, 0)) for node in nodes)
        pools = [
            (each["metadata"]["name"], each, each["spec"].get("max", {}).get(resource)) for each in quotas
        ]
        leaves = [each for each in quotas if namespace_of(bound) in each["spec"].get("namespaces", ())]
        if leaves and use(leaves[0], resource, after) <= quantity(
            leaves[0]["spec"].get("min", {}).get(resource, 0)
        ):
            # Whether a guarantee may take kept room depends on who else borrows.
            continue
        for name, pool, limit in (*pools, (None, everyone, capacity)):
            taken = [use(pool, resource, each) + idle(name, resource, each) for each in (pods, after)]
            if (
                limit is not None
                and idle(name, resource, after)
                and taken[1] > max(taken[0], quantity(limit))
            ):
                findings.append(
                    f"pod {key_of(bound)} took {resource} that is kept in {name or 'the cluster'}"
                )
    return findings


def _card_parts(pod: Json, node: Json) -> Iterator[tuple[str, Fraction]]:
    """Each model that the pod is on, and how many cards of it. A gone card without a record is nothing."""
    allocation = json.loads(annotation_of(pod, ALLOCATION) or "{}")
    model = allocation.get("model") or plain_model(node)
    for resource, count in pod_requests(pod).items():
        if profile := resource.partition("nvidia.com/mig-")[2]:
            yield model, count * _least_part(profile)
    if not (charges := card_charges(pod, grants_of(pod))):
        yield model, pod_requests(pod)[GPU] * _least_part(model.partition("-MIG-")[2])
        return
    cards = {card["uuid"]: (card["model"], card["memoryMiB"]) for card in cards_on(node)}
    for held in allocation["containers"].values():
        cards |= {
            gpu["uuid"]: (gpu["model"], gpu["cardMiB"]) for gpu in held.get("gpus", ()) if "cardMiB" in gpu
        }
    for uuid, (model, size) in cards.items():
        yield model, max(Fraction(charges[uuid, "memoryMiB"], size), Fraction(charges[uuid, "percent"], 100))


def _least_part(profile: str) -> Fraction:
    """By a MIG instance's compute alone. Without a profile it is a whole card."""
    slices = re.match(r"(\d)[cg]", profile)
    return Fraction(1000 * int(slices[1]) // 7, 1000) if slices else Fraction(1)
