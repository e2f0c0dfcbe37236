"""Past evictions: from the status of quotas and PodGroups, which lasts, and from Events, which expire."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from berth.api import names
from berth.api.kinds import ELASTIC_QUOTA, POD_GROUP, parse_status
from berth.api.kinds.evictions import Eviction
from berth.api.text import moment_of
from berth.cluster.client import Json
from berth.cluster.objects import seconds
from berth.cluster.raw import controller_of, dig, name_of
from berth.errors import InvalidField
from berth.why.report import PastEviction
from berth.why.subject import Objects, Subject

# What a controller adds to its own name for a pod: a template's hash, an index, five random letters.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_POD_SUFFIXES = {
    "Deployment": f"-{_RANDOM}{{5,10}}-{_RANDOM}{{5}}",
    "ReplicaSet": f"-{_RANDOM}{{5}}",
    "StatefulSet": r"-\d+",
    "Job": rf"(-\d+)?-{_RANDOM}{{5}}",
}
# An Event comes once the eviction has been carried out, which a disruption budget can delay.
_EVENT_LAG = timedelta(minutes=10)
# The reasons of those Events.
OF_EVICTIONS = ("Preempted", "Stopped")


def evictions_of(objects: Objects, subject: Subject, *, whole_cluster: bool) -> list[PastEviction]:
    """Oldest first. Without `whole_cluster`, nobody of another namespace is named."""
    present = {name_of(pod) for pod in objects.pods_of(subject)}
    groups = {name_of(group) for group in objects.groups_made_for(subject)}
    if subject.kind == POD_GROUP.kind:
        groups.add(subject.name)

    def is_its(pod: str) -> bool:
        if subject.kind == "Pod":
            return pod == subject.name
        suffix = _POD_SUFFIXES.get(subject.kind)
        return pod in present or bool(suffix and re.fullmatch(re.escape(subject.name) + suffix, pod))

    since = _first_created(objects, subject)
    found: dict[tuple[datetime, tuple[str, ...]], PastEviction] = {}
    for entry in _recorded(objects, subject.namespace):
        pods = (entry.pod,) if entry.pod else entry.members
        # A pod's name can fit two jobs, as `a-1-x7k2p` does `a` and `a-1`.
        if entry.group in groups if groups and entry.group else any(map(is_its, pods)):
            known = whole_cluster or (entry.beneficiary or "").startswith(f"{subject.namespace}/")
            beneficiary = entry.beneficiary if known else None
            past = PastEviction(entry.time, list(pods), entry.cause, entry.for_quota, beneficiary)
            found.setdefault((entry.time, pods), past)
    recorded = list(found.values())
    told = (each for each in _from_events(objects.all("Event", subject.namespace)) if is_its(each.pods[0]))
    fresh = [each for each in told if not any(_reports(each, other) for other in recorded)]
    own = (each for each in (*recorded, *fresh) if each.time.timestamp() >= since)
    return sorted(own, key=lambda each: each.time)


def _first_created(objects: Objects, subject: Subject) -> int:
    """What was evicted before then only had the same name. A controller's pods succeed one another."""
    target = objects.get(*subject)
    oldest = list(objects.lineage(target))[-1] if target else None
    if oldest is None or (oldest["kind"] == "Pod" and controller_of(oldest)):
        return 0
    return int(seconds(dig(oldest, "metadata", "creationTimestamp")))


def evicted_in(objects: Sequence[Json], kind: str, name: str) -> Iterator[str]:
    """The namespaces in which an eviction of such a subject is on record."""
    known = Objects(objects)
    for namespace in map(name_of, known.all("Namespace")):
        if evictions_of(known, Subject(kind, namespace, name), whole_cluster=True):
            yield namespace


def _recorded(objects: Objects, namespace: str) -> Iterator[Eviction]:
    """The quotas' entries first, since only they say who got the room."""
    for kind, where in ((ELASTIC_QUOTA, ""), (POD_GROUP, namespace)):
        for each in objects.all(kind.kind, where):
            with suppress(InvalidField):
                status = parse_status(kind.status, each.get("status") or {})
                yield from (entry for entry in status.evictions if entry.namespace == namespace)


def _from_events(events: list[Json]) -> Iterator[PastEviction]:
    for event in events:
        ours = event.get("reason") in OF_EVICTIONS and dig(event, "source", "component") == names.SCHEDULER
        when = moment_of(event.get("lastTimestamp"))
        if ours and when and dig(event, "involvedObject", "kind") == "Pod":
            facts = dig(event, "metadata", "annotations", default={})
            # An earlier Berth's Events have no annotations, and their message is the cause after a verb.
            cause = facts.get(names.CAUSE) or dig(event, "message", default="")
            pod = dig(event, "involvedObject", "name", default="")
            yield PastEviction(when, [pod], cause)


def _reports(event: PastEviction, entry: PastEviction) -> bool:
    same = event.pods[0] in entry.pods and event.cause.endswith(entry.cause)
    return same and abs(event.time - entry.time) < _EVENT_LAG
