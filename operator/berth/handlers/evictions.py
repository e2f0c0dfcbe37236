"""The evictions in the status of a PodGroup or an ElasticQuota, written and read back."""

from collections.abc import Iterable

from berth.api.kinds import Eviction
from berth.cluster.client import Json
from berth.cluster.outbox import timestamp
from berth.placement.preemption.evictions import Entry


def to_status(history: Iterable[tuple[Entry, bool]], *, for_tenant: bool = False) -> list[Json] | None:
    """`for_tenant` leaves out the names of other namespaces and their quotas."""
    written = []
    for entry, done in history:
        named: Json = {"pod": entry.pod, "uid": entry.uid, "group": entry.group, "members": [*entry.members]}
        if not for_tenant:
            named["forQuota"] = entry.for_quota
        if not for_tenant or entry.beneficiary.startswith(f"{entry.namespace}/"):
            named["for"] = entry.beneficiary
        always = {
            "time": timestamp(entry.time),
            "namespace": entry.namespace,
            "cause": entry.cause,
            "done": done,
        }
        written.append(always | {name: value for name, value in named.items() if value})
    return written or None


def from_status(evictions: Iterable[Eviction]) -> list[tuple[Entry, bool]]:
    return [(_entry(each), each.done) for each in evictions]


def _entry(stored: Eviction) -> Entry:
    return Entry(
        stored.time.timestamp(),
        stored.namespace,
        stored.cause,
        beneficiary=stored.beneficiary or "",
        pod=stored.pod or "",
        uid=stored.uid or "",
        group=stored.group or "",
        members=stored.members,
        for_quota=stored.for_quota or "",
    )
