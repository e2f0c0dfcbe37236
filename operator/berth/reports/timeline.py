"""What `berth queue` reports, with each job's run as a span of time."""

from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Literal

from msgspec import Struct, structs

from berth.api.kinds import POD_GROUP
from berth.api.quantity import parse_duration
from berth.api.text import moment_of
from berth.cluster.client import Api, Json, suppress_status
from berth.cluster.raw import dig, name_of, namespace_of
from berth.cluster.records import read_record
from berth.cluster.status import BACKFILLED
from berth.placement.model.queues import WhenBlocked
from berth.placement.rejections import Reason
from berth.reports.queues import Job, Queue, gather_queues


class Span(Struct):
    job: Job
    # `aside` is for a job that is not in line, such as one on hold.
    state: Literal["running", "backfilled", "reserved", "waiting", "aside"]
    # In Unix seconds. None where it is unknown.
    start: float | None
    # As declared, so a run may pass it.
    seconds: int | None


class Lane(Struct):
    # Without its jobs.
    queue: Queue
    spans: list[Span]


class Timeline(Struct, rename="camel"):
    lanes: list[Lane]
    if_none: str


async def gather_timeline(api: Api, note: Callable[[str], None]) -> Timeline:
    queues, if_none = await gather_queues(api, None, None, note)
    groups = {(namespace_of(each), name_of(each)): each for each in await _groups(api)}
    return Timeline([_lane(each, groups) for each in queues], if_none)


async def _groups(api: Api) -> list[Json]:
    with suppress_status(HTTPStatus.FORBIDDEN):
        return await api.list(POD_GROUP.path())
    return await api.list(POD_GROUP.path(api.default_namespace))


def _lane(queue: Queue, groups: Mapping[tuple[str, str], Json]) -> Lane:
    limit = queue.settings.max_runtime if queue.settings else None
    spans = [_span(job, groups.get((job.namespace, job.pod_group)), limit) for job in queue.jobs]
    if queue.settings and queue.settings.when_blocked != WhenBlocked.SKIP and (head := _head(spans)):
        head.state = "reserved"
    running = sorted((each for each in spans if each.job.released), key=lambda each: each.start or 0)
    return Lane(structs.replace(queue, jobs=[]), running + [each for each in spans if not each.job.released])


def _span(job: Job, group: Json | None, limit: str | None) -> Span:
    spec = read_record(POD_GROUP, group).spec if group else None
    runtime = (spec and spec.expected_runtime) or limit
    seconds = parse_duration(runtime) if runtime else None
    if not job.released:
        start = job.estimated_start.timestamp() if job.estimated_start else None
        return Span(job, "waiting" if job.position else "aside", start, seconds)
    since = moment_of(str(dig(group, "status", "admittedAt", default="")))
    began = since.timestamp() if since else None
    return Span(job, "backfilled" if job.reason == BACKFILLED else "running", began, seconds)


def _head(spans: Iterable[Span]) -> Span | None:
    """The first with a start in sight, if it is room that it lacks. A reservation itself is not published."""
    for place, each in enumerate((each for each in spans if each.state == "waiting"), 1):
        if each.start:
            # A tenant doesn't see others' jobs ahead, and any of those may be the head.
            is_first = (each.job.position or 0) <= place
            return each if is_first and each.job.reason in (Reason.UNSCHEDULABLE, Reason.QUOTA) else None
    return None
