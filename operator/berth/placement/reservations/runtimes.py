"""When placed pods are expected to end."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from berth.api import names
from berth.api.maintenance import Window
from berth.api.quantity import parse_duration
from berth.placement.gangs.groups import Deleted, Group, has_overrun, progress_of
from berth.placement.gangs.reruns import is_last_run, serves
from berth.placement.model import Pod
from berth.placement.model.queues import Queue
from berth.placement.reservations.past_runs import PastRuns, Runs
from berth.placement.state.catalog import Catalog
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState

# A time is counted from release, so even a punctual job runs a little past it.
LATE_SECONDS = 300.0


@lru_cache(maxsize=1024)
def _seconds(text: str) -> float | None:
    try:
        return parse_duration(text) or None
    except ValueError:
        # Berth's own pods are refused for it; for another scheduler's it is simply unknown.
        return None


def declared_runtime(pod: Pod) -> float | None:
    text = pod.annotations.get(names.EXPECTED_RUNTIME)
    return _seconds(text) if text else None


def limit_on(catalog: Catalog, pod: Pod) -> float | None:
    """Its queue's `maxRuntime`, if Berth would stop it at that: a job is held, and a service waits anew."""
    group = catalog.get(Group, pod.group)
    queue = catalog.get(Queue, group.queue) if group else None
    if group is None or queue is None or queue.max_runtime is None:
        return None
    stops = not is_last_run(catalog, group.key) if group.job else serves(catalog, pod)
    return queue.max_runtime if stops else None


def stated_runtime(catalog: Catalog, pod: Pod) -> float | None:
    """What its gang or the pod declares, within its queue's limit; else that limit. Never a prediction."""
    group, limit = catalog.get(Group, pod.group), limit_on(catalog, pod)
    declared = (group and group.runtime) or declared_runtime(pod)
    return min(declared, limit) if declared and limit else declared or limit


def expected_end(cluster: Cluster, pod: Pod, now: float) -> float:
    """Infinite where nothing is declared. What has not started yet is taken to start now."""
    if pod.leaving:
        return math.inf if pod.overdue else now
    if (deleted := cluster.catalog.get(Deleted, pod.group)) and deleted.until:
        return now
    runtime = stated_runtime(cluster.catalog, pod)
    if not runtime:
        return math.inf
    progress = progress_of(cluster.catalog, pod.group)
    return (progress.admitted_at or progress.started_at or pod.started or now) + runtime


def runs_like(catalog: Catalog, pod: Pod) -> Runs | None:
    """The runs that its job's is predicted from. None if it declares a time, or too little is known."""
    if not catalog.all(PastRuns) or (group := catalog.get(Group, pod.group)) is None:
        return None
    past = catalog.get(PastRuns, group.queue)
    if past is None or group.runtime or declared_runtime(pod) or has_overrun(catalog, group.key):
        return None
    runs = past.runs.get((pod.namespace, progress_of(catalog, group.key).size))
    return runs if runs and runs.are_enough else None


def predicted_end(catalog: Catalog, pod: Pod, now: float) -> float:
    """Of a released job's pod. It is always after `now`, so no job overruns it; and it promises nothing."""
    runs = None if pod.leaving else runs_like(catalog, pod)
    released = progress_of(catalog, pod.group).admitted_at if runs else None
    # In whole seconds, as a restart reads it.
    return runs.end_of(int(released), now) if runs and released is not None else math.inf


class Ending(NamedTuple):
    """A gang or a pod that will end some day, unlike a service."""

    end: float
    since: float
    key: str
    pods: Mapping[str, Pod]
    predicted: bool = False


class ExpectedEnds(Ledger):
    """The placed pods that may be expected to end, by gang."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._units: dict[str, dict[str, Pod]] = {}
        # The endings of released jobs, which stand until their pods or their objects change.
        self._known: dict[str, Ending] = {}
        cluster.catalog.observers.append(self._note)

    def _note(self, kind: type, key: str) -> None:
        if kind is Queue:
            self._known.clear()
        self._known.pop(key, None)

    def add(self, pod: Pod, node: NodeState) -> None:
        if pod.leaving or pod.group or names.EXPECTED_RUNTIME in pod.annotations:
            self._units.setdefault(key := unit_of(pod), {})[pod.uid] = pod
            self._known.pop(key, None)

    def remove(self, pod: Pod, node: NodeState) -> None:
        if (pods := self._units.get(key := unit_of(pod))) and pods.pop(pod.uid, None) and not pods:
            del self._units[key]
        self._known.pop(key, None)

    def in_order(self, now: float, *, predicts: bool = False) -> list[Ending]:
        """Soonest first, and last the jobs from queues whose time is unknown, oldest first."""
        # The end of a maintenance window frees room too, though it has no pods.
        ends = {each.end for each in self.cluster.catalog.all(Window).values() if each.end > now}
        found = [Ending(end, 0, f"maintenance@{end}", {}) for end in ends]
        predicts = predicts and bool(self.cluster.catalog.all(PastRuns))
        for key, pods in self._units.items():
            ending = None if predicts else self._known.get(key)
            if ending is None or ending.end <= now:
                ending = self._ending(key, pods, now, predicts=predicts)
            if ending:
                found.append(ending)
        # Keys differ, so no comparison reaches the pods.
        return sorted(found)

    def _ending(self, key: str, pods: Mapping[str, Pod], now: float, *, predicts: bool) -> Ending | None:
        catalog, pod = self.cluster.catalog, next(iter(pods.values()))
        end, since = expected_end(self.cluster, pod, now), progress_of(catalog, key).admitted_at
        group = catalog.get(Group, key)
        if predicts and (likely := predicted_end(catalog, pod, now)) < end:
            return Ending(likely, since or 0, key, dict(pods), predicted=True)
        if end == math.inf and (since is None or (group and group.replica and group.replica.serves)):
            return None
        ending = Ending(max(end, now), since or 0, key, dict(pods))
        if since and end > now and group and group.job:
            self._known[key] = ending
        return ending


def foreseen_endings(cluster: Cluster, now: float) -> list[Ending]:
    """Those that an estimate can count on. Nobody knows when work ends that is well past its time."""
    return [
        each
        for each in cluster.ledger(ExpectedEnds).in_order(now, predicts=True)
        if now < each.end < math.inf
        or (
            each.end == now
            and now < expected_end(cluster, next(iter(each.pods.values())), now) + LATE_SECONDS
        )
    ]


def unit_of(pod: Pod) -> str:
    return pod.uid if pod.leaving else pod.group or pod.uid
