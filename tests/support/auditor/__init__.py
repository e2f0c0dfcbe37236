"""A second opinion on a cluster, from the API server's objects alone.

It imports nothing from berth and does its own arithmetic, so a fault in the scheduler can't hide itself.
"""

from collections import defaultdict
from collections.abc import Iterable

from tests.support.auditor.cards import card_faults
from tests.support.auditor.devices import DeviceBooks
from tests.support.auditor.gangs import gang_faults, model_faults
from tests.support.auditor.nodes import audit_binds, node_faults
from tests.support.auditor.objects import Json, duration, holds_room, key_of, moment, pod_requests, quantity
from tests.support.auditor.quotas import kept_room_taken, quota_use
from tests.support.auditor.status import audit_moves, audit_status
from tests.support.auditor.upkeep import audit_idle_eviction, audit_limits, audit_windows

__all__ = [
    "audit",
    "audit_binds",
    "audit_idle_eviction",
    "audit_limits",
    "audit_moves",
    "audit_status",
    "audit_windows",
    "duration",
    "holds_room",
    "kept_room_taken",
    "moment",
    "pod_requests",
    "quantity",
    "quota_use",
]


def audit(
    nodes: Iterable[Json],
    pods: Iterable[Json],
    groups: Iterable[Json] = (),
    claims: Iterable[Json] = (),
    quotas: Iterable[Json] = (),
    devices: Iterable[Json] = (),
) -> list[str]:
    """Every fault found, in words. A pod's grants are compared with its claim only if that is given.

    `devices` are the ResourceSlices and ResourceClaims. List the claims after the pods.
    """
    books = DeviceBooks(devices := list(devices))
    nodes, pods, quotas = list(nodes), list(pods), list(quotas)
    claim_specs = {key_of(claim): claim["spec"] for claim in claims}
    residents = defaultdict(list)
    for pod in filter(holds_room, pods):
        residents[pod["spec"]["nodeName"]].append(pod)
    findings = list(books.faults(filter(holds_room, pods))) if devices else []
    for node in nodes:
        name = node["metadata"]["name"]
        faults = [*node_faults(node, residents[name]), *card_faults(node, residents[name], claim_specs)]
        findings += [f"node {name}: {fault}" for fault in faults]
    for group in groups:
        findings += [f"gang {key_of(group)}: {fault}" for fault in gang_faults(group, pods)]
        findings += [f"gang {key_of(group)}: {fault}" for fault in model_faults(group, nodes, pods)]
    for quota in quotas:
        used = quota_use(quota, quotas, nodes, pods, books)
        for resource, limit in quota["spec"].get("max", {}).items():
            if used[resource] > quantity(limit):
                fault = f"{resource} is over its max: {float(used[resource]):g} of {limit}"
                findings.append(f"quota {quota['metadata']['name']}: {fault}")
    return findings
