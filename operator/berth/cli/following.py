"""Following a workload to its end: its progress, and the logs of all its pods."""

import asyncio
import re
import sys
from collections.abc import Iterator
from contextlib import aclosing
from http import HTTPStatus
from typing import NamedTuple

from berth.cli.printing import note, say, warn
from berth.cli.waiting import Narrator, is_over
from berth.cluster.client import Api, ApiError, Json, Unreachable
from berth.cluster.pod_logs import Log, LogReader, open_logs
from berth.cluster.raw import dig, name_of, namespace_of, uid_of
from berth.errors import BerthError
from berth.reports.progress import State, container_statuses, progress_of, setbacks
from berth.reports.workloads import Workload, read_workload, watch_workload
from berth.why.subject import Subject

_RETRY_SECONDS = 1.0
# Once the job has ended, how long its streams get to end by themselves.
_DRAIN_SECONDS = 2.0
# A sweep may have thousands of ended pods.
_WHOLE_READS = 16
# A stream of an ended container is given up after this many failures in a row.
_TRIES = 3
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


class _Run(NamedTuple):
    pod_uid: str
    container: str
    # The container's restarts before it.
    number: int


async def follow_job(
    api: Api, subject: Subject, *, container: str | None = None, tail: int | None = None
) -> bool:
    """Print its pods' logs until it ends, and its progress on standard error. Says whether it succeeded."""
    narrator = Narrator(warn)
    async with open_logs(api) as reader, aclosing(watch_workload(api, subject)) as changes:
        streams = _Streams(reader, container, tail)
        try:
            async with asyncio.TaskGroup() as tasks:
                async for workload in changes:
                    streams.follow(workload, tasks)
                    if await is_over(api, workload):
                        break
                    narrator.tell(workload)
                await streams.finish(tasks)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    narrator.tell(workload)
    return progress_of(workload).state is State.SUCCEEDED


async def print_logs(api: Api, subject: Subject, *, container: str | None, tail: int | None) -> bool:
    """What its pods have logged so far, pod by pod. Says whether all of it could be read."""
    workload = await read_workload(api, subject)
    for each in setbacks(workload)[-1:]:
        note(f"{each['event'].lower()} at {each['time']}; the logs of deleted pods are gone")
    async with open_logs(api) as reader:
        streams = _Streams(reader, container, tail)
        if not (runs := streams.add(workload)):
            if lacking := streams.lacking():
                raise BerthError(lacking)
            note(f"no container has a log. {progress_of(workload)}")
        return all([await streams.read(run, follow=False) for run in runs])


class _Streams:
    def __init__(self, reader: LogReader, container: str | None, tail: int | None) -> None:
        self._reader = reader
        self._container = container
        self._tail = tail
        self._pods: dict[str, Json] = {}
        self._logs: dict[_Run, tuple[str, Log]] = {}
        self._tasks: dict[_Run, asyncio.Task[None]] = {}
        self._troubles: dict[_Run, str] = {}
        self._turns = asyncio.Semaphore(_WHOLE_READS)
        self._warned = False

    def add(self, workload: Workload) -> list[_Run]:
        """The runs of containers that have begun since the last call."""
        self._pods = {uid_of(pod): pod for pod in workload.pods}
        new = []
        for pod in workload.pods:
            for run in _runs_of(pod):
                if run not in self._logs and self._container in (None, run.container):
                    prefix = name_of(pod) + f"/{run.container}" * (len(_containers(pod)) > 1)
                    log = Log(namespace_of(pod), name_of(pod), run.container, self._tail)
                    self._logs[run] = prefix + f" #{run.number + 1}" * bool(run.number), log
                    new.append(run)
        # What starts later is shown from its first line.
        self._tail = None
        return new

    def lacking(self) -> str:
        """Says so if no pod has the container that was asked for."""
        known = sorted({each["name"] for pod in self._pods.values() for each in _containers(pod)})
        absent = self._container and known and self._container not in known
        return f"--container: its pods have no {self._container}, only {', '.join(known)}" if absent else ""

    def follow(self, workload: Workload, tasks: asyncio.TaskGroup) -> None:
        self._tasks = {run: task for run, task in self._tasks.items() if not task.done()}
        for run in self.add(workload):
            if (before := run._replace(number=run.number - 1)) in self._tasks:
                # The status lags, so that stream may have been opened again on this run already.
                self._tasks[before].cancel()
                self._tasks[before] = tasks.create_task(self._keep_reading(before))
                read, log = self._logs[before][1], self._logs[run][1]
                log.last, log.at_last = read.last, read.at_last
            self._tasks[run] = tasks.create_task(self._keep_reading(run))
        # A later stage may have it.
        if not (self._logs or self._warned) and (lacking := self.lacking()):
            self._warned = True
            note(lacking)

    async def finish(self, tasks: asyncio.TaskGroup) -> None:
        """Some containers outlive their job, so their streams are cut, and read once more to the end."""
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_DRAIN_SECONDS)
        for run, task in self._tasks.items():
            if task.cancel() and run.pod_uid in self._pods:
                tasks.create_task(self._read_whole(run))

    async def read(self, run: _Run, *, follow: bool) -> bool:
        """Whether the stream came to its end."""
        prefix, log = self._logs[run]
        previous = run.number < self._status(run).get("restartCount", 0)
        try:
            async with aclosing(self._reader.lines(log, follow=follow, previous=previous)) as lines:
                async for line in lines:
                    # A progress bar redraws its line, and only the last drawing counts.
                    shown = line.rstrip("\r").rpartition("\r")[2]
                    say(f"[{prefix}] {_COLOURS.sub('', shown).expandtabs()}")
                    sys.stdout.flush()
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN:
                raise
            resumes = follow and (isinstance(error, Unreachable) or error.status == HTTPStatus.NOT_FOUND)
            if not resumes and self._troubles.get(run) != str(error):
                self._troubles[run] = str(error)
                note(f"can't read the log of {prefix}: {error}")
            return False
        return True

    async def _read_whole(self, run: _Run) -> bool:
        async with self._turns:
            return await self.read(run, follow=False)

    async def _keep_reading(self, run: _Run) -> None:
        """A stream may end while its container runs on, so only one that began after the end is the last."""
        failures = 0
        # The kubelet keeps a container's last two runs.
        while (status := self._status(run)) and status.get("restartCount", 0) <= run.number + 1:
            over = run.number < status.get("restartCount", 0) or not dig(status, "state", "running")
            if await (self._read_whole(run) if over else self.read(run, follow=True)):
                if over:
                    return
            elif over and (failures := failures + 1) == _TRIES:
                return
            await asyncio.sleep(_RETRY_SECONDS)

    def _status(self, run: _Run) -> Json:
        statuses = container_statuses(self._pods.get(run.pod_uid, {}))
        return next((each for each in statuses if each["name"] == run.container), {})


def _containers(pod: Json) -> list[Json]:
    return [*dig(pod, "spec", "initContainers", default=()), *pod["spec"]["containers"]]


def _runs_of(pod: Json) -> Iterator[_Run]:
    """Those that have a log. A container that waits to be restarted still has the count of its last run."""
    for status in container_statuses(pod):
        restarts, ran_before = status.get("restartCount", 0), dig(status, "lastState", "terminated")
        started = dig(status, "state", "waiting") is None and bool(status.get("state"))
        if started and ran_before and restarts:
            yield _Run(uid_of(pod), status["name"], restarts - 1)
        if started or ran_before:
            yield _Run(uid_of(pod), status["name"], restarts)
