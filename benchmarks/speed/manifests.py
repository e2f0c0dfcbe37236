"""The nodes and pods that the speed benchmarks share."""

from collections.abc import Mapping
from typing import Any

from berth.api import names
from berth.cluster.client import Json
from berth.sandbox.nodes import managed_node

CARDS = 8
IMAGE = "example.com/work:1"
RACK = "example.com/rack"
ZONE = "topology.kubernetes.io/zone"
_NODES_IN_A_RACK = 20
_ZONES = 5
PODS_PER_NODE = 30
# Each kind of pod with its part of all pods. Together they ask for about 85% of the cards.
MIX: tuple[tuple[float, dict[str, Any]], ...] = (
    (26, {"cpu": 1}),
    (16, {"cpu": 2}),
    (8, {"cpu": 4}),
    (12, {"percent": 10, "cpu": 1}),
    (10, {"percent": 25, "cpu": 2}),
    (4, {"percent": 50}),
    (8, {"memory_gib": 8, "cpu": 1}),
    (6, {"memory_gib": 24, "cpu": 2}),
    (6, {"gpus": 1, "cpu": 8}),
    (1.5, {"gpus": 2, "cpu": 16}),
    (0.5, {"gpus": 4, "cpu": 32}),
    (0.25, {"gpus": 8, "cpu": 64}),
)


def gpu_node(number: int) -> Json:
    rack = number // _NODES_IN_A_RACK
    labels = {RACK: f"rack-{rack}", ZONE: f"zone-{rack % _ZONES}"}
    return managed_node(
        f"node-{number:04}", ["80Gi"] * CARDS, model="H100", cpu=192, memory="2Ti", labels=labels
    )


def asks(*, cpu: int = 4, gpus: int = 0, percent: int = 0, memory_gib: int = 0) -> dict[str, str]:
    """`percent` or `memory_gib` makes it a share of one card."""
    amounts = {
        "cpu": cpu,
        "memory": f"{8 * cpu}Gi",
        names.GPU: gpus,
        names.GPU_PERCENT: percent,
        names.GPU_MEMORY: memory_gib and f"{memory_gib}Gi",
        names.GPU_SHARE: int(bool(percent or memory_gib)),
    }
    return {resource: str(amount) for resource, amount in amounts.items() if amount}


def pod(
    name: str,
    resources: Mapping[str, str],
    *,
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    scheduler: str = names.SCHEDULER,
    image: str = IMAGE,
    **spec: object,
) -> Json:
    container = {"name": "main", "image": image, "resources": {"limits": dict(resources)}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": dict(labels or {})},
        "spec": {"schedulerName": scheduler, "containers": [container], **spec},
    }
