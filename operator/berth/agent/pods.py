"""The pods that are bound to this node."""

from collections.abc import Collection
from contextlib import suppress
from http import HTTPStatus
from posixpath import normpath
from typing import NamedTuple

import msgspec

from berth.agent.kubelet import Listing
from berth.agent.mps import SHARED_MEMORY
from berth.api import names
from berth.cluster.client import Api, suppress_status
from berth.cluster.conditions import pod_path
from berth.cluster.gpu_requests import amount_of
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.cluster.watch import list_pages
from berth.placement.model import Pod

PLUGIN_RESOURCES = (names.GPU, names.GPU_SHARE)


class Call(NamedTuple):
    """One `Allocate` that the kubelet makes for a pod."""

    container: str
    resource: str
    amount: int


class LocalPod(NamedTuple):
    pod: Pod
    annotations: dict[str, str]
    # In the kubelet's order: init containers first.
    calls: tuple[Call, ...]
    # The kubelet reports on a pod's containers only once it has admitted it.
    admitted: bool
    pending: bool = False


def read_local(raw: PodObject, scheduler_names: Collection[str]) -> LocalPod:
    calls = tuple(
        Call(container.name, resource, count)
        for container in (*raw.spec.init_containers, *raw.spec.containers)
        for resource in PLUGIN_RESOURCES
        if (count := amount_of(container, resource))
    )
    admitted = bool(raw.status.container_statuses)
    pending = raw.status.phase == "Pending"
    return LocalPod(read_pod(raw, scheduler_names), raw.metadata.annotations, calls, admitted, pending)


class LocalPods:
    def __init__(self, api: Api, node: str, scheduler_names: Collection[str]) -> None:
        self.by_key: dict[str, LocalPod] = {}
        self._api = api
        self._node = node
        self._scheduler_names = scheduler_names

    def apply(self, key: str, raw: PodObject | None) -> None:
        """For the watch."""
        self.by_key.pop(key, None)
        if raw is not None:
            # An amount too large to read is more than any node has, so the kubelet rejects that pod.
            with suppress(ValueError):
                self.by_key[key] = read_local(raw, self._scheduler_names)

    def arriving(self) -> bool:
        """Whether the kubelet has yet to admit or start some pod with cards."""
        return any(each.calls and each.pending for each in self.by_key.values())

    async def current(self, listing: Listing) -> dict[str, LocalPod]:
        """The watch may be behind the kubelet's, so each pod that it could be admitting is read again."""
        pods = dict(self.by_key)
        for key in listing:
            known = pods.get(key)
            if known is None or (known.calls and not known.admitted and not known.pod.finished):
                pods.pop(key, None)
                if fresh := await self.read(key):
                    pods[key] = fresh
        return pods

    async def read_all(self) -> dict[str, LocalPod]:
        pods: dict[str, LocalPod] = {}
        params = {"fieldSelector": f"spec.nodeName={self._node}"}
        async for page in list_pages(self._api, "/api/v1/pods", PodObject, params=params):
            for raw in page.items:
                with suppress(ValueError):
                    local = read_local(raw, self._scheduler_names)
                    pods[local.pod.key] = local
        return pods

    async def with_own_shared_memory(self, pod: Pod) -> set[str]:
        """The containers that have asked for a /dev/shm of their own, or the host's."""
        spec = (await self._api.get(pod_path(pod)))["spec"]
        return {
            container["name"]
            for container in (*spec.get("initContainers", ()), *spec["containers"])
            if spec.get("hostIPC")
            or any(
                normpath(f"/{mount['mountPath'].lstrip('/')}") == SHARED_MEMORY
                for mount in container.get("volumeMounts", ())
            )
        }

    async def read(self, key: str) -> LocalPod | None:
        namespace, _, name = key.partition("/")
        with suppress_status(HTTPStatus.NOT_FOUND):
            body = await self._api.request("GET", f"/api/v1/namespaces/{namespace}/pods/{name}", timeout=5)
            raw = msgspec.json.decode(body, type=PodObject)
            if raw.spec.node_name == self._node:
                return read_local(raw, self._scheduler_names)
        return None
