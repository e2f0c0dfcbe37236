"""The checks of the promises, on the history alone.

What is wrong at any moment is a finding at once. What may be so for a while, such as a gang that is partial
or a status that is behind, is a doubt, and becomes a finding if it stands for too long.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from benchmarks.faults.closures import STALE_RENEWALS, Closures
from benchmarks.faults.evictions import EvictionJudge
from benchmarks.faults.findings import Finding, Promise
from benchmarks.faults.history import Objects
from benchmarks.faults.jobs import JobJudge, job_of_group
from benchmarks.faults.work import MISFITS, OWED
from benchmarks.job_lives.judge import Change
from berth.api import names
from berth.cluster.raw import (
    Json,
    dig,
    has_ended,
    is_leaving,
    key_in,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from tests.support import auditor
from tests.support.auditor.devices import DeviceBooks

PATIENCE_SECONDS: Final = 60
STARVING_SECONDS: Final = 300
# A long run in which one of these never happened has proved too little.
FEATURES: Final = (
    "claims allocated",
    "shares bound",
    "Jobs released",
    "Jobs completed",
    "restarts",
    "reclaims",
    "preemptions",
    "defragmenting moves",
    "maintenance evictions",
)


class Witness:
    def __init__(self, report: Callable[[Finding], None]) -> None:
        self.objects = Objects()
        self._report = report
        self._reported: set[Finding] = set()
        self._closures = Closures()
        self._jobs = JobJudge(self.objects, self._closures)
        self._evictions = EvictionJudge(self.objects, self._closures)
        # Those that are gone too, since a pod may outlast its node.
        self._nodes: dict[str, Json] = {}
        self._slices: dict[str, Json] = {}
        self._allocated: set[str] = set()
        self._seen: Counter[str] = Counter()
        self.bound: set[str] = set()
        # Since when each has stood, and for each promise the longest that one did.
        self.doubts: dict[Finding, float] = {}
        self.longest: dict[Promise, float] = {}
        # For unfinished work, when older work last ended.
        self._turns: dict[Finding, float] = {}

    @property
    def acted(self) -> Counter[str]:
        jobs = self._jobs.verdict.seen
        released = sum(count for what, count in jobs.items() if what.startswith("Released"))
        lives = Counter({"Jobs released": released, "Jobs completed": jobs["complete Jobs"]})
        return self._seen + self._evictions.seen + lives

    def see(self, change: Change) -> None:
        body, kind, uid = change.body, change.kind, uid_of(change.body)
        if kind == "Event":
            return
        self.objects.apply(change)
        bind = kind == "Pod" and "nodeName" in body["spec"] and uid not in self.bound
        if bind:
            self.bound.add(uid)
            self._seen["shares bound"] += bool(auditor.pod_requests(body)[names.GPU_SHARE])
            self._found(Promise.NOT_OVERBOOKED, [*self._overbooked(), *self._in_a_window(body, change.time)])
        elif kind == "Node":
            self._nodes[name_of(body)] = body
            self._closures.apply(change)
        elif kind == "Lease":
            self._closures.renewals += 1
        elif kind == "ResourceSlice":
            self._slices[name_of(body)] = body
        elif kind == "ResourceClaim" and (dig(body, "status", "allocation") or uid in self._allocated):
            self._seen["claims allocated"] += uid not in self._allocated
            self._allocated.add(uid)
            self._found(Promise.NOT_OVERBOOKED, self._overbooked())
        self._jobs.see(change, bind=bind)
        self._tell(self._evictions.see(change, bind=bind))

    def tick(self, now: float, led: float) -> None:
        """`led` is for how many seconds in all a replica has led. Doubts age only meanwhile."""
        self._tell(self._jobs.findings(now))
        before = self.doubts
        self.doubts = {doubt: before.get(doubt, led) for doubt in self._doubts(now)}
        self._move_the_line(before, led)
        for doubt, since in self.doubts.items():
            patience = PATIENCE_SECONDS
            if doubt.promise is Promise.NO_STARVING:
                patience, since = STARVING_SECONDS, self._turns.get(doubt, since)
            self.longest[doubt.promise] = max(led - since, self.longest.get(doubt.promise, 0))
            if led - since > patience:
                self._tell([doubt])

    def _move_the_line(self, before: dict[Finding, float], led: float) -> None:
        """Waiting behind older work isn't starving. That work is finite, so each is timed in the end."""
        work = {doubt: since for doubt, since in before.items() if doubt.promise is Promise.NO_STARVING}
        oldest_ended = min((work[each] for each in work.keys() - self.doubts.keys()), default=math.inf)
        self._turns = {
            doubt: led if since > oldest_ended else self._turns.get(doubt, since)
            for doubt, since in work.items()
        }

    def conclude(self) -> None:
        """Once the work has had its time to end."""
        self._tell(self._jobs.findings(math.inf))
        self._tell(self._unfinished())

    def open_doubts(self) -> set[Finding]:
        return self.doubts.keys() - self._reported

    def _tell(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding not in self._reported:
                self._reported.add(finding)
                self._report(finding)

    def _found(self, promise: Promise, texts: Iterable[str]) -> None:
        self._tell(Finding(promise, text) for text in texts)

    def _devices(self) -> list[Json]:
        return [*self._slices.values(), *self.objects.all("ResourceClaim")]

    def _overbooked(self) -> list[str]:
        pods = list(filter(auditor.holds_room, self.objects.all("Pod")))
        nodes = [self._nodes[name] for name in {pod["spec"]["nodeName"] for pod in pods}]
        return auditor.audit(nodes, pods, quotas=self.objects.all("ElasticQuota"), devices=self._devices())

    def _in_a_window(self, pod: Json, now: float) -> list[str]:
        _, announced = self._closures.windows.get(pod["spec"]["nodeName"], ("", math.inf))
        known = self._closures.renewals - announced >= STALE_RENEWALS
        return auditor.audit_windows(self._nodes.values(), [(pod, math.inf)], now) if known else []

    def _doubts(self, now: float) -> Iterator[Finding]:
        pods = self.objects.all("Pod")
        waiting = [
            pod for pod in pods if not ("nodeName" in pod["spec"] or is_leaving(pod) or has_ended(pod))
        ]
        yield from (Finding(Promise.WHOLE_GANGS, text) for text in self._partial_gangs(pods, waiting))
        yield from (
            Finding(Promise.GUARANTEE, f"{labels_of(pod)['app']} waits within its quota's min")
            for pod in waiting
            if namespace_of(pod) == OWED
        )
        yield from self._evictions.doubts()
        yield from self._unfinished()
        yield from (Finding(Promise.TRUTH, text) for text in self._untruths(pods, now))

    def _partial_gangs(self, pods: list[Json], waiting: list[Json]) -> Iterator[str]:
        lacking = {labels_of(pod).get(names.POD_GROUP) for pod in waiting}
        for group in self.objects.all("PodGroup"):
            # A Job's controller may be backing off, for minutes, before it makes the missing member.
            if (name_of(group) in lacking or not job_of_group(group)) and auditor.audit((), pods, [group]):
                yield f"gang {key_in(group)} is partial"

    def _unfinished(self) -> Iterator[Finding]:
        for each in (*self.objects.all("Job"), *self.objects.all("ReplicaSet")):
            if name_of(each) not in MISFITS:
                yield Finding(Promise.NO_STARVING, f"{key_in(each)} has not run to its end")
        for claim in self.objects.all("ResourceClaim"):
            if dig(claim, "status", "allocation"):
                yield Finding(Promise.NO_STARVING, f"claim {key_in(claim)} keeps its devices")

    def _untruths(self, pods: list[Json], now: float) -> Iterator[str]:
        nodes, groups, quotas = map(self.objects.all, ("Node", "PodGroup", "ElasticQuota"))
        yield from auditor.audit_status(nodes, pods, groups, now)
        for lease in self.objects.all("Lease"):
            yield from auditor.audit_moves(
                nodes, pods, dig(lease, "metadata", "annotations", names.MOVES), now
            )
        books = DeviceBooks(self._devices())
        for quota in quotas:
            used = auditor.quota_use(quota, quotas, nodes, pods, books)[names.GPU]
            # Each share is rounded up to a thousandth.
            if abs(auditor.quantity(dig(quota, "status", "used", names.GPU, default=0)) - used) > 0.02:
                yield f"quota {name_of(quota)} misstates its use"
        bound = Counter(labels_of(pod).get(names.POD_GROUP) for pod in pods if auditor.holds_room(pod))
        for group in groups:
            if (
                not job_of_group(group)
                and dig(group, "status", "scheduled", default=0) != bound[name_of(group)]
            ):
                yield f"gang {key_in(group)} misstates how many members are bound"
        for each in (*pods, *groups):
            name = name_of(each) if each["kind"] == "Pod" else job_of_group(each)
            reasons = [condition.get("reason") for condition in dig(each, "status", "conditions", default=())]
            if name in MISFITS and MISFITS[name] not in reasons:
                yield f"{name} is not said to be {MISFITS[name]}"
