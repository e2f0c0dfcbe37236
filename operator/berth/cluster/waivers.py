"""Keeping the Job controller from counting a pod that Berth stops, or that a kubelet refuses devices.

It counts only pods that have its tracking finalizer, and removes that before its own deletions. Berth does
the same, and marks the pod in that write. A marked pod that isn't stopped after all gets the finalizer back,
also after a restart.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from http import HTTPStatus
from typing import Final
from urllib.parse import quote
from weakref import WeakValueDictionary

from berth.api import names
from berth.cluster.agent_signs import REFUSALS
from berth.cluster.client import Api, ApiError, Unreachable
from berth.cluster.conditions import pod_path
from berth.cluster.objects import PodObject
from berth.cluster.outbox import Outbox, Write, never_busy, retry_delay
from berth.cluster.pods import read_pod
from berth.cluster.raw import ApiKind, Json, controller_of, dig, has_ended, is_leaving, uid_of
from berth.placement.model import Phase, Pod

FINALIZER: Final = "batch.kubernetes.io/job-tracking"
DISRUPTION: Final = "DisruptionTarget"

_JOBS = ApiKind("batch", "v1", "Job", "jobs")
# The values of names.UNCOUNTED. A FailJob rule looks at every failed pod that the Job owns, finalizer or not.
_UNTRACKED = "Untracked"
_DISOWNED = "Disowned"
_IN_FLIGHT = 16
# After a restart, a gang's unfinished eviction is taken up again within this time.
_RESTORE_SECONDS = 2.0

_MarkFor = Callable[[Json], Awaitable[str]]


class Stop(Enum):
    """How a pod is stopped, which decides what a podFailurePolicy makes of it."""

    EVICTED = auto()
    SUSPENDED = auto()
    # With its node. That is not Berth's doing, so the Job's rules on disruptions apply.
    LOST = auto()


def is_refused(pod: PodObject) -> bool:
    """For one of Berth's pods."""
    return pod.status.reason in REFUSALS and read_pod(pod, [pod.spec.scheduler_name]).refusal is not None


def waived(metadata: Json) -> Json:
    """The finalizers and annotations with which its Job doesn't count a pod."""
    return {
        "finalizers": [each for each in metadata.get("finalizers", ()) if each != FINALIZER],
        "annotations": metadata.get("annotations", {}) | {names.UNCOUNTED: _UNTRACKED},
    }


class Waivers:
    def __init__(self, api: Api) -> None:
        self._api = api
        # By uid: the pods that a Job owns, and the paths of those with the mark.
        self._owned: set[str] = set()
        self._marked: dict[str, str] = {}
        self._stopping: Counter[str] = Counter()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        # These writes race the Job controller, so they give way to no bind.
        self.outbox = Outbox(never_busy(), workers=_IN_FLIGHT)

    def see(self, uid: str, raw: PodObject | None) -> None:
        """One of Berth's pods is new or changed, or some pod is gone."""
        owners = raw.metadata.owner_references if raw else ()
        self._marked.pop(uid, None)
        if raw is None or not any(each.controller and each.kind == _JOBS.kind for each in owners):
            self._owned.discard(uid)
            return
        self._owned.add(uid)
        if mark := raw.metadata.annotations.get(names.UNCOUNTED):
            path = self._marked[uid] = _path(raw.metadata.namespace, raw.metadata.name)
            if raw.metadata.deletion_timestamp is None:
                self.outbox.put((uid, _UNTRACKED), partial(self._restore, uid, path), _RESTORE_SECONDS)
            elif mark == _DISOWNED:
                self.outbox.put((uid, _DISOWNED), partial(self._disown, uid, path))
        elif is_refused(raw):
            # Admission has done it in the kubelet's own write, unless that is off or didn't answer.
            path = _path(raw.metadata.namespace, raw.metadata.name)
            self.outbox.put((uid, FINALIZER), partial(self._waive_refused, uid, path))

    def covers(self, pod: Pod) -> bool:
        return pod.uid in self._owned

    @contextmanager
    def stopping(self, pods: Iterable[Pod]) -> Iterator[None]:
        """Their waivers last at least this long. Those that stay are then counted again."""
        covered = list(filter(self.covers, pods))
        uids = Counter(pod.uid for pod in covered)
        self._stopping.update(uids)
        try:
            yield
        finally:
            self._stopping -= uids
            for pod in covered:
                if pod.uid in self._marked:
                    self.outbox.put(pod.uid, partial(self._restore, pod.uid, self._marked[pod.uid]))

    async def waive(self, pods: Sequence[Pod], how: Stop) -> str:
        """Why the API server refused, if it did. A pod that has ended by itself still counts."""
        return await self._waive_each(pods, how, self._waive)

    async def waive_restart(self, victims: Sequence[Pod], how: Stop) -> None:
        """All but the one member whose own failure broke the gang. A disruption explains every failure."""
        lost = [pod for pod in victims if pod.finished or pod.leaving]
        suspects = (
            [] if any(pod.leaving or pod.disrupted for pod in lost) else list(filter(self.covers, lost))
        )

        async def waive_all_but_the_first() -> None:
            await self._waive_each((await self._in_order_of_failure(suspects))[1:], how, self._waive_at_once)

        cleared = {pod.uid for pod in victims} - {pod.uid for pod in suspects}
        others = [pod for pod in victims if pod.uid in cleared]
        await asyncio.gather(self._waive_each(others, how, self._waive_at_once), waive_all_but_the_first())

    async def _waive_each(
        self, pods: Sequence[Pod], how: Stop, waive: Callable[[Pod, _MarkFor], Awaitable[None]]
    ) -> str:
        marks: dict[str, asyncio.Task[str]] = {}

        async def mark_for(raw: Json) -> str:
            owner = controller_of(raw) or {}
            if (job := owner.get("uid", "")) not in marks:
                path = _JOBS.path(raw["metadata"]["namespace"], quote(owner.get("name", ""), ""))
                marks[job] = asyncio.create_task(self._mark_for(path, how))
            return await marks[job]

        async def in_turn(pod: Pod) -> None:
            async with self._turn(pod.uid), self._slots:
                await waive(pod, mark_for)

        covered = filter(self.covers, pods)
        refusals = await asyncio.gather(*(_until_answered(partial(in_turn, pod)) for pod in covered))
        return next(filter(None, refusals), "")

    async def _waive(self, pod: Pod, mark_for: _MarkFor) -> None:
        raw = await self._read(pod.uid, path := pod_path(pod))
        if raw and _is_uncounted(raw) and (is_leaving(raw) or not has_ended(raw)):
            await self._write(path, raw, await mark_for(raw))
            self._marked[pod.uid] = path

    async def _waive_refused(self, uid: str, path: str) -> None:
        async def waive() -> None:
            if (raw := await self._read(uid, path)) and FINALIZER in raw["metadata"].get("finalizers", ()):
                await self._write(path, raw, _UNTRACKED)

        async with self._turn(uid):
            await _until_answered(waive)

    async def _waive_at_once(self, pod: Pod, mark_for: _MarkFor) -> None:
        """The controller may count it at any moment, so no time goes on reading it first."""
        path, marked = pod_path(pod), {"uid": pod.uid, "annotations": {names.UNCOUNTED: _UNTRACKED}}
        patch = {"metadata": marked | {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
        raw = await self._api.patch(path, patch, "strategic")
        self._marked[pod.uid] = path
        # A success may have been counted already, and must not get the finalizer back.
        mark = None if dig(raw, "status", "phase") == Phase.SUCCEEDED else await mark_for(raw)
        if mark != _UNTRACKED:
            await self._api.patch(path, {"metadata": {"annotations": {names.UNCOUNTED: mark}}})

    async def _in_order_of_failure(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        order: dict[str, tuple[bool, str]] = {}

        async def read(pod: Pod) -> None:
            async with self._slots:
                if raw := await self._read(pod.uid, pod_path(pod)):
                    order[pod.uid] = _order_of_failure(raw)

        if len(pods) > 1:
            await asyncio.gather(*(_until_answered(partial(read, pod)) for pod in pods))
        return sorted(pods, key=lambda pod: order.get(pod.uid, (False, "")))

    async def _mark_for(self, path: str, how: Stop) -> str:
        if how is Stop.LOST:
            return _UNTRACKED
        job: Json = {}

        async def read() -> None:
            job.update(await self._api.get(path))

        await _until_answered(read)
        for rule in dig(job, "spec", "podFailurePolicy", "rules", default=()):
            if rule["action"] == "FailJob":
                return _DISOWNED
            if how is Stop.EVICTED and any(map(_is_disruption, rule.get("onPodConditions") or ())):
                break
        return _UNTRACKED

    async def _restore(self, uid: str, path: str) -> None:
        """One that has failed meanwhile may have done so for want of its peers, and stays uncounted."""
        async with self._turn(uid):
            raw = None if uid in self._stopping else await self._read(uid, path)
            if raw and _mark(raw) and not is_leaving(raw) and dig(raw, "status", "phase") != Phase.FAILED:
                await self._write(path, raw, None)

    async def _disown(self, uid: str, path: str) -> None:
        """No Job adopts a terminating pod."""
        await self._api.patch(path, {"metadata": {"uid": uid, "ownerReferences": None}})

    async def _read(self, uid: str, path: str) -> Json | None:
        raw = await self._api.find(path)
        return raw if raw and uid_of(raw) == uid else None

    async def _write(self, path: str, raw: Json, mark: str | None) -> None:
        others = [each for each in raw["metadata"].get("finalizers", ()) if each != FINALIZER]
        metadata = {
            # Otherwise a pod that has just been counted could be counted again.
            "resourceVersion": raw["metadata"]["resourceVersion"],
            "finalizers": others if mark else [*others, FINALIZER],
            "annotations": {names.UNCOUNTED: mark},
        }
        await self._api.patch(path, {"metadata": metadata})

    def _turn(self, uid: str) -> asyncio.Lock:
        return self._turns.setdefault(uid, asyncio.Lock())


async def _until_answered(call: Write) -> str:
    """The API server's refusal, or nothing once the call is done or its object is gone."""
    while True:
        try:
            await call()
        except (ApiError, Unreachable) as error:
            status = error.status if isinstance(error, ApiError) else 0
            delay = 0 if status == HTTPStatus.CONFLICT else retry_delay(error)
            # A 500 is how a failing admission webhook refuses.
            if delay is None or status == HTTPStatus.INTERNAL_SERVER_ERROR:
                return "" if status == HTTPStatus.NOT_FOUND else str(error)
            await asyncio.sleep(delay)
        else:
            return ""


def _path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


def _mark(pod: Json) -> str:
    return str(dig(pod, "metadata", "annotations", names.UNCOUNTED, default=""))


def _is_uncounted(pod: Json) -> bool:
    return FINALIZER in pod["metadata"].get("finalizers", ()) or bool(_mark(pod))


def _is_disruption(condition: Json) -> bool:
    return (condition["type"], condition.get("status", "True")) == (DISRUPTION, "True")


def _order_of_failure(pod: Json) -> tuple[bool, str]:
    """One that has been counted already comes first, so that a restart never costs two."""
    containers = dig(pod, "status", "containerStatuses", default=())
    ends = (dig(each, "state", "terminated", "finishedAt", default="") for each in containers)
    return _is_uncounted(pod), max(ends, default="")
