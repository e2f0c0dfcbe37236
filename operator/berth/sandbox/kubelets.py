"""Simulated kubelets: one process that plays out the life of every pod on a simulated node.

Run as `python -m berth.sandbox.kubelets KUBECONFIG`.
"""

import asyncio
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Generic, TypeVar

from msgspec import Struct, field

from berth.api.quantity import parse_duration
from berth.api.text import timestamp
from berth.cluster.client import Api, ApiError, Json, Target, Unreachable, connect
from berth.cluster.watch import list_and_watch
from berth.errors import InvalidField, annotation_field
from berth.sandbox.nodes import SIMULATED

# Annotations on a pod
RUN_FOR: Final = "sandbox.berth.dev/run-for"
OUTCOME: Final = "sandbox.berth.dev/outcome"
TERMINATE_AFTER: Final = "sandbox.berth.dev/terminate-after"
OUTCOME_IF_DELETED: Final = "sandbox.berth.dev/outcome-if-deleted"

_EXIT_CODES = {"Succeeded": 0, "Failed": 1}
_TERMINATED = 143
_WORKERS = 16
_RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


class _Metadata(Struct, rename="camel"):
    name: str
    uid: str
    resource_version: str
    namespace: str = ""
    deletion_grace_period_seconds: int | None = None


class _PodMetadata(_Metadata):
    annotations: dict[str, str] = field(default_factory=dict)


class _Container(Struct):
    name: str
    image: str = ""


class _PodSpec(Struct, rename="camel"):
    node_name: str
    containers: list[_Container]


class _PodStatus(Struct):
    phase: str = "Pending"


class _Pod(Struct):
    metadata: _PodMetadata
    spec: _PodSpec
    status: _PodStatus


class _NodeCondition(Struct):
    type: str
    status: str


class _NodeStatus(Struct):
    conditions: list[_NodeCondition] = []


class _Node(Struct):
    metadata: _Metadata
    status: _NodeStatus = field(default_factory=_NodeStatus)


T = TypeVar("T", _Pod, _Node)


class _Store(Generic[T]):
    """A watch's sink that reports each object's changes and its end, seen or not."""

    def __init__(self, changed: Callable[[T], None], gone: Callable[[T], None]) -> None:
        self.items: dict[str, T] = {}
        self._changed: Callable[[T], None] = changed
        self._gone: Callable[[T], None] = gone
        self._unseen: set[str] = set()

    def begin_list(self) -> None:
        self._unseen = set(self.items)

    def upsert(self, item: T) -> None:
        self.items[item.metadata.uid] = item
        self._unseen.discard(item.metadata.uid)
        self._changed(item)

    def delete(self, item: T) -> None:
        if self.items.pop(item.metadata.uid, None):
            self._gone(item)

    def end_list(self) -> None:
        while self._unseen:
            self.delete(self.items[self._unseen.pop()])


@dataclass(frozen=True)
class _Script:
    """What a pod's annotations tell it to do."""

    run_for: int | None = None
    outcome: str = "Succeeded"
    terminate_after: int = 0
    outcome_if_deleted: str = "Failed"

    @classmethod
    def read(cls, annotations: dict[str, str]) -> "_Script":
        def duration(key: str) -> int | None:
            try:
                return parse_duration(annotations[key]) if key in annotations else None
            except ValueError as error:
                raise InvalidField(annotation_field(key), str(error)) from None

        def phase(key: str, default: str) -> str:
            if (outcome := annotations.get(key, default)) not in _EXIT_CODES:
                raise InvalidField(annotation_field(key), f"{outcome[:40]!r} is not Succeeded or Failed")
            return outcome

        return cls(
            duration(RUN_FOR),
            phase(OUTCOME, "Succeeded"),
            duration(TERMINATE_AFTER) or 0,
            phase(OUTCOME_IF_DELETED, "Failed"),
        )


class Kubelets:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._pods = _Store(self._pod_changed, self._pod_gone)
        self._nodes = _Store(self._node_changed, self._node_gone)
        self._node_uids: dict[str, str] = {}
        self._pods_on: defaultdict[str, set[str]] = defaultdict(set)
        self._since: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()

    async def run(self) -> None:
        bound, simulated = {"fieldSelector": "spec.nodeName!="}, {"labelSelector": SIMULATED}
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(list_and_watch(self._api, "/api/v1/pods", _Pod, self._pods, params=bound))
            tasks.create_task(
                list_and_watch(self._api, "/api/v1/nodes", _Node, self._nodes, params=simulated)
            )
            for _ in range(_WORKERS):
                tasks.create_task(self._work())

    def _pod_changed(self, pod: _Pod) -> None:
        self._pods_on[pod.spec.node_name].add(pod.metadata.uid)
        self._wake(pod.metadata.uid)

    def _pod_gone(self, pod: _Pod) -> None:
        self._pods_on[pod.spec.node_name].discard(pod.metadata.uid)
        self._since.pop(pod.metadata.uid, None)

    def _node_changed(self, node: _Node) -> None:
        if _NodeCondition("Ready", "Unknown") in node.status.conditions:
            # Its kubelet is down.
            self._node_gone(node)
        elif self._node_uids.get(node.metadata.name) != node.metadata.uid:
            self._node_uids[node.metadata.name] = node.metadata.uid
            for uid in self._pods_on[node.metadata.name]:
                self._wake(uid)

    def _node_gone(self, node: _Node) -> None:
        if self._node_uids.get(node.metadata.name) == node.metadata.uid:
            del self._node_uids[node.metadata.name]

    def _wake(self, uid: str) -> None:
        if uid not in self._queued:
            self._queued.add(uid)
            self._queue.put_nowait(uid)

    async def _work(self) -> None:
        while True:
            uid = await self._queue.get()
            self._queued.discard(uid)
            pod = self._pods.items.get(uid)
            if pod is None or pod.spec.node_name not in self._node_uids:
                continue
            try:
                await self._advance(pod)
            except (ApiError, Unreachable) as error:
                # A conflict or a missing pod means that the watch is about to tell us more.
                if not isinstance(error, ApiError) or error.status not in (404, 409):
                    log.warning("%s: %s", _path(pod), error)
                    asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._wake, uid)

    async def _advance(self, pod: _Pod) -> None:
        """Take the pod's next step, if it is due. Each write comes back through the watch."""
        grace = pod.metadata.deletion_grace_period_seconds
        if pod.status.phase in _EXIT_CODES:
            if grace:
                await self._api.delete(_path(pod), grace_seconds=0, uid=pod.metadata.uid)
            return
        try:
            script = _Script.read(pod.metadata.annotations)
        except InvalidField as error:
            refusal = {"reason": "InvalidAnnotation", "message": str(error)}
            await self._report(pod, _ended(pod, "Failed", 1) | refusal)
            return
        if grace is not None:
            if self._due(pod, "terminating", min(grace, script.terminate_after)):
                outcome = script.outcome_if_deleted
                await self._report(pod, _ended(pod, outcome, _TERMINATED if outcome == "Failed" else 0))
        elif pod.status.phase != "Running":
            await self._report(pod, _running(pod))
        elif script.run_for is not None and self._due(pod, "running", script.run_for):
            await self._report(pod, _ended(pod, script.outcome, _EXIT_CODES[script.outcome]))

    def _due(self, pod: _Pod, stage: str, seconds: float) -> bool:
        """Whether it has been in this stage that long. If not, it is woken then."""
        now = time.monotonic()
        left = self._since[pod.metadata.uid].setdefault(stage, now) + seconds - now
        if left > 0:
            asyncio.get_running_loop().call_later(left, self._wake, pod.metadata.uid)
        return left <= 0

    async def _report(self, pod: _Pod, status: Json) -> None:
        # The version keeps a stale view from reviving a pod that has ended.
        body = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        await self._api.patch(f"{_path(pod)}/status", body, "strategic")


def _path(pod: _Pod) -> str:
    return f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"


def _now() -> str:
    return timestamp(time.time())


def _running(pod: _Pod) -> Json:
    return _status(pod, "Running", {"running": {"startedAt": _now()}}) | {"startTime": _now()}


def _ended(pod: _Pod, phase: str, exit_code: int) -> Json:
    end = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed", "finishedAt": _now()}
    return _status(pod, phase, {"terminated": end})


def _status(pod: _Pod, phase: str, state: Json) -> Json:
    ready = phase == "Running"
    conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    container = {"state": state, "ready": ready, "started": ready, "restartCount": 0, "imageID": ""}
    return {
        "phase": phase,
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": _now()}
            for kind, holds in conditions.items()
        ],
        "containerStatuses": [
            container | {"name": each.name, "image": each.image} for each in pod.spec.containers
        ],
    }


async def _serve(kubeconfig: Path) -> None:
    async with connect(Target(kubeconfig)) as api:
        await Kubelets(api).run()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_serve(Path(sys.argv[1])))
