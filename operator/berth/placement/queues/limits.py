"""A queue's `maxRuntime`: when a run is warned and stopped, and who is refused or held for it."""

from typing import NamedTuple

from berth.api import names
from berth.api.quantity import format_duration
from berth.api.text import timestamp
from berth.placement.gangs.groups import Group, Members, progress_of
from berth.placement.gangs.reruns import is_last_run
from berth.placement.model.history import Trigger
from berth.placement.model.queues import Queue
from berth.placement.model.workloads import Workload
from berth.placement.rejections import Reason, Rejection
from berth.placement.reservations.runtimes import limit_on
from berth.placement.state.catalog import Catalog
from berth.placement.state.cluster import Cluster

# The reason of the warning's Event, and the condition that says since when.
NEAR_LIMIT = "NearMaxRuntime"

_NOTICE_PART = 0.1
_LONGEST_NOTICE = 900.0


class Limit(NamedTuple):
    """On one run."""

    words: str
    warn_at: float
    stop_at: float


def limit_of(catalog: Catalog, key: str) -> Limit | None:
    group, progress = catalog.get(Group, key), progress_of(catalog, key)
    queue = catalog.get(Queue, group.queue) if group else None
    if queue is None or queue.max_runtime is None or progress.admitted_at is None:
        return None
    end, notice = (
        progress.admitted_at + queue.max_runtime,
        min(_LONGEST_NOTICE, _NOTICE_PART * queue.max_runtime),
    )
    # A late warning, as under a limit that is new, still leaves time for a checkpoint.
    return Limit(_in_words(queue), end - notice, max(end, (progress.warned_at or 0) + notice / 2))


def is_stopped_at_limit(cluster: Cluster, key: str) -> bool:
    if cluster.catalog.all(Group)[key].job:
        return not is_last_run(cluster.catalog, key)
    pods = cluster.ledger(Members).holders(key)
    return bool(pods) and all(limit_on(cluster.catalog, pod) for pod in pods)


def stop_time(cluster: Cluster, key: str) -> float | None:
    """None for a run that no limit stops."""
    limit = limit_of(cluster.catalog, key)
    return limit.stop_at if limit and is_stopped_at_limit(cluster, key) else None


def fate_at_limit(cluster: Cluster, key: str) -> str:
    """In words. Empty for a run that has no limit."""
    if (limit := limit_of(cluster.catalog, key)) is None:
        return ""
    at = timestamp(limit.stop_at)
    if not is_stopped_at_limit(cluster, key):
        return f"{limit.words} ends at {at}, but stops only queued jobs that can be resumed, and services"
    fate = "held" if cluster.catalog.all(Group)[key].job else "queued again"
    return f"it is stopped and {fate} at {at}, under {limit.words}"


def beyond_limit(queue: Queue, declared: float | None) -> Rejection | None:
    if declared is None or queue.max_runtime is None or declared <= queue.max_runtime:
        return None
    text = f"it declares a run of {format_duration(declared)}, which is more than {_in_words(queue)}"
    return Rejection(Reason.INVALID, f"{text}; set {names.EXPECTED_RUNTIME} within that")


def held_at_limit(catalog: Catalog, group: Group) -> Rejection | None:
    """From the decision on. The write that suspends the job also puts it on hold."""
    workload, history = catalog.get(Workload, group.key), progress_of(catalog, group.key).history
    if not (group.job and workload and history and history[-1].cause == Trigger.MAX_RUNTIME):
        return None
    text = f"it was {history[-1].message}; remove its annotation {names.HOLD} to queue it again"
    return Rejection(Reason.HELD, text) if workload.on_hold or not workload.suspended else None


def last_stop(catalog: Catalog, key: str) -> float:
    """Its age in the queue counts from then, or it would only take its room again. 0 if it had none."""
    history = progress_of(catalog, key).history
    return max((each.time for each in history if each.cause == Trigger.MAX_RUNTIME), default=0)


def _in_words(queue: Queue) -> str:
    return f"JobQueue {queue.name}'s maxRuntime of {format_duration(queue.max_runtime or 0)}"
