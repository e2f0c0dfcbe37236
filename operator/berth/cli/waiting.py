"""Telling how a workload gets on, and waiting for its end."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import aclosing

from berth.cluster.client import Api, Json
from berth.reports.progress import Progress, State, is_ready, progress_of, serves, setbacks
from berth.reports.workloads import Workload, read_workload, watch_workload
from berth.why.subject import Subject

# A queue, or a job to wait for, may be created just after the job.
_LASTING_SECONDS = 2.0


class Narrator:
    """Writes a line for each change."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._progress: Progress | None = None
        self._setbacks: list[Json] = []

    def tell(self, workload: Workload) -> None:
        progress, past = progress_of(workload), setbacks(workload)
        if self._progress:
            for each in past:
                if each not in self._setbacks:
                    self.say(workload.subject, f"{each['event']}: {each['message']}")
        if progress != self._progress:
            self.say(workload.subject, str(progress))
        self._progress, self._setbacks = progress, past or self._setbacks

    def say(self, subject: Subject, text: str) -> None:
        self._write(f"{time.strftime('%H:%M:%S')} {subject.kind.lower()}/{subject.name} {text}")
        sys.stdout.flush()


async def is_over(api: Api, workload: Workload) -> bool:
    """It has ended, or is refused and still so a moment later."""
    progress = progress_of(workload)
    if progress.state is not State.REFUSED:
        return progress.ended
    await asyncio.sleep(_LASTING_SECONDS)
    return progress_of(await read_workload(api, workload.subject)).state is State.REFUSED


async def wait_for_end(api: Api, subject: Subject, narrator: Narrator) -> bool:
    """Whether it succeeded. A service has no end, so for one it is enough to be ready."""
    async with aclosing(watch_workload(api, subject)) as changes:
        async for workload in changes:
            narrator.tell(workload)
            if await is_over(api, workload):
                break
            if serves(subject.kind) and workload.manifest and is_ready(workload.manifest):
                narrator.say(subject, "Ready")
                return True
    return progress_of(workload).state is State.SUCCEEDED
