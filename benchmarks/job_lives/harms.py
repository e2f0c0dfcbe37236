"""What befalls a pod through no fault of Berth's. One that has changed since it was seen is spared."""

from collections.abc import Awaitable
from http import HTTPStatus

from benchmarks.job_lives.jobs import DRAINED
from berth.cluster.client import Api, ApiError
from berth.cluster.raw import Json, is_leaving, name_of, namespace_of


def pod_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{namespace_of(pod)}/pods/{name_of(pod)}"


def is_running(pod: Json) -> bool:
    return pod["status"]["phase"] == "Running" and not is_leaving(pod)


async def exit_with(api: Api, pod: Json, code: int) -> None:
    ended = {"state": {"terminated": {"exitCode": code}}, "ready": False, "started": False}
    status = {"phase": "Failed", "containerStatuses": [pod["status"]["containerStatuses"][0] | ended]}
    patch = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}
    await _unless_changed(api.patch(f"{pod_path(pod)}/status", patch))


async def drain(api: Api, pod: Json) -> None:
    mark = {"resourceVersion": pod["metadata"]["resourceVersion"], "annotations": {DRAINED: "true"}}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    if await _unless_changed(api.patch(pod_path(pod), {"metadata": mark})):
        await _unless_changed(api.create(f"{pod_path(pod)}/eviction", eviction))


async def _unless_changed(write: Awaitable[Json]) -> bool:
    try:
        await write
    except ApiError as error:
        if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            raise
        return False
    return True
