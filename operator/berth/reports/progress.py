"""How far a workload has come, as its objects show it."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from berth.api.kinds import POD_GROUP
from berth.api.text import counted
from berth.cluster.client import Json
from berth.cluster.raw import condition_of, dig, has_ended, is_leaving, name_of
from berth.cluster.status import FEASIBLE
from berth.jobs import marks
from berth.jobs.base import FAILED, SUCCEEDED
from berth.jobs.registry import ADAPTERS
from berth.jobs.replicas.registry import OWNER_KINDS
from berth.placement.rejections import REFUSALS, Reason
from berth.reports.workloads import Workload
from berth.why.subject import is_running, is_waiting

_SPARK_OUTCOMES = {"COMPLETED": SUCCEEDED, "FAILED": FAILED}
# A container that waits for one of these is on its way.
_ORDINARY = ("ContainerCreating", "PodInitializing")


class State(StrEnum):
    RUNNING = "Running"
    STARTING = "Starting"
    WAITING = "Waiting"
    # Waiting won't help these two: someone must act.
    REFUSED = "Refused"
    SUSPENDED = "Suspended"
    FAILED = "Failed"
    SUCCEEDED = "Succeeded"
    DELETED = "Deleted"


class Progress(NamedTuple):
    state: State
    detail: str = ""

    @property
    def ended(self) -> bool:
        return self.state in (State.SUCCEEDED, State.FAILED, State.DELETED)

    def __str__(self) -> str:
        return f"{self.state}: {self.detail}" if self.detail else self.state


def progress_of(workload: Workload) -> Progress:
    manifest, pods = workload.manifest, workload.pods
    # A pod that ends while it is being deleted has neither succeeded nor failed.
    if manifest is None or is_leaving(manifest):
        return Progress(State.DELETED)
    if outcome := outcome_of(manifest):
        return Progress(State(outcome), _failure(manifest, pods) if outcome == FAILED else "")
    placed, waiting = list(filter(is_running, pods)), list(filter(is_waiting, pods))
    if not placed and (held_back := _held_back(manifest, waiting, workload.groups)):
        # They still count against its quota and fill its nodes, so until they go the verdict blames those.
        leaving = sum(is_leaving(pod) and not has_ended(pod) for pod in pods)
        if leaving and not waiting and held_back.state is State.WAITING:
            return Progress(State.WAITING, f"{counted(leaving, 'old pod')} still terminating")
        return held_back
    if workload.refusal:
        return Progress(State.WAITING, f"its pods are refused: {workload.refusal}")
    phases = Counter(dig(pod, "status", "phase") for pod in pods if not is_leaving(pod))
    counts = {
        "running": phases["Running"],
        "starting": len(placed) - phases["Running"],
        "waiting": len(waiting),
        "succeeded": phases[SUCCEEDED],
        "failed": phases[FAILED],
    }
    told = [", ".join(f"{count} {word}" for word, count in counts.items() if count)]
    told += next(([each] for pod in placed for each in _stuck(pod)), [])
    # Between two pods, or after its last, a job's run goes on.
    if counts["running"] or (not placed and phases[SUCCEEDED] + phases[FAILED]):
        return Progress(State.RUNNING, "; ".join(told))
    if placed or any(condition_of(each, "Admitted").get("status") == "True" for each in workload.groups):
        return Progress(State.STARTING, "; ".join(told) or "its pods have yet to be made")
    if waiting:
        return Progress(State.WAITING, f"{counted(len(waiting), 'pod')} not yet scheduled")
    return Progress(State.WAITING, condition_of(manifest, "ReplicaFailure").get("message", "it has no pods"))


def outcome_of(manifest: Json) -> str:
    """SUCCEEDED or FAILED once it has ended."""
    if adapter := ADAPTERS.get(manifest["kind"]):
        return adapter.outcome(manifest)
    if manifest["kind"] in ("Pod", POD_GROUP.kind):
        return str(manifest["status"]["phase"]) if has_ended(manifest) else ""
    return _SPARK_OUTCOMES.get(dig(manifest, "status", "applicationState", "state"), "")


def serves(kind: str) -> bool:
    """Whether workloads of this kind run until they are stopped."""
    return kind == "ReplicaSet" or (kind in OWNER_KINDS and OWNER_KINDS[kind].serves)


def is_ready(manifest: Json) -> bool:
    """Whether a service has all the replicas that it should, of its latest template."""
    status = dig(manifest, "status", default={})
    generation = dig(manifest, "metadata", "generation")
    if not status or status.get("observedGeneration", generation) != generation:
        return False
    if manifest["kind"] == "RayCluster":
        return bool(status.get("state") == "ready")
    counts = ["replicas", "readyReplicas", *["updatedReplicas"] * (manifest["kind"] != "ReplicaSet")]
    return all(status.get(each, 0) == dig(manifest, "spec", "replicas", default=1) for each in counts)


def _held_back(manifest: Json, waiting: list[Json], groups: list[Json]) -> Progress | None:
    verdicts = [
        *(condition_of(group, FEASIBLE) for group in groups),
        *(condition_of(group, "Admitted") for group in groups),
        *(condition_of(pod, "PodScheduled") for pod in waiting),
    ]
    if refusal := next((each for each in verdicts if each.get("status") == "False"), None):
        reason, message = refusal.get("reason", ""), refusal.get("message", "")
        state = State.REFUSED if reason in REFUSALS else State.WAITING
        return Progress(State.SUSPENDED if reason == Reason.HELD else state, message or reason)
    adapter = ADAPTERS.get(manifest["kind"])
    if adapter and marks.is_suspended(adapter, manifest) and not marks.is_queued(manifest):
        return Progress(State.SUSPENDED)
    return None


def container_statuses(pod: Json) -> list[Json]:
    """In the order in which they start."""
    lists = ("initContainerStatuses", "containerStatuses")
    return [status for each in lists for status in dig(pod, "status", each, default=())]


def _stuck(pod: Json) -> Iterator[str]:
    for status in container_statuses(pod):
        if (reason := dig(status, "state", "waiting", "reason")) and reason not in _ORDINARY:
            yield f"pod {name_of(pod)}: {reason}"


def _failure(manifest: Json, pods: list[Json]) -> str:
    """The controller's reason, and the container that failed first, since the others often fail for it."""
    exits = [
        (end.get("finishedAt") or "", name_of(pod), end["exitCode"], end.get("reason") or "Error")
        for pod in pods
        for status in container_statuses(pod)
        if (end := dig(status, "state", "terminated")) and end.get("exitCode")
    ]
    told = [
        condition_of(manifest, "Failed").get("reason")
        or dig(manifest, "status", "reason")
        or dig(manifest, "status", "applicationState", "errorMessage")
    ]
    if exits:
        _, pod, code, reason = min(exits)
        told.append(f"pod {pod} exited with {code}" + f" ({reason})" * (reason != "Error"))
    return "; ".join(filter(None, told))


def setbacks(workload: Workload) -> list[Json]:
    """The restarts and requeues in its groups' history."""
    entries = (each for group in workload.groups for each in dig(group, "status", "history", default=()))
    return sorted((each for each in entries if each["event"] != "Released"), key=lambda each: each["time"])
