"""One workload: its line of `berth jobs`, its pods, and what has happened to its gangs."""

from contextlib import suppress

from msgspec import Struct

from berth.api import names
from berth.api.kinds import POD_GROUP, PodGroupStatus, parse_status
from berth.api.text import timestamp
from berth.cluster.client import Json
from berth.cluster.raw import controller_of, dig, is_leaving, labels_of, name_of
from berth.errors import InvalidField
from berth.reports.jobs import Job, describe
from berth.reports.workloads import Workload
from berth.why.subject import API_VERSIONS


class Member(Struct):
    name: str
    phase: str
    node: str | None
    role: str | None
    created: str | None


class Happening(Struct):
    time: str
    event: str
    cause: str
    message: str


class Members(Struct, rename="camel"):
    job: Job | None
    pods: list[Member]
    # Oldest first.
    history: list[Happening]
    # Its controller and its PodGroups, as kind and name.
    related: list[tuple[str, str]]
    # Its labels and annotations that Berth reads.
    terms: dict[str, str]


def members_of(workload: Workload, now: float) -> Members:
    manifest = workload.manifest or {}
    related = [(POD_GROUP.kind, name_of(each)) for each in workload.groups]
    if manifest and (owner := controller_of(manifest)) and owner["kind"] in API_VERSIONS:
        related.insert(0, (owner["kind"], owner["name"]))
    marks = (dig(manifest, "metadata", side, default={}) for side in ("labels", "annotations"))
    history = (each for group in workload.groups for each in _history(group))
    return Members(
        job=next(iter(describe([workload], now)), None),
        pods=list(map(_member, workload.pods)),
        history=sorted(history, key=lambda each: each.time),
        related=[each for each in related if each != (workload.subject.kind, workload.subject.name)],
        terms={
            key: text for each in marks for key, text in each.items() if key.startswith(f"{names.GROUP}/")
        },
    )


def _member(pod: Json) -> Member:
    return Member(
        name=name_of(pod),
        phase="Terminating" if is_leaving(pod) else dig(pod, "status", "phase", default="Pending"),
        node=dig(pod, "spec", "nodeName"),
        role=labels_of(pod).get(names.ROLE),
        created=dig(pod, "metadata", "creationTimestamp"),
    )


def _history(group: Json) -> list[Happening]:
    with suppress(InvalidField):
        entries = parse_status(PodGroupStatus, group.get("status") or {}).history
        return [Happening(timestamp(it.time.timestamp()), it.event, it.cause, it.message) for it in entries]
    return []
