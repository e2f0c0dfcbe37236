"""Whether Berth still runs, and waiting for the parts that are on their way out."""

import asyncio
import time

from berth.api.text import some
from berth.cli.printing import warn
from berth.cluster.client import Api, Json
from berth.cluster.objects import seconds
from berth.cluster.raw import UNFINISHED, dig, key_in
from berth.cluster.served import LEASES

_OURS = {"labelSelector": "app.kubernetes.io/name in (berth,berth-agent)"}
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
# Twice the grace period of the chart's pods.
_PODS_SECONDS = 60
_POLL_SECONDS = 0.25
_NAMES_SHOWN = 3


async def running_parts(api: Api, lease_name: str, *, wait: bool) -> list[str]:
    """Those that would undo an uninstall, in words."""
    registered = bool(await api.list(_WEBHOOKS, {"fieldSelector": "metadata.name=berth"}))
    pods = await _pods(api)
    if wait and pods and not registered and await _are_leaving(api, pods):
        warn("Waiting for Berth's pods to end")
        until = time.monotonic() + _PODS_SECONDS
        while (pods := await _pods(api)) and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
    parts = []
    for lease in await leases(api, lease_name):
        if _seconds_left(lease) > 0 and (not wait or registered or pods or await _is_renewed(api, lease)):
            parts.append(f"{lease['spec']['holderIdentity']} holds Lease {key_in(lease)}")
    if pods:
        parts.append(f"it has pods ({some(sorted(map(key_in, pods)), _NAMES_SHOWN)})")
    if registered:
        parts.append("its admission webhooks are registered")
    return parts


async def leases(api: Api, name: str) -> list[Json]:
    return await api.list(LEASES, {"fieldSelector": f"metadata.name={name}"})


def lease_path(lease: Json) -> str:
    metadata = lease["metadata"]
    return f"/apis/coordination.k8s.io/v1/namespaces/{metadata['namespace']}/leases/{metadata['name']}"


async def _pods(api: Api) -> list[Json]:
    """One that outlasts its grace period is on a lost node, and would be waited for in vain."""
    listed = await api.list("/api/v1/pods", _OURS | {"fieldSelector": UNFINISHED})
    return [pod for pod in listed if not 0 < seconds(pod["metadata"].get("deletionTimestamp")) < time.time()]


async def _are_leaving(api: Api, pods: list[Json]) -> bool:
    """The garbage collector may not have come to them yet."""
    if not all({"deletionTimestamp", "ownerReferences"} & pod["metadata"].keys() for pod in pods):
        return False
    kinds = ("deployments", "daemonsets")
    owners = [each for kind in kinds for each in await api.list(f"/apis/apps/v1/{kind}", _OURS)]
    return all("deletionTimestamp" in each["metadata"] for each in owners)


def _seconds_left(lease: Json) -> float:
    if not dig(lease, "spec", "holderIdentity"):
        return 0
    age = max(0, time.time() - seconds(lease["spec"].get("renewTime")))
    return float(lease["spec"].get("leaseDurationSeconds", 0) - age)


async def _is_renewed(api: Api, lease: Json) -> bool:
    """Helm deletes the leader's rights before it stops, so it can't release its Lease, which must lapse."""
    left = _seconds_left(lease)
    warn(f"Waiting up to {left:.0f} s to see whether Lease {key_in(lease)} is still in use")
    until = time.monotonic() + left
    while time.monotonic() < until:
        await asyncio.sleep(_POLL_SECONDS)
        latest = await api.find(lease_path(lease)) or {}
        if latest.get("spec") != lease["spec"]:
            return _seconds_left(latest) > 0
    return False
