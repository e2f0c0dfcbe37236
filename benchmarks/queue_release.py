"""How soon a freed slot releases the next Job while thousands wait, on a real control plane.

python -m benchmarks.queue_release [--jobs 5000] [--releases 20] [--pause 2]
"""

import argparse
import asyncio
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct, field

from benchmarks.progress import create_all
from benchmarks.replay_openb import NODES, PODS
from benchmarks.report import exit_with
from berth.api import names
from berth.api.kinds import JOB_QUEUE, POD_GROUP
from berth.cli.submission import Submission, manifests
from berth.cluster.client import Api, Target, connect
from berth.cluster.watch import list_and_watch
from berth.errors import BerthError
from berth.sandbox.cluster import Sandbox, run_sandbox
from berth.sandbox.nodes import managed_node

JOBS = "/apis/batch/v1/namespaces/default/jobs"
QUEUE = "main"
SLOTS = 8
TARGET_SECONDS = 1.0
STALL_SECONDS = 180.0
# The operator makes a forecast once for this many jobs a second, so its writes can come that late.
FORECAST_RATE = 250


class _Metadata(Struct, rename="camel"):
    name: str
    resource_version: str


class _Spec(Struct):
    suspend: bool = False


class _Status(Struct, rename="camel"):
    phase: str = ""
    queue_position: int | None = None


class Seen(Struct):
    """The little that is needed of a Job, a pod, a PodGroup or a JobQueue."""

    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class Tally:
    """A watch's sink: it counts writes, and notes since when each object has passed a test."""

    def __init__(self, test: Callable[[Seen], bool]) -> None:
        self.passing: dict[str, float] = {}
        self.writes = 0
        self.last_write = time.monotonic()
        self._test = test
        self._versions: dict[str, str] = {}

    def upsert(self, item: Seen) -> None:
        name, version = item.metadata.name, item.metadata.resource_version
        if self._versions.get(name) != version:
            self._versions[name], self.last_write = version, time.monotonic()
            self.writes += 1
            if self._test(item):
                self.passing.setdefault(name, self.last_write)
            else:
                self.passing.pop(name, None)

    def delete(self, item: Seen) -> None:
        raise BerthError(f"{item.metadata.name} was deleted during the benchmark")

    def begin_list(self) -> None: ...

    def end_list(self) -> None: ...


class Run:
    def __init__(self, sandbox: Sandbox, api: Api, waiting: int) -> None:
        self._sandbox = sandbox
        self._api = api
        self._waiting = waiting
        self._released = Tally(lambda job: not job.spec.suspend)
        self._running = Tally(lambda pod: pod.status.phase == "Running")
        self._in_line = Tally(lambda group: group.status.queue_position is not None)
        self._queues = Tally(lambda queue: True)
        self._tallies = {
            JOBS: self._released,
            PODS: self._running,
            POD_GROUP.path(): self._in_line,
            JOB_QUEUE.path(): self._queues,
        }
        self.watches = [
            asyncio.create_task(list_and_watch(api, path, Seen, tally))
            for path, tally in self._tallies.items()
        ]

    @property
    def status_writes(self) -> int:
        return self._in_line.writes + self._queues.writes

    async def fill(self) -> float:
        """Start the operator. Returns how long it took to give every waiting job its position."""
        began = time.monotonic()
        await asyncio.to_thread(self._sandbox.operator.start, admit=False)
        await self._until(lambda: len(self._in_line.passing) == self._waiting, "every job's position")
        await self._until(lambda: len(self._running.passing) == SLOTS, "the first jobs to run")
        return time.monotonic() - began

    async def release(self) -> float:
        """From before the pod's status is sent until the watch shows the next Job unsuspended."""
        pod, before = next(iter(self._running.passing)), len(self._released.passing)
        began = time.monotonic()
        await self._api.patch(f"{PODS}/{pod}/status", {"status": {"phase": "Succeeded"}})
        await self._until(lambda: len(self._released.passing) > before, "a release")
        running = self._running.passing
        await self._until(lambda: pod not in running and len(running) == SLOTS, "the released job to run")
        if len(self._released.passing) != before + 1:
            raise BerthError("one freed slot released several jobs")
        return max(self._released.passing.values()) - began

    async def settle(self) -> None:
        seconds = 3 + self._waiting / FORECAST_RATE
        await self._until(lambda: self._quiet_for() > seconds, "the writes to end", STALL_SECONDS + seconds)

    def _quiet_for(self) -> float:
        return time.monotonic() - max(tally.last_write for tally in self._tallies.values())

    async def _until(self, done: Callable[[], bool], what: str, patience: float = STALL_SECONDS) -> None:
        while not done():
            self._sandbox.check()
            for watch in filter(asyncio.Task.done, self.watches):
                watch.result()
            if self._quiet_for() > patience:
                raise BerthError(f"stalled while waiting for {what}")
            await asyncio.sleep(0.02)


async def populate(api: Api, jobs: int) -> None:
    queue = {"apiVersion": names.API_VERSION, "kind": JOB_QUEUE.kind, "metadata": {"name": QUEUE}, "spec": {}}
    await api.create(JOB_QUEUE.path(), queue)
    await api.create(NODES, managed_node("gpu-1", ["80Gi"] * SLOTS, model="H100"))
    # They declare a time, so that estimates are made and written too.
    asks = (
        Submission(name=f"job-{number:05}", image="example.com/train:1", queue=QUEUE, gpus=1, runtime="1h")
        for number in range(jobs)
    )
    await create_all(api, JOBS, (manifests(ask)[0] for ask in asks))


def memory_mib(pid: int | None, figure: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{figure}:\s+(\d+) kB", status)[0]) / 1024


async def measure(sandbox: Sandbox, waiting: int, releases: int, pause: float) -> bool:
    async with connect(Target(sandbox.plane.kubeconfig)) as api:
        # Enough that as many still wait at the last release.
        await populate(api, SLOTS + waiting + releases)
        run, times = Run(sandbox, api, waiting + releases), []
        try:
            seconds = await run.fill()
            print(
                f"Queued     {waiting + releases:,} Jobs, {seconds:.0f} s after the operator's start",
                flush=True,
            )
            await run.settle()
            before = run.status_writes
            # No settling in between: some releases should meet a forecast and its writes.
            for _ in range(releases):
                times.append(await run.release())
                await asyncio.sleep(pause)
            await run.settle()
        finally:
            for watch in run.watches:
                watch.cancel()
    now, peak = (memory_mib(sandbox.operator.process.pid, figure) for figure in ("VmRSS", "VmHWM"))
    median, longest = statistics.median(times), max(times)
    print(
        f"Release    median {median:.3f} s, max {longest:.3f} s of {releases} (target {TARGET_SECONDS:g} s)"
    )
    print(
        f"Writes     {(run.status_writes - before) / releases:.1f} a release, to PodGroups and the JobQueue"
    )
    print(f"Memory     {now:.0f} MiB resident in the operator, {peak:.0f} MiB at its peak")
    return longest <= TARGET_SECONDS


def main(arguments: Sequence[str] | None = None) -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.queue_release", description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000, help="how many wait")
    parser.add_argument("--releases", type=int, default=20, help="how many slots to free, one by one")
    parser.add_argument("--pause", type=float, default=2.0, metavar="SECONDS", help="between releases")
    options = parser.parse_args(arguments)
    if options.jobs < 1 or options.releases < 1 or not 0 <= options.pause < STALL_SECONDS:
        parser.error(f"--jobs and --releases must be at least 1, and --pause from 0 to {STALL_SECONDS:g}")
    with (
        tempfile.TemporaryDirectory(prefix="berth-queue-") as directory,
        run_sandbox(Path(directory), operator=False) as sandbox,
    ):
        return asyncio.run(measure(sandbox, options.jobs, options.releases, options.pause))


if __name__ == "__main__":
    exit_with(main)
