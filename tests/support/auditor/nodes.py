"""A node's resources, and whether it was fit for a bind."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from tests.support.auditor.cards import (
    disabled_on,
    grants_of,
    out_of_service,
)
from tests.support.auditor.devices import DeviceBooks
from tests.support.auditor.objects import (
    GPU,
    INVENTORY,
    MEMORY_PERCENT,
    SLOT,
    Json,
    amounts,
    annotation_of,
    has_extended_claim,
    holds_room,
    key_of,
    label_of,
    pod_requests,
)


def node_faults(node: Json, pods: list[Json]) -> Iterator[str]:
    allocatable = amounts(node.get("status", {}).get("allocatable"))
    asked = sum(map(pod_requests, pods), Counter(pods=len(pods)))
    if '"uuid"' in (annotation_of(node, INVENTORY) or "") and not allocatable[GPU] + allocatable[SLOT]:
        # Running pods keep their devices while the agent is away. The cards' own check covers them.
        del asked[GPU], asked[SLOT]
    claims = (pod["status"]["extendedResourceClaimStatus"] for pod in pods if has_extended_claim(pod))
    mapped = {each["resourceName"] for claim in claims for each in claim["requestMappings"]}
    for resource, amount in sorted(asked.items()):
        if amount > allocatable[resource] and resource not in (MEMORY_PERCENT, *mapped):
            yield f"{resource} is overbooked: {amount} of {allocatable[resource]}"


def audit_binds(
    nodes: Iterable[Json], pods: Iterable[Json], bound: Iterable[Json], devices: Iterable[Json] = ()
) -> list[str]:
    """The faults of the pods that have just been `bound`, by what `nodes` and all `pods` showed then."""
    by_name, pods = {node["metadata"]["name"]: node for node in nodes}, list(pods)
    findings, books = [], DeviceBooks(devices)
    for pod in bound:
        node = by_name[pod["spec"]["nodeName"]]
        given = {grant["uuid"] for grants in grants_of(pod).values() for grant in grants}
        if given and not _agent_serves(node, pods):
            findings.append(f"pod {key_of(pod)} was bound to a node whose agent isn't serving")
        if given & out_of_service(node) or disabled_on(node) & set(books.card_names(pod)):
            findings.append(f"pod {key_of(pod)} was given a card that is out of service")
    return findings


def _agent_serves(node: Json, pods: list[Json]) -> bool:
    agents = [
        pod
        for pod in filter(holds_room, pods)
        if pod["spec"]["nodeName"] == node["metadata"]["name"]
        and pod["spec"].get("hostPID")
        and label_of(pod, "app.kubernetes.io/name") == "berth-agent"
    ]
    ready = (
        (each["type"], each["status"]) == ("Ready", "True") and not pod["metadata"].get("deletionTimestamp")
        for pod in agents
        for each in pod["status"].get("conditions", ())
    )
    offered = amounts(node["status"]["allocatable"])
    said = json.loads(annotation_of(node, INVENTORY) or "{}").get("notServing")
    return bool(not said and (offered[GPU] or offered[SLOT]) and (not agents or any(ready)))
