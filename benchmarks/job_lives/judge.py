"""What Berth did to each Job, worked out from the changes to Jobs, pods and PodGroups alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from benchmarks.job_lives.jobs import DRAINED, OWN_FAILURE, URGENT
from berth.api import names
from berth.cluster.raw import Json, dig, has_ended, is_leaving, name_of, uid_of


class Harm(StrEnum):
    FAILED = "failed through Berth"
    SPENT_A_RETRY = "spent a retry through Berth"
    CUT_SHORT = "completed on a pod that Berth stopped"
    LOST_ROOM = "lost their room"
    UNFINISHED = "never ended"


class Change(NamedTuple):
    version: int
    time: float
    kind: str
    body: Json
    gone: bool = False


@dataclass
class Verdict:
    # By the job's name, what shows it.
    harmed: dict[Harm, dict[str, str]] = field(default_factory=lambda: {harm: {} for harm in Harm})
    seen: Counter[str] = field(default_factory=Counter)


def outcome_of(job: Json) -> str:
    held = {each["type"] for each in dig(job, "status", "conditions", default=()) if each["status"] == "True"}
    return "failed" if held & {"Failed", "FailureTarget"} else "complete" if "Complete" in held else ""


def job_of(pod: Json) -> str:
    return str(pod["metadata"]["labels"]["job-name"])


def restarts_whole(job: Json) -> bool:
    return bool(dig(job, "metadata", "annotations", names.ON_MEMBER_LOSS))


@dataclass
class _Life:
    job: Json = field(default_factory=dict)
    admitted: bool = False
    # The uids of its pods.
    running: set[str] = field(default_factory=set)
    succeeded: set[str] = field(default_factory=set)
    failed_alone: set[str] = field(default_factory=set)
    drained: set[str] = field(default_factory=set)

    @property
    def gpus(self) -> int:
        container = self.job["spec"]["template"]["spec"]["containers"][0]
        return int(dig(container, "resources", "limits", names.GPU, default=0))

    @property
    def urgent(self) -> bool:
        return bool(self.job["spec"]["template"]["spec"].get("priorityClassName") == URGENT)

    @property
    def missing(self) -> int:
        """The GPUs that must be kept for pods that it still needs and that don't run."""
        spec = self.job["spec"]
        minimum = int(dig(self.job, "metadata", "annotations", names.MIN_MEMBER, default=spec["parallelism"]))
        done = max(len(self.succeeded), dig(self.job, "status", "succeeded", default=0))
        if "backoffLimitPerIndex" in spec:
            done += len(self.failed_alone | self.drained)
        return max(0, min(minimum, int(spec["completions"]) - done) - len(self.running)) * self.gpus

    @property
    def own_count(self) -> int:
        """The most failures that its controller may count."""
        spared = restarts_whole(self.job) or "podFailurePolicy" in self.job["spec"]
        return len(self.failed_alone if spared else self.failed_alone | self.drained)


class Replay:
    # A job that is preempted between two of its pods loses its room a moment before its status says so.
    status_seconds = 2.0

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.lives: defaultdict[str, _Life] = defaultdict(_Life)
        self.verdict = Verdict()
        self._bound: set[str] = set()
        self._history: set[tuple[str, ...]] = set()
        # By job: when its room was first found taken, and by whom.
        self._robbed: dict[str, tuple[float, str]] = {}

    def apply(self, change: Change) -> None:
        if change.kind == "Job":
            self.lives[name_of(change.body)].job = change.body
        elif change.kind == "Pod":
            self._pod(change)
        else:
            self._group(change)

    def conclude_job(self, name: str) -> None:
        harmed, life = self.verdict.harmed, self.lives[name]
        if name in self._robbed:
            harmed[Harm.LOST_ROOM][name] = self._robbed.pop(name)[1]
        spec, outcome = life.job["spec"], outcome_of(life.job)
        counted, own = dig(life.job, "status", "failed", default=0), life.own_count
        detail = f"{counted} failures were counted, and {own} were its own"
        self.verdict.seen[f"{outcome or 'unfinished'} Jobs"] += 1
        if not outcome:
            harmed[Harm.UNFINISHED][name] = str(life.job["status"])
        elif outcome == "failed":
            if own <= spec.get("backoffLimitPerIndex", spec.get("backoffLimit")):
                harmed[Harm.FAILED][name] = detail
        elif counted > own:
            harmed[Harm.SPENT_A_RETRY][name] = detail
        elif len(life.succeeded) < spec["completions"]:
            harmed[Harm.CUT_SHORT][name] = f"{len(life.succeeded)} of {spec['completions']} ran to the end"

    def _free(self) -> int:
        """The GPUs that are free or on their way back."""
        return self._capacity - sum(
            len(life.running) * life.gpus for life in self.lives.values() if life.running
        )

    def _is_owed_room(self, job: str) -> bool:
        # An urgent job's room may still be its victims'.
        return not self.lives[job].urgent

    def _may_be_requeued(self, job: str, entry: Json) -> bool:
        urgent = any(each.urgent and not outcome_of(each.job) for each in self.lives.values())
        return urgent and entry.get("cause") == "Preempted"

    def _noted(self, job: str, entry: Json) -> None:
        """A new entry in the job's history."""

    def _pod(self, change: Change) -> None:
        pod = change.body
        uid, life = uid_of(pod), self.lives[job_of(pod)]
        drained = bool(dig(pod, "metadata", "annotations", DRAINED))
        statuses = dig(pod, "status", "containerStatuses", default=())
        if any(dig(each, "state", "terminated", "exitCode") == OWN_FAILURE for each in statuses):
            life.failed_alone.add(uid)
        if drained:
            life.drained.add(uid)
        # Without RestartAll, it is the Job's own rule that a drained pod which exits 0 has succeeded.
        if pod["status"]["phase"] == "Succeeded" and (
            not is_leaving(pod) or (drained and not restarts_whole(life.job))
        ):
            life.succeeded.add(uid)
        if change.gone or has_ended(pod) or is_leaving(pod):
            life.running.discard(uid)
        elif pod["spec"].get("nodeName") and uid not in self._bound:
            self._bound.add(uid)
            life.running.add(uid)
            self.verdict.seen["binds"] += 1
            if not life.urgent:
                self._check_room(change)

    def _check_room(self, bind: Change) -> None:
        """What is free or on its way back must hold the missing pods of all jobs that have been released."""
        free = self._free()
        missing = {
            name: life.missing
            for name, life in self.lives.items()
            if life.admitted and self._is_owed_room(name) and not outcome_of(life.job)
        }
        if (needed := sum(missing.values())) > free:
            for name in filter(missing.__getitem__, missing):
                detail = f"{name_of(bind.body)} left {free} GPUs for {needed}, at version {bind.version}"
                self._robbed.setdefault(name, (bind.time, detail))

    def _group(self, change: Change) -> None:
        group = change.body
        name = group["metadata"]["annotations"][names.JOB].partition("/")[2]
        life, history = self.lives[name], dig(group, "status", "history", default=[])
        for entry in history:
            if (key := (name, entry["time"], entry["event"])) not in self._history:
                self._history.add(key)
                self.verdict.seen[f"{entry['event']} ({entry['cause']})"] += 1
                self._noted(name, entry)
        conditions = dig(group, "status", "conditions", default=())
        admitted = any((each["type"], each["status"]) == ("Admitted", "True") for each in conditions)
        if life.admitted and not admitted and not outcome_of(life.job):
            last = history[-1] if history else {}
            if dig(group, "status", "phase") == "Queued" and not self._may_be_requeued(name, last):
                self.verdict.harmed[Harm.LOST_ROOM][name] = f"queued again: {last.get('message')}"
            elif name in self._robbed and change.time - self._robbed[name][0] < self.status_seconds:
                # All that were short at that bind were so on this job's account.
                moment = self._robbed[name][0]
                self._robbed = {job: each for job, each in self._robbed.items() if each[0] != moment}
        life.admitted = admitted


def judge(changes: Iterable[Change], capacity: int) -> Verdict:
    """All three kinds are in one etcd, so their versions give the order in which things happened."""
    replay = Replay(capacity)
    for change in sorted(changes, key=lambda change: change.version):
        replay.apply(change)
    for name in replay.lives:
        replay.conclude_job(name)
    return replay.verdict
