"""The faults that meet nodes and pods. Each goes on in the background, and says whom it met."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from functools import partial
from typing import Any, NoReturn

from benchmarks.faults.churn import create, insist
from benchmarks.faults.history import Objects
from benchmarks.faults.work import node_manifests, sort_of
from benchmarks.job_lives.harms import drain, exit_with, is_running, pod_path
from benchmarks.job_lives.jobs import DRAINED, OWN_FAILURE
from berth.api import names
from berth.cluster.client import Api
from berth.cluster.raw import Json, has_ended, name_of

_CORDON_SECONDS = 2
_NOTICE_SECONDS = 2
_WINDOW_SECONDS = 12
_COLLECT_SECONDS = 2
_RESTARTING = ("ranks", "restarting")


class Trouble:
    def __init__(self, api: Api, objects: Objects) -> None:
        self._api = api
        self._objects = objects
        self._background: asyncio.Queue[Coroutine[Any, Any, None]] = asyncio.Queue()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._collect_orphans())
            while True:
                tasks.create_task(await self._background.get())

    async def replace_node(self, position: float, number: int) -> str:
        old = self._busy_node(position)
        await insist(partial(self._api.delete, f"/api/v1/nodes/{old}"))
        for manifest in node_manifests(f"{sort_of(old)}-{number}0"):
            await create(self._api, manifest)
        return old

    async def drain_node(self, position: float) -> str:
        node = self._busy_node(position)
        await self._patch_node(node, {"spec": {"unschedulable": True}})
        pods = self._running(lambda pod: pod["spec"]["nodeName"] == node)
        await asyncio.gather(*(insist(partial(drain, self._api, pod)) for pod in pods))
        self._background.put_nowait(self._uncordon(node))
        return node

    async def crash_pod(self, position: float) -> str:
        if not (pod := self._target(position, bool)):
            return "nobody"
        await insist(partial(exit_with, self._api, pod, OWN_FAILURE))
        return name_of(pod)

    async def announce_window(self, position: float) -> str:
        node, start = self._busy_node(position), int(time.time()) + 1 + _NOTICE_SECONDS
        window = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:%M:%SZ}/{_WINDOW_SECONDS}s"
        await self._patch_node(node, {"metadata": {"annotations": {names.MAINTENANCE: window}}})
        return node

    def _running(self, wanted: Callable[[Json], bool]) -> list[Json]:
        return [pod for pod in self._objects.all("Pod") if is_running(pod) and wanted(pod)]

    def _target(self, position: float, wanted: Callable[[Json], bool]) -> Json | None:
        """Half the time a member of a gang that restarts whole, since few of those run at once."""
        pods = self._running(wanted)
        fragile = [pod for pod in pods if name_of(pod).startswith(_RESTARTING)]
        choices = fragile if fragile and position < 0.5 else pods
        return choices[int(2 * position % 1 * len(choices))] if choices else None

    def _busy_node(self, position: float) -> str:
        nodes = self._objects.by_kind["Node"]
        pod = self._target(position, lambda pod: pod["spec"]["nodeName"] in nodes)
        return str(pod["spec"]["nodeName"]) if pod else min(nodes)

    async def _patch_node(self, node: str, patch: Json) -> None:
        await insist(partial(self._api.patch, f"/api/v1/nodes/{node}", patch))

    async def _uncordon(self, node: str) -> None:
        await asyncio.sleep(_CORDON_SECONDS)
        await self._patch_node(node, {"spec": {"unschedulable": None}})

    async def _collect_orphans(self) -> NoReturn:
        """What Kubernetes' pod garbage collector does after a minute, which is some thirty faults."""
        mark = {"metadata": {"annotations": {DRAINED: "true"}}}
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
        failed = {"status": {"phase": "Failed", "conditions": [condition]}}
        while True:
            await asyncio.sleep(_COLLECT_SECONDS)
            for pod in self._objects.all("Pod"):
                if pod["spec"].get("nodeName") in (None, *self._objects.by_kind["Node"]):
                    continue
                if not has_ended(pod):
                    await insist(partial(self._api.patch, pod_path(pod), mark))
                    await insist(partial(self._api.patch, f"{pod_path(pod)}/status", failed, "strategic"))
                await insist(partial(self._api.delete, pod_path(pod), grace_seconds=0))
