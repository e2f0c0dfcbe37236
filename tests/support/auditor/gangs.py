"""Whether a gang is whole, and on one model where it must be."""

from collections import defaultdict
from collections.abc import Iterator

from tests.support.auditor.cards import cards_on, grants_of, plain_model
from tests.support.auditor.objects import (
    GPU,
    Json,
    holds_room,
    key_of,
    label_of,
    namespace_of,
    phase_of,
    pod_requests,
)


def gang_faults(group: Json, pods: list[Json]) -> Iterator[str]:
    members = [
        pod
        for pod in pods
        if f"{namespace_of(pod)}/{label_of(pod, 'berth.dev/pod-group')}" == key_of(group)
        and (holds_room(pod) or phase_of(pod) == "Succeeded")
    ]
    if not any(holds_room(pod) and not pod["metadata"].get("deletionTimestamp") for pod in members):
        return
    roles = {role["name"]: role["minMember"] for role in group["spec"].get("roles", ())}
    minimum = group["spec"].get("minMember") or sum(roles.values())
    # A role that states its resources is whole with seats, and a rollout with its other revisions' pods.
    stating = {role["name"] for role in group["spec"].get("roles", ()) if "resources" in role}
    seats = [room for room in group.get("status", {}).get("reservation", ()) if room.get("role") in stating]
    revisions = dict(filter(None, map(_revision, members)))
    others = (_revision(pod) for pod in pods if holds_room(pod) and pod not in members) if revisions else ()
    rolling = sum(revisions.get(workload, own) != own for workload, own in filter(None, others))
    if len(members) + rolling + sum(room["count"] for room in seats) < minimum:
        yield f"is partial: {len(members)} of {minimum} members are bound"
    for role, least in roles.items():
        bound = sum(label_of(pod, "berth.dev/role") == role for pod in members)
        if bound + rolling + sum(room["count"] for room in seats if room["role"] == role) < least:
            yield f"is partial: {bound} of {least} members of role {role} are bound"


def _revision(pod: Json) -> tuple[str, str] | None:
    """Its Deployment or StatefulSet, and the hash of its template."""
    digest = label_of(pod, "pod-template-hash") or label_of(pod, "controller-revision-hash")
    owner = next(iter(pod["metadata"].get("ownerReferences") or ()), None)
    return (
        (f"{namespace_of(pod)}/{owner['name'].removesuffix(f'-{digest}')}", digest)
        if digest and owner
        else None
    )


def model_faults(group: Json, nodes: list[Json], pods: list[Json]) -> Iterator[str]:
    """By the names that the nodes have now. Cards and nodes that are gone tell nothing."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    models: dict[str, set[str]] = defaultdict(set)
    for pod in filter(holds_room, pods) if group["spec"].get("sameGPUModel") else ():
        node = by_name.get(pod["spec"]["nodeName"])
        member = f"{namespace_of(pod)}/{label_of(pod, 'berth.dev/pod-group')}" == key_of(group)
        if member and node and not pod["metadata"].get("deletionTimestamp"):
            uuids = {grant["uuid"] for grants in grants_of(pod).values() for grant in grants}
            on = models[label_of(pod, "berth.dev/role") or ""]
            on.update(card["model"] for card in cards_on(node) if card["uuid"] in uuids)
            if pod_requests(pod)[GPU] and not uuids:
                on.add(plain_model(node))
    for role, used in sorted(models.items()):
        if len(used) > 1:
            yield f"mixes GPU models{f' in role {role}' * bool(role)}: {', '.join(sorted(used))}"
