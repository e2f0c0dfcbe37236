"""From a Job's last pod ending to the next Job's pods being bound, with the real Job controller."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import median

from msgspec import Struct, field

from benchmarks.report import Figure, medians
from benchmarks.speed import manifests
from benchmarks.speed.cluster import Live, cpu_seconds, on_fresh_cluster, peak_mib, until_idle
from berth.api import names
from berth.api.kinds import JOB_QUEUE, POD_GROUP
from berth.cli import submission
from berth.cluster.client import Json
from berth.cluster.watch import list_and_watch

RUNNING, WAITING, QUEUES = 400, 600, 4
_PODS = "/api/v1/namespaces/default/pods"
_PODS_IN_A_JOB = 2
_RELEASES = 30
_PAUSE_SECONDS = 1.0
_MOST_SECONDS = 0.5
_MOST_CPU_SECONDS = 0.1


class _Metadata(Struct):
    name: str
    labels: dict[str, str] = field(default_factory=dict)


class _Spec(Struct, rename="camel"):
    node_name: str = ""


class _Status(Struct, rename="camel"):
    phase: str = ""
    queue_position: int | None = None


class _Seen(Struct):
    """The little that is needed of a pod or a PodGroup."""

    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class Watched:
    """The sink of both watches."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self.bound_at: dict[str, float] = {}
        # By Job.
        self.running: defaultdict[str, set[str]] = defaultdict(set)
        self.in_line: set[str] = set()
        self.group_writes = 0

    def upsert(self, item: _Seen) -> None:
        name = item.metadata.name
        now = self._live.progress.last_change = time.monotonic()
        if (job := item.metadata.labels.get("job-name")) is None:
            self.group_writes += 1
            (self.in_line.add if item.status.queue_position else self.in_line.discard)(name)
        elif item.spec.node_name:
            self.bound_at.setdefault(name, now)
            (self.running[job].add if item.status.phase == "Running" else self.running[job].discard)(name)

    def delete(self, item: _Seen) -> None: ...

    def begin_list(self) -> None: ...

    def end_list(self) -> None: ...

    def whole_jobs(self) -> list[str]:
        return sorted(job for job, pods in self.running.items() if len(pods) == _PODS_IN_A_JOB)

    def has_bound(self, pods: int) -> bool:
        return len(self.bound_at) >= pods

    async def run(self) -> None:
        paths = (_PODS, POD_GROUP.path())
        await asyncio.gather(*(list_and_watch(self._live.api, path, _Seen, self) for path in paths))


def objects(nodes: int, jobs: int, *, declared: bool) -> Iterator[Json]:
    yield from map(manifests.gpu_node, range(nodes))
    for number in range(QUEUES):
        metadata = {"name": f"queue-{number}"}
        yield {"apiVersion": names.API_VERSION, "kind": JOB_QUEUE.kind, "metadata": metadata, "spec": {}}
    for number in range(jobs):
        ask = submission.Submission(
            name=f"job-{number:05}",
            namespace="default",
            image=manifests.IMAGE,
            queue=f"queue-{number % QUEUES}",
            workers=_PODS_IN_A_JOB,
            gpus=1,
            runtime=f"{60 + number * 7 % 120}m" if declared else None,
        )
        yield submission.manifests(ask)[0]


async def release_some(live: Live, seen: Watched, releases: int) -> dict[str, float]:
    """The CPU is all that the operator uses, in the pauses too: its estimates and status writes count."""
    operator, seconds = live.sandbox.operator.process, []
    cpu, writes = cpu_seconds(operator), seen.group_writes
    for job in random.Random(0).sample(seen.whole_jobs(), releases):
        bound = len(seen.bound_at)
        for pod in sorted(seen.running[job]):
            began = time.monotonic()
            await live.api.patch(f"{_PODS}/{pod}/status", {"status": {"phase": "Succeeded"}})
        await live.until(partial(seen.has_bound, bound + _PODS_IN_A_JOB), "the next Job's pods")
        seconds.append(max(seen.bound_at.values()) - began)
        await asyncio.sleep(_PAUSE_SECONDS)
    return {
        "median": median(seconds),
        "longest": max(seconds),
        "cpu": (cpu_seconds(operator) - cpu) / releases,
        "writes": (seen.group_writes - writes) / releases,
        "memory": peak_mib(operator.pid),
    }


async def _measure(scale: float, live: Live, *, declared: bool) -> dict[str, float]:
    nodes = max(1, round(RUNNING * scale * _PODS_IN_A_JOB / manifests.CARDS))
    running = nodes * manifests.CARDS // _PODS_IN_A_JOB
    releases = min(_RELEASES, running)
    waiting, seen = round(WAITING * scale) + releases, Watched(live)
    await live.create(objects(nodes, running + waiting, declared=declared))
    watches = asyncio.create_task(seen.run())
    try:
        await asyncio.to_thread(live.sandbox.operator.start)
        await live.until(
            lambda: (len(seen.whole_jobs()), len(seen.in_line)) == (running, waiting),
            "every Job to run or to have its position",
        )
        await until_idle(live.sandbox.operator.process, live.sandbox.plane.api_server)
        return await release_some(live, seen, releases)
    finally:
        watches.cancel()


def measure(runs: int, scale: float) -> Iterator[Figure]:
    for title, declared in (("No run times", False), ("Declared run times", True)):
        found = medians([on_fresh_cluster(partial(_measure, scale, declared=declared)) for _ in range(runs)])
        yield Figure(
            f"{title}: until the next Job is bound, median", found["median"], "s", at_most=_MOST_SECONDS
        )
        yield Figure("  longest", found["longest"], "s")
        yield Figure("  the operator's CPU for each", found["cpu"], "s", at_most=_MOST_CPU_SECONDS)
        yield Figure("  writes to PodGroups for each", found["writes"])
        yield Figure("  the operator's memory", found["memory"], "MiB")
