"""Whether a subject waits, runs or has gone, as its objects show it."""

from collections.abc import Iterator

from berth.api.text import counted, some
from berth.cluster.agent_signs import REFUSALS
from berth.cluster.client import Json
from berth.cluster.raw import condition_of, dig, has_ended
from berth.errors import BerthError
from berth.jobs import marks
from berth.jobs.base import FAILED
from berth.jobs.registry import ADAPTERS
from berth.placement.model.history import Event
from berth.why.endings import endings_of, refused_creation
from berth.why.report import Blocker, Explanation, PastEviction, Source, Stage, State
from berth.why.subject import Objects, Subject, is_running, is_waiting


def outline(objects: Objects, subject: Subject, evictions: list[PastEviction], source: Source) -> Explanation:
    told = Explanation(
        kind=subject.kind, namespace=subject.namespace, name=subject.name, source=source, evictions=evictions
    )
    target, pods = objects.get(*subject), objects.pods_of(subject)
    if target is None and not pods:
        if not evictions:
            raise BerthError(f"there is no {subject}, and no record that Berth evicted it")
        told.state, told.summary = State.EVICTED, "was evicted, and is gone"
    elif subject.kind == "Pod":
        told.state, told.summary = _of_pod(pods[0], evictions)
    else:
        told.state, told.summary = _of_workload(target or {}, pods, objects.groups_made_for(subject))
    succeeded = told.state is State.FINISHED and not any(map(_has_failed, [target] if target else pods))
    told.endings = endings_of(pods, with_successes=succeeded)
    if told.state is State.FINISHED and not succeeded and not told.endings:
        told.notes.append("No pod that failed is left, so there is no exit code to show.")
    failure = condition_of(target or {}, "ReplicaFailure")
    if told.state is not State.FINISHED:
        refusal = failure.get("message") or failure.get("reason") or refused_creation(objects, subject)
        add_refusal(told, refusal)
    if told.state not in (State.FINISHED, State.EVICTED):
        told.notes += [note for group in objects.groups_made_for(subject) for note in _of_its_room(group)]
    return told


def add_refusal(told: Explanation, cause: str) -> None:
    """Of the pods that a controller tries to create."""
    if cause and told.state is State.IDLE:
        told.summary = "has no pods, as they can't be created"
        told.blockers = [Blocker(Stage.REQUEST, "PodsRefused", cause)]
    elif cause:
        told.notes.append(f"A pod of it could not be created: {cause}")


def _has_failed(body: Json) -> bool:
    adapter = ADAPTERS.get(body["kind"])
    return (adapter.outcome(body) if adapter else dig(body, "status", "phase")) == FAILED


def _of_its_room(group: Json) -> Iterator[str]:
    last: Json = (dig(group, "status", "history") or [{}])[-1]
    if last.get("event") in (Event.REQUEUED, Event.RESTARTED):
        yield f"{last['event']} at {last['time']}: {last['message']}."
    if rooms := dig(group, "status", "reservation"):
        pods, nodes = (
            sum(each["count"] for each in rooms),
            list(dict.fromkeys(each["node"] for each in rooms)),
        )
        yield f"Room is held on {some(nodes)} for {counted(pods, 'pod')} that it still needs."
    if (below := condition_of(group, "BelowMinimum")) and below.get("message"):
        yield f"It is below its minimum: {below['message']}"


def _of_pod(pod: Json, evictions: list[PastEviction]) -> tuple[State, str]:
    if is_waiting(pod):
        return State.WAITING, "waits"
    if is_running(pod):
        verb = "runs on" if dig(pod, "status", "phase") == "Running" else "has yet to be started by its node,"
        return State.RUNNING, f"{verb} {pod['spec']['nodeName']}"
    born = dig(pod, "metadata", "creationTimestamp", default="")
    if any(f"{each.time:%Y-%m-%dT%H:%M:%SZ}" >= born for each in evictions):
        return State.EVICTED, "was evicted" if has_ended(pod) else "was evicted, and is terminating"
    if (reason := dig(pod, "status", "reason")) in REFUSALS:
        return State.FINISHED, f"was refused by the kubelet of {dig(pod, 'spec', 'nodeName')}, with {reason}"
    return State.FINISHED, f"has {pod['status']['phase'].lower()}" if has_ended(pod) else "is being deleted"


def _of_workload(target: Json, pods: list[Json], groups: list[Json]) -> tuple[State, str]:
    waiting, running = sum(map(is_waiting, pods)), sum(map(is_running, pods))
    adapter = ADAPTERS.get(target.get("kind", ""))
    phases = [dig(group, "status", "phase") for group in groups]
    outcome = adapter.outcome(target) if adapter else ""
    if outcome := outcome or next((each for each in phases if each in ("Succeeded", "Failed")), ""):
        cause = condition_of(target, FAILED).get("reason") or dig(target, "status", "reason")
        return State.FINISHED, f"has {outcome.lower()}" + f": {cause}" * bool(cause and outcome == FAILED)
    if waiting:
        return State.WAITING, f"has {counted(waiting, 'pod')} waiting" + f" and {running} running" * bool(
            running
        )
    suspended = adapter is not None and marks.is_suspended(adapter, target)
    if "Queued" in phases or (suspended and marks.is_queued(target)):
        return State.WAITING, "waits in its queue"
    if running:
        return State.RUNNING, f"has {counted(running, 'pod')} running"
    if not suspended and any(dig(group, "status", "reservation") for group in groups):
        return State.IDLE, "has its room, and waits for its controller to create its pods"
    return State.IDLE, "is suspended, and in no queue" if suspended else "has no pod that waits or runs"
