"""The judge of Jobs' lives, for a cluster with services, quotas and nodes that close."""

import json
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.faults.closures import Closures
from benchmarks.faults.findings import Finding, Promise
from benchmarks.faults.history import Objects
from benchmarks.faults.work import CARDS, MISFITS, POOLS
from benchmarks.job_lives.judge import Change, Harm, Replay, job_of, outcome_of
from berth.api import names
from berth.cluster.raw import Json, dig, is_leaving, labels_of, name_of
from tests.support.auditor import holds_room, moment

_PROMISES = {Harm.LOST_ROOM: Promise.ROOM_KEPT, Harm.UNFINISHED: Promise.NO_STARVING}
_FOR_A_CLOSED_NODE = ("Maintenance", "RoomLost", "BelowMinimum")


class JobJudge(Replay):
    status_seconds = 30.0

    def __init__(self, objects: Objects, closures: Closures) -> None:
        super().__init__(POOLS["agent"] * CARDS)
        self._objects = objects
        self._closures = closures
        # By job: when it was last released, and the nodes of its pods and seats since.
        self._released: dict[str, float] = {}
        self._nodes: defaultdict[str, set[str]] = defaultdict(set)
        self._started: set[str] = set()
        self._deleted: dict[str, float] = {}
        self._untrue: list[Finding] = []

    def see(self, change: Change, *, bind: bool) -> None:
        body, kind = change.body, change.kind
        if kind == "Job" and name_of(body) not in MISFITS:
            self.apply(change)
            if change.gone:
                self._deleted[name_of(body)] = change.time
        elif kind == "Pod" and labels_of(body).get("job-name") in self.lives:
            if bind:
                self._started.add(job_of(body))
                self._nodes[job_of(body)].add(body["spec"]["nodeName"])
            self.apply(change)
        elif kind == "Pod" and bind:
            self._check_room(change)
        elif kind == "PodGroup" and (job := job_of_group(body)) in self.lives:
            was_admitted = self.lives[job].admitted
            self.apply(change)
            if self.lives[job].admitted and not was_admitted:
                self._released[job], self._nodes[job] = change.time, set()
            if not self.lives[job].admitted:
                self._started.discard(job)
            self._nodes[job].update(room["node"] for room in dig(body, "status", "reservation", default=()))

    def findings(self, now: float) -> Iterator[Finding]:
        """A Job is judged a while after its deletion, since another's status may yet explain a bind."""
        for job in [job for job, at in self._deleted.items() if now > at + self.status_seconds]:
            self.conclude_job(job)
            del self._deleted[job], self.lives[job]
        while self._untrue:
            yield self._untrue.pop()
        for harm, jobs in self.verdict.harmed.items():
            while jobs:
                job, detail = jobs.popitem()
                yield Finding(_PROMISES.get(harm, Promise.NO_FAILURE), f"Job {job} {harm}: {detail}")

    def _free(self) -> int:
        used = {
            gpu["uuid"]
            for pod in self._objects.all("Pod")
            if holds_room(pod) and not is_leaving(pod) and self._is_in_pool(pod["spec"]["nodeName"])
            for held in json.loads(pod["metadata"]["annotations"][names.ALLOCATION])["containers"].values()
            for gpu in held["gpus"]
        }
        return self._capacity - len(used)

    def _is_in_pool(self, node: str) -> bool:
        return node.startswith("agent") and node in self._objects.by_kind["Node"]

    def _is_owed_room(self, job: str) -> bool:
        # Until it has started, its room may still be its victims'.
        return job in self._started and not self._lost_a_node(job)

    def _lost_a_node(self, job: str) -> bool:
        return self._closures.any_since(self._nodes[job], self._released.get(job, 0))

    def _may_be_requeued(self, job: str, entry: Json) -> bool:
        if entry.get("cause") in _FOR_A_CLOSED_NODE:
            # Seats that it never started on may not have been stored.
            started = job in self._started
            nodes = self._nodes[job] if started else self._objects.by_kind["Node"]
            return self._closures.any_since(nodes, moment(entry["time"]) - 60) or self._lost_a_node(job)
        return entry.get("cause") in ("Reclaimed", "Preempted")

    def _noted(self, job: str, entry: Json) -> None:
        life = self.lives[job]
        urgent = any(each.urgent and each is not life for each in self.lives.values())
        is_so = {
            "MemberFailed": bool(life.failed_alone),
            "MemberDisrupted": bool(life.drained) or self._lost_a_node(job),
            "Preempted": urgent and not life.urgent,
            "Maintenance": any(f"node {node} " in entry["message"] for node in self._closures.windows),
        }
        if not is_so.get(entry["cause"], True) and not outcome_of(life.job):
            text = f"Job {job} has {entry['cause']} in its history: {entry['message']}"
            self._untrue.append(Finding(Promise.TRUTH, text))


def job_of_group(group: Json) -> str:
    return str(dig(group, "metadata", "annotations", names.JOB, default="").partition("/")[2])
