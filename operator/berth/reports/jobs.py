"""The workloads of a namespace: how long each has waited and run, on what and where."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus

import msgspec

from berth.api import names
from berth.api.kinds import POD_GROUP
from berth.api.quantity import parse_duration
from berth.api.text import moment_of
from berth.cluster.client import Api, ApiError, Json, suppress_status
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.cluster.raw import condition_of, dig, has_ended, is_leaving, name_of, namespace_of, uid_of
from berth.errors import InvalidField
from berth.jobs import marks
from berth.jobs.reading import MALFORMED
from berth.jobs.registry import ADAPTERS
from berth.reports.progress import State, container_statuses, progress_of, serves, setbacks
from berth.reports.workloads import EVENT, Workload, list_kind, with_refusal
from berth.why.subject import API_VERSIONS, Objects, Subject, is_running


class Job(msgspec.Struct, rename="camel"):
    kind: str
    namespace: str
    name: str
    state: State
    detail: str
    queue: str | None
    # What its pods hold, or else ask for. None where that isn't known.
    gpus: int | None
    shares: int | None
    nodes: list[str]
    created: datetime
    started: datetime | None
    ended: datetime | None
    estimated_start: datetime | None
    # Of its latest wait, and of the run after it.
    waited_seconds: int | None
    ran_seconds: int | None
    # Until its expected runtime, its deadline or its queue's maxRuntime is over; below 0 after that.
    left_seconds: int | None


async def gather_workloads(api: Api, namespace: str, note: Callable[[str], None]) -> list[Workload]:
    stored, hidden = [], []
    for kind in API_VERSIONS:
        try:
            stored += await list_kind(api, kind, namespace)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or kind == "Pod":
                raise
            hidden.append(kind)
    with suppress_status(HTTPStatus.FORBIDDEN):
        stored += await list_kind(api, EVENT, namespace)
    if hidden:
        note(f"you may not list these kinds here, so their work shows by its parts: {', '.join(hidden)}")
    return workloads_in(stored, namespace)


def workloads_in(stored: list[Json], namespace: str) -> list[Workload]:
    """Each under the object that its user made. Services and pods count only if they are Berth's concern."""
    objects = Objects(stored)
    by_uid = {uid_of(each): each for each in stored if each["kind"] != EVENT}

    def top(part: Json) -> Json:
        return list(objects.lineage(part))[-1]

    pods: defaultdict[str, list[Json]] = defaultdict(list)
    groups: defaultdict[str, dict[str, Json]] = defaultdict(dict)
    for pod in objects.all("Pod", namespace):
        group = objects.get(POD_GROUP.kind, namespace, objects.group_name_of(pod))
        whole = top(pod)
        if group and whole is pod:
            whole = top(group) if _is_users(group) or objects.job_of(group) else pod
        pods[uid_of(whole)].append(pod)
        if group:
            groups[uid_of(whole)][name_of(group)] = group
    used = {name for each in groups.values() for name in each}
    for group in objects.all(POD_GROUP.kind, namespace):
        if name_of(group) not in used:
            owners = [each["uid"] for each in dig(group, "metadata", "ownerReferences", default=())]
            owner = next((top(by_uid[uid]) for uid in owners if uid in by_uid), group)
            groups[uid_of(owner)][name_of(group)] = group
    found = (
        Workload(Subject(each["kind"], namespace, name_of(each)), each, pods[uid], [*groups[uid].values()])
        for uid, each in by_uid.items()
        if top(each) is each
    )
    return [with_refusal(each, objects) for each in found if _is_listed(each)]


def _is_users(group: Json) -> bool:
    return not marks.annotation(group, names.DECLARED_BY).startswith("Pod/")


def _is_listed(workload: Workload) -> bool:
    kind, pods = workload.subject.kind, workload.pods
    if kind in ("Pod", POD_GROUP.kind) or serves(kind):
        ours = any(marks.scheduler_in(pod) != marks.DEFAULT_SCHEDULER or any(_cards(pod)) for pod in pods)
        return bool(ours or workload.groups or marks.is_queued(workload.manifest or {}))
    return True


def describe(workloads: Iterable[Workload], now: float) -> list[Job]:
    """Running ones first, then waiting and ended ones; the oldest first in each state."""
    jobs = (_job(each, each.manifest, now) for each in workloads if each.manifest)
    return sorted(jobs, key=lambda job: (list(State).index(job.state), job.created, job.name))


def _job(workload: Workload, manifest: Json, now: float) -> Job:
    progress, groups = progress_of(workload), workload.groups
    active = progress.state in (State.RUNNING, State.STARTING)
    waits = not (active or progress.ended)
    created = datetime.fromisoformat(manifest["metadata"]["creationTimestamp"])
    history = sorted(
        (each for group in groups for each in dig(group, "status", "history", default=())),
        key=lambda each: each["time"],
    )
    queued = max(_times(each["time"] for each in history if each["event"] == "Requeued"), default=created)
    started = None if waits else min((at for at in _starts(workload, history) if at >= queued), default=None)
    ended = max(_ends(manifest, workload.pods), default=None) if progress.ended else None
    until = (ended.timestamp() if ended else None) if progress.ended else now
    in_line = progress.state in (State.WAITING, State.REFUSED)
    waited_until = started.timestamp() if started else now if in_line else None
    placed = [pod for pod in workload.pods if dig(pod, "spec", "nodeName")]
    shown = placed if progress.ended else list(filter(is_running, placed))
    gpus, shares = _gpus(manifest, shown if active else workload.pods, active) or (None, None)
    queues = [
        dig(manifest, "metadata", "labels", names.QUEUE),
        *(dig(each, "spec", "queue") for each in groups),
    ]
    estimates = _times(dig(each, "status", "estimatedStart") for each in groups)
    deadline = min(_deadlines(workload, manifest, started), default=None) if active else None
    # The cause of its wait doesn't say that it had been running.
    stops = [
        each for each in setbacks(workload)[-1:] if progress.state is State.WAITING and each.get("cause")
    ]
    return Job(
        kind=manifest["kind"],
        namespace=namespace_of(manifest),
        name=name_of(manifest),
        state=progress.state,
        detail="".join(f"{each['event'].lower()} ({each['cause']}); " for each in stops) + progress.detail,
        queue=next(filter(None, queues), None),
        gpus=gpus,
        shares=shares,
        nodes=sorted({pod["spec"]["nodeName"] for pod in shown}),
        created=created,
        started=started,
        ended=ended,
        estimated_start=min(estimates, default=None) if waits else None,
        waited_seconds=_between(queued, waited_until),
        ran_seconds=_between(started, until),
        left_seconds=None if deadline is None else int(deadline - now),
    )


def _times(texts: Iterable[str | None]) -> Iterator[datetime]:
    return filter(None, map(moment_of, texts))


def _between(start: datetime | None, end: float | None) -> int | None:
    return None if start is None or end is None else max(0, int(end - start.timestamp()))


def _starts(workload: Workload, history: list[Json]) -> Iterator[datetime]:
    yield from _times(each["time"] for each in history if each["event"] == "Released")
    yield from _times(dig(each, "status", "admittedAt") for each in workload.groups)
    bound = (pod for pod in workload.pods if dig(pod, "spec", "nodeName"))
    yield from _times(
        condition_of(pod, "PodScheduled").get("lastTransitionTime") or pod["metadata"]["creationTimestamp"]
        for pod in bound
    )


def _ends(manifest: Json, pods: list[Json]) -> Iterator[datetime]:
    if manifest["kind"] != "Pod":
        holding = (
            each for each in dig(manifest, "status", "conditions", default=()) if each["status"] == "True"
        )
        yield from _times(each.get("lastTransitionTime") for each in holding)
    yield from _times(
        dig(manifest, "status", each) for each in ("completionTime", "endTime", "terminationTime")
    )
    statuses = (status for pod in pods for status in container_statuses(pod))
    yield from _times(dig(each, "state", "terminated", "finishedAt") for each in statuses)


def _deadlines(workload: Workload, manifest: Json, started: datetime | None) -> Iterator[float]:
    """A group's runtime counts from its last release, as it does for backfill."""
    yield from (at.timestamp() for at in _times(dig(each, "status", "stopsAt") for each in workload.groups))
    adapter = ADAPTERS.get(manifest["kind"])
    stated = [(each, "admittedAt", dig(each, "spec", "expectedRuntime")) for each in workload.groups]
    stated.append((manifest, "startTime", marks.annotation(manifest, names.EXPECTED_RUNTIME)))
    limit = adapter.terms(manifest).deadline if adapter else dig(manifest, "spec", "activeDeadlineSeconds")
    stated.append((manifest, "startTime", limit and f"{limit}s"))
    for source, field, runtime in stated:
        if runtime and (since := next(_times([dig(source, "status", field)]), started)):
            with suppress(ValueError):
                yield since.timestamp() + parse_duration(runtime)


def _gpus(manifest: Json, pods: list[Json], active: bool) -> tuple[int, int] | None:
    """Whole cards, and shares. A job that doesn't run goes by its templates, since its pods come and go."""
    counted = [(pod, 1) for pod in pods if not is_leaving(pod)]
    if any(not has_ended(pod) for pod, _ in counted):
        counted = [each for each in counted if not has_ended(each[0])]
    if not active and (adapter := ADAPTERS.get(manifest["kind"])):
        with suppress(InvalidField, *MALFORMED):
            counted = [
                (each.template, each.count) for each in adapter.stages(manifest, None) if not each.later
            ]
    if not counted or (not active and any(dig(pod, "spec", "resourceClaims") for pod, _ in counted)):
        return None
    with suppress(msgspec.ValidationError):
        cards = [(_cards(pod), count) for pod, count in counted]
        return sum(each[0] * count for each, count in cards), sum(each[1] * count for each, count in cards)
    return None


def _cards(manifest: Json) -> tuple[int, int]:
    raw = msgspec.convert(manifest, PodObject)
    pod = read_pod(raw, (raw.spec.scheduler_name,))
    claims = pod.allocation.claims if pod.allocation else ()
    parts = [device.part for claim in claims for device in claim.devices if device.part]
    whole = pod.shape.requests.get(names.GPU, 0) + parts.count(1000)
    shares = sum(ask.cards for ask in pod.shape.gpus if not ask.whole) or bool(pod.shape.slots)
    return whole, shares + sum(count for _, count in pod.shape.instances) + len(parts) - parts.count(1000)
