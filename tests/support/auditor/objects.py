"""Reading objects, quantities and what a pod asks."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from fractions import Fraction
from functools import cache
from typing import Any

Json = Mapping[str, Any]
GPU = "nvidia.com/gpu"
GPU_MEMORY = "berth.dev/gpu-memory"
GPU_PERCENT = "berth.dev/gpu-percent"
# No node advertises it, and the cards' own check covers it.
MEMORY_PERCENT = "berth.dev/gpu-memory-percent"
ALLOCATION = "berth.dev/allocation"
INVENTORY = "berth.dev/inventory"
SLOT = "berth.dev/gpu-share"
_SCALES = (
    {"": Fraction(1)}
    | {unit: Fraction(1, 1000**power) for power, unit in enumerate("mun", 1)}
    | {unit: Fraction(1000**power) for power, unit in enumerate("kMGTPE", 1)}
    | {f"{unit}i": Fraction(1024**power) for power, unit in enumerate("KMGTPE", 1)}
)


def holds_room(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName")) and phase_of(pod) not in ("Succeeded", "Failed")


@cache
def quantity(text: str | int) -> Fraction:
    match = re.fullmatch(r"([-+]?[\d.]+(?:[eE][-+]?\d+)?)([A-Za-z]*)", str(text))
    if not match or match[2] not in _SCALES:
        raise ValueError(f"not a quantity: {text!r}")
    return Fraction(match[1]) * _SCALES[match[2]]


def duration(text: str) -> float:
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)([dhms])", text))


def moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def pod_requests(pod: Json) -> Counter[str]:
    """What the kubelet charges: millicores for cpu, whole units for the rest."""
    spec = pod["spec"]
    peak: Counter[str] = Counter()
    for phase in running_together(pod):
        peak |= sum(map(container_requests, phase), Counter())
    for resource, amount in amounts((spec.get("resources") or {}).get("requests")).items():
        peak[resource] = amount
    return peak + amounts(spec.get("overhead"))


def running_together(pod: Json) -> Iterator[list[Json]]:
    """The sets of containers that run at the same time."""
    sidecars: list[Json] = []
    for container in pod["spec"].get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars.append(container)
        else:
            yield [*sidecars, container]
    yield [*sidecars, *pod["spec"]["containers"]]


def container_requests(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    return amounts((resources.get("limits") or {}) | (resources.get("requests") or {}))


def amounts(listed: Json | None) -> Counter[str]:
    return Counter(
        {
            name: math.ceil(quantity(text) * (1000 if name == "cpu" else 1))
            for name, text in (listed or {}).items()
        }
    )


def has_extended_claim(pod: Json) -> bool:
    return "extendedResourceClaimStatus" in pod.get("status", {})


def containers_of(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]


def phase_of(pod: Json) -> str | None:
    phase: str | None = pod.get("status", {}).get("phase")
    return phase


def annotation_of(thing: Json, name: str) -> str | None:
    return (thing["metadata"].get("annotations") or {}).get(name)


def label_of(thing: Json, name: str) -> str | None:
    return (thing["metadata"].get("labels") or {}).get(name)


def namespace_of(thing: Json) -> str:
    return str(thing["metadata"].get("namespace", "default"))


def key_of(thing: Json) -> str:
    return f"{namespace_of(thing)}/{thing['metadata']['name']}"
