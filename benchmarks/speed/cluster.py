"""A real control plane that starts from the same stored objects for every contender."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import groupby
from pathlib import Path

from benchmarks.progress import Progress, WatchedPod, create_all
from berth.cluster.client import Api, Json, Target, connect
from berth.cluster.watch import list_and_watch
from berth.errors import BerthError
from berth.sandbox.cluster import Sandbox, run_sandbox
from berth.sandbox.process import Process

_STALL_SECONDS = 300
# A process that uses less than this part of a core for a second has nothing left to do.
_IDLE = 0.1


def cpu_seconds(process: Process) -> float:
    process.check()
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int | None) -> float:
    """Not from getrusage, where a child starts with its parent's peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def cpu_part(process: Process, seconds: float) -> float:
    before = cpu_seconds(process)
    await asyncio.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds


async def until_idle(*processes: Process) -> None:
    deadline = time.monotonic() + _STALL_SECONDS
    while max(await asyncio.gather(*(cpu_part(each, 1) for each in processes))) > _IDLE:
        if time.monotonic() > deadline:
            raise BerthError(f"{' or '.join(each.name for each in processes)} never came to rest")


class Live:
    def __init__(self, sandbox: Sandbox, api: Api) -> None:
        self.sandbox = sandbox
        self.api = api
        self.progress = Progress()

    async def create(self, manifests: Iterable[Json]) -> None:
        """In order of kind and namespace, as they are given."""
        for (version, kind, namespace), alike in groupby(manifests, _collection):
            if namespace:
                await asyncio.to_thread(self.sandbox.plane.wait_for_controllers, namespace)
            await create_all(self.api, await self.api.path_of(version, kind, None, namespace), alike)

    async def until(self, done: Callable[[], bool], what: str) -> None:
        self.progress.last_change = time.monotonic()
        while not done():
            self.sandbox.check()
            if self.progress.quiet_for() > _STALL_SECONDS:
                raise BerthError(f"stalled while waiting for {what}")
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def watching(self, namespace: str = "") -> AsyncIterator[None]:
        self.progress = Progress()
        path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
        watch = asyncio.create_task(list_and_watch(self.api, path, WatchedPod, self.progress))
        try:
            await self.until(lambda: self.progress.listed or watch.done(), "the list of pods")
            yield
        finally:
            watch.cancel()


def _collection(manifest: Json) -> tuple[str, str, str | None]:
    return manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace")


class Stored:
    """What etcd holds once `fill` has run."""

    def __init__(self, directory: Path, fill: Callable[[Live], Awaitable[None]]) -> None:
        self._data = directory / "etcd"
        _run(directory, fill)

    def run(self, measure: Callable[[Live], Awaitable[dict[str, float]]]) -> dict[str, float]:
        found: dict[str, float] = {}

        async def at_rest(live: Live) -> None:
            plane = live.sandbox.plane
            await until_idle(plane.api_server, plane.controller_manager)
            found.update(await measure(live))

        with _scratch() as directory:
            shutil.copytree(self._data, directory / "etcd")
            _run(directory, at_rest)
        return found


@contextmanager
def stored(fill: Callable[[Live], Awaitable[None]]) -> Iterator[Stored]:
    with _scratch() as directory:
        yield Stored(directory, fill)


def on_fresh_cluster(measure: Callable[[Live], Awaitable[dict[str, float]]]) -> dict[str, float]:
    """With simulated kubelets, so that pods run."""
    found: dict[str, float] = {}

    async def act(live: Live) -> None:
        found.update(await measure(live))

    with _scratch() as directory:
        _run(directory, act, kubelets=True)
    return found


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as directory:
        yield Path(directory)


def _run(directory: Path, act: Callable[[Live], Awaitable[None]], *, kubelets: bool = False) -> None:
    async def connected(sandbox: Sandbox) -> None:
        async with connect(Target(sandbox.plane.kubeconfig)) as api:
            await act(Live(sandbox, api))

    with run_sandbox(directory, kubelets=kubelets, operator=False) as sandbox:
        asyncio.run(connected(sandbox))
        # Killed, it could lose its last writes, since it doesn't sync them.
        sandbox.plane.api_server.kill()
        sandbox.plane.etcd.stop()
