"""What Berth has stored: a gang's history and seats, and the moves under way."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import pairwise

from tests.support.auditor.cards import (
    card_charges,
    grants_of,
    out_of_service,
)
from tests.support.auditor.objects import (
    ALLOCATION,
    INVENTORY,
    Json,
    annotation_of,
    holds_room,
    key_of,
    namespace_of,
)

PATIENCE_SECONDS = 30


def audit_status(
    nodes: Iterable[Json], pods: Iterable[Json], groups: Iterable[Json], now: float
) -> list[str]:
    """The faults in what PodGroups' status says. Ask only when it has caught up with the pods."""
    findings: list[str] = []
    seats: defaultdict[str, list[Json]] = defaultdict(list)
    victims: set[tuple[str, str]] = set()
    for group in groups:
        status = group.get("status", {})
        findings += [f"gang {key_of(group)}: {fault}" for fault in _history_faults(status.get("history", ()))]
        for eviction in status.get("evictions", ()):
            if not eviction.get("done"):
                victims.update(
                    (namespace_of(group), name) for name in eviction.get("members") or [eviction.get("pod")]
                )
        for room in status.get("reservation", ()):
            seats[room["node"]] += [room] * room["count"]
    staying = [pod for pod in pods if pod["spec"].get("nodeName") in seats and _stays(pod, now)]
    staying = [pod for pod in staying if (namespace_of(pod), pod["metadata"]["name"]) not in victims]
    for node in nodes:
        if (name := node["metadata"]["name"]) in seats:
            residents = [pod for pod in staying if pod["spec"]["nodeName"] == name]
            findings += [f"node {name}: {fault}" for fault in _seat_faults(node, residents, seats[name])]
    return findings


def audit_moves(nodes: Iterable[Json], pods: Iterable[Json], record: str | None, now: float) -> list[str]:
    """The faults in the Lease's record of moves, once it has caught up and the evictions have been made."""
    by_uid, findings = {pod["metadata"]["uid"]: pod for pod in pods}, []
    seats: defaultdict[str, list[Json]] = defaultdict(list)
    for move in json.loads(record or "{}").get("underWay", ()):
        old, name = by_uid.get(move["uid"]), f"move of {move['namespace']}/{move['name']}"
        if old and holds_room(old) and not old["metadata"].get("deletionTimestamp"):
            findings.append(f"{name}: a seat is held although the pod stays")
        if old and not any(each.get("controller") for each in old["metadata"].get("ownerReferences", ())):
            findings.append(f"{name}: nothing would make the pod again")
        if not move.get("replacement"):
            seats[move["node"]].append({"allocation": json.dumps(move["allocation"])})
    for node in nodes:
        if (name := node["metadata"]["name"]) in seats:
            staying = [
                pod for pod in by_uid.values() if pod["spec"].get("nodeName") == name and _stays(pod, now)
            ]
            findings += [f"node {name}: {fault}" for fault in _seat_faults(node, staying, seats[name])]
    return findings


def _history_faults(history: list[Json]) -> Iterator[str]:
    if any(later["time"] < earlier["time"] for earlier, later in pairwise(history)):
        yield "its history is out of order"
    turns = [entry["event"] for entry in history if entry["event"] != "Restarted"]
    for event, following in pairwise(turns):
        if event == following:
            yield f"its history has {event} twice in a row"


def _stays(pod: Json, now: float) -> bool:
    """A seat may lie in the room of a terminating pod, until that is well past its grace period."""
    grace_ends = pod["metadata"].get("deletionTimestamp")
    overdue = grace_ends and now > datetime.fromisoformat(grace_ends).timestamp() + PATIENCE_SECONDS
    return holds_room(pod) and bool(overdue or not grace_ends)


def _seat_faults(node: Json, pods: list[Json], seats: list[Json]) -> Iterator[str]:
    booked: Counter[tuple[str, str]] = Counter()
    for pod in pods:
        booked.update(card_charges(pod, grants_of(pod)))
    for seat in seats:
        holder = {"metadata": {"annotations": {ALLOCATION: seat.get("allocation")}}}
        # A seat doesn't say which of its containers run together, so only the largest is certain.
        peak: Counter[tuple[str, str]] = Counter()
        for grant in (grant for grants in grants_of(holder).values() for grant in grants):
            peak |= Counter({(grant["uuid"], what): grant[what] for what in ("memoryMiB", "percent")})
        booked.update(peak)
        if out_of_service(node).intersection(uuid for uuid, _ in peak):
            yield "a seat is kept on a card that is out of service"
    for card in json.loads(annotation_of(node, INVENTORY) or "{}").get("gpus", ()):
        for what, limit in (("memoryMiB", card["memoryMiB"]), ("percent", 100)):
            if (amount := booked[card["uuid"], what]) > limit:
                yield f"card {card['index']} is overbooked by seats: {what} {amount} of {limit}"
