"""Evicting pods through the Eviction API, which has the last word on PodDisruptionBudgets."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn, Protocol

from berth.api import names
from berth.cluster.client import Api, ApiError, Unreachable
from berth.cluster.conditions import pod_path
from berth.cluster.containment import contained
from berth.cluster.events import Events, Subject
from berth.cluster.outbox import retry_delay
from berth.cluster.raw import Json
from berth.cluster.waivers import Stop, Waivers
from berth.placement.decisions import Evict
from berth.placement.model import Pod
from berth.placement.model.history import Trigger
from berth.placement.model.moves import Purpose

_IN_FLIGHT = 16
_RETRY_REFUSED_SECONDS = 2.0
# A suspended job's controller may go this long without deleting a pod before the rest are evicted.
_CONTROLLER_SECONDS = 10.0
_CHECK_SECONDS = 0.1
_RACE_SECONDS = 0.3
# Nothing with a better right took their room. Rollbacks and returns to a tier keep the reason they had.
_BY_POLICY = (Trigger.MAX_RUNTIME, Trigger.MAINTENANCE, Trigger.IDLE)
_MOVES_BY_POLICY = (Purpose.MAINTENANCE, Purpose.DEFRAGMENTATION)

log = logging.getLogger(__name__)


class JobControl(Protocol):
    """The queued jobs, each by the key of its group."""

    def has_job(self, key: str) -> bool: ...

    def is_running(self, key: str) -> bool:
        """It has not ended, and was not suspended when last seen."""

    def spared(self, key: str) -> AbstractContextManager[None]:
        """Meanwhile the job is not suspended, whatever its group's status says."""

    def suspended(self, key: str) -> AbstractContextManager[None]:
        """Meanwhile the job is kept suspended."""


def eviction_of(pod: Pod, **options: object) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, **options},
    }


class Evictor:
    def __init__(
        self,
        api: Api,
        events: Events,
        jobs: JobControl,
        waivers: Waivers,
        *,
        record: Callable[[Evict], Awaitable[None]],
        wanted: Callable[[Pod], bool],
        refused: Callable[[Evict], None],
    ) -> None:
        """`record` stores what must outlive a restart; nothing is evicted until it has succeeded."""
        self._api = api
        self._events = events
        self._jobs = jobs
        self._waivers = waivers
        self._record = record
        self._wanted = wanted
        self._refused = refused
        self._queue: asyncio.Queue[Callable[[], Coroutine[Any, Any, None]]] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        # Until then a restart's waivers race the Job controller, and have the event loop to themselves.
        self._races: dict[str, float] = {}

    @property
    def is_racing(self) -> bool:
        return bool(self._races) and time.monotonic() < min(self._races.values())

    def evict(self, evict: Evict) -> None:
        if evict.beneficiary and not evict.begun:
            # The cause, which tenants read, names nobody of another namespace.
            quota = f" of ElasticQuota {evict.for_quota}" if evict.for_quota else ""
            victims = ", ".join(pod.key for pod in evict.victims)
            log.info("%s%s needs the room of %s", evict.beneficiary, quota, victims)
        if not evict.report_only:
            self._queue.put_nowait(self._plan(evict))
            return
        for pod in evict.victims:
            log.info("Would evict pod %s %s", pod.key, evict.cause)
            self._events.post(Subject.of(pod), "WouldEvict", f"Would be evicted {evict.cause}", warning=True)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(_contain(await self._queue.get()))

    def _plan(self, evict: Evict) -> Callable[[], Coroutine[Any, Any, None]]:
        queued = evict.whole_gang and evict.victims and self._jobs.has_job(evict.victims[0].group)
        if evict.restart:
            self._races[evict.victims[0].group] = time.monotonic() + _RACE_SECONDS
            return partial(self._restart, evict, Stop.SUSPENDED if queued else Stop.EVICTED)
        if not queued:
            return partial(self._carry_out, evict)
        # From this moment, since the core's verdict is already on its way to the group's status.
        sparing = ExitStack()
        sparing.enter_context(self._jobs.spared(evict.victims[0].group))
        return partial(self._take_back, evict, sparing)

    async def _restart(self, evict: Evict, how: Stop) -> None:
        """The gang is broken already, so no budget is asked. Only a member's own failure is counted."""
        with self._waivers.stopping(evict.victims):
            # The Job controller counts within a second, so the waivers don't wait for the record.
            waiving = asyncio.create_task(self._waivers.waive_restart(evict.victims, how))
            waiving.add_done_callback(lambda _: self._races.pop(evict.victims[0].group, None))
            _, recorded = await asyncio.gather(waiving, self._recorded(evict, always=True))
            if not recorded:
                self._refused(evict)
            elif how is Stop.SUSPENDED:
                await self._suspend(evict)
            else:
                await asyncio.gather(*(self._insist(pod, evict) for pod in evict.victims))

    async def _take_back(self, evict: Evict, sparing: ExitStack) -> None:
        """Not every controller would replace an evicted pod, so the job is suspended instead."""
        with self._waivers.stopping(evict.victims):
            with sparing:
                if not (evict.begun or (await self._allowed(evict) and await self._recorded(evict))):
                    self._refused(evict)
                    # The verdict that the refusal restores must be stored before the job is looked at again.
                    await self._recorded(evict, always=True)
                    return
                await self._waivers.waive(evict.victims, Stop.SUSPENDED)
            await self._suspend(evict)

    async def _suspend(self, evict: Evict) -> None:
        group = evict.victims[0].group
        with self._jobs.suspended(group):
            until = time.monotonic() + _CONTROLLER_SECONDS
            left = await self._left_by_controller(evict.victims)
            # Even if all its pods have been lost, so that no new one meets an old one.
            while evict.restart and self._jobs.is_running(group) and time.monotonic() < until:  # noqa: ASYNC110
                await asyncio.sleep(_CHECK_SECONDS)
            for pod in evict.victims:
                if pod not in left and not (evict.restart and (pod.finished or pod.leaving)):
                    self._tell(pod, evict, "Stopped")
            await asyncio.gather(*(self._insist(pod, evict) for pod in left))

    async def _allowed(self, evict: Evict) -> bool:
        """A suspension asks no PodDisruptionBudget, so each eviction is tried in a dry run."""
        return all(await asyncio.gather(*(self._evict(pod, evict, dry=True) for pod in evict.victims)))

    async def _left_by_controller(self, victims: Sequence[Pod]) -> Sequence[Pod]:
        idle_since = time.monotonic()
        while victims and time.monotonic() - idle_since < _CONTROLLER_SECONDS:
            await asyncio.sleep(_CHECK_SECONDS)
            if len(left := list(filter(self._wanted, victims))) < len(victims):
                victims, idle_since = left, time.monotonic()
        return victims

    async def _carry_out(self, evict: Evict) -> None:
        rest = list(evict.victims)
        with self._waivers.stopping(rest):
            if evict.begun:
                await self._waivers.waive(rest, Stop.EVICTED)
            elif not await self._evict_first(rest.pop(0), evict):
                self._refused(evict)
                return
            # A gang that has lost one member is of no use, so the others follow whatever it takes.
            await asyncio.gather(*(self._insist(pod, evict) for pod in rest))

    async def _evict_first(self, first: Pod, evict: Evict) -> bool:
        """All are waived before it goes, since the others may fail as soon as it has."""
        # The dry run spares most pods that would stay a moment without their finalizer.
        if any(map(self._waivers.covers, evict.victims)) and not await self._evict(first, evict, dry=True):
            return False
        if not await self._recorded(evict):
            return False
        if refusal := await self._waivers.waive(evict.victims, Stop.EVICTED):
            self._tell_refused(first, evict, f"its Job would count it as a failure: {refusal}")
            return False
        return await self._evict(first, evict)

    async def _recorded(self, evict: Evict, *, always: bool = False) -> bool:
        while always or any(map(self._wanted, evict.victims)):
            try:
                await self._record(evict)
                break
            except (ApiError, Unreachable) as error:
                stale = isinstance(error, ApiError) and error.status in (
                    HTTPStatus.CONFLICT,
                    HTTPStatus.NOT_FOUND,
                )
                if not stale and retry_delay(error) is None:
                    log.warning(
                        "Not evicting %s, since that cannot be recorded: %s", evict.victims[0].key, error
                    )
                    return False
                await asyncio.sleep(retry_delay(error) or 0.1)
            except Exception:
                log.exception("Not evicting %s, since that cannot be recorded", evict.victims[0].key)
                return False
        return True

    async def _insist(self, pod: Pod, evict: Evict) -> None:
        while not await self._evict(pod, evict):  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_REFUSED_SECONDS)

    async def _evict(self, pod: Pod, evict: Evict, *, dry: bool = False) -> bool:
        """Whether the pod is on its way out, or in a dry run would be."""
        eviction = eviction_of(pod, dryRun=["All"] if dry else [])
        while self._wanted(pod):
            try:
                async with self._slots:
                    await self._api.request("POST", f"{pod_path(pod)}/eviction", body=eviction)
            except (ApiError, Unreachable) as error:
                if isinstance(error, ApiError) and _is_refusal(error):
                    self._tell_refused(pod, evict, error.message)
                    return False
                # If it is gone or replaced, the watch is about to say so.
                await asyncio.sleep(retry_delay(error) or 0.2)
            else:
                if not dry:
                    log.info("Evicted pod %s %s", pod.key, evict.cause)
                    self._tell(pod, evict, "Evicted")
                break
        return True

    def _tell(self, pod: Pod, evict: Evict, verb: str) -> None:
        by_policy = evict.trigger in _BY_POLICY or evict.move in _MOVES_BY_POLICY
        reason = "Restarted" if evict.restart else "Stopped" if by_policy else "Preempted"
        facts = {names.CAUSE: evict.cause}
        self._events.post(Subject.of(pod), reason, f"{verb} {evict.cause}", warning=True, facts=facts)

    def _tell_refused(self, pod: Pod, evict: Evict, why: str) -> None:
        self._events.post(Subject.of(pod), "EvictionRefused", f"Not evicted {evict.cause}: {why}")


async def _contain(eviction: Callable[[], Awaitable[None]]) -> None:
    with contained("carry out", "an eviction"):
        await eviction()


def _is_refusal(error: ApiError) -> bool:
    if error.status == HTTPStatus.TOO_MANY_REQUESTS:
        # The same code asks a client to slow down.
        return "disruption budget" in error.message.lower()
    if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
        return False
    return error.status == HTTPStatus.INTERNAL_SERVER_ERROR or retry_delay(error) is None
