"""The operator's memory on a large cluster, and how long admission and the Lease wait while it works."""

import asyncio
import random
import ssl
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import NoReturn

import aiohttp

from benchmarks.report import Figure, medians
from benchmarks.speed.cluster import Live, cpu_seconds, peak_mib, stored, until_idle
from benchmarks.speed.manifests import MIX, PODS_PER_NODE, asks, gpu_node, pod
from berth.admission.webhooks import NAMESPACE
from berth.cluster.client import Json
from berth.cluster.lease import LeaseSettings
from berth.cluster.watch import list_and_watch
from berth.sandbox import pki
from berth.sandbox.process import LOOPBACK, free_port

NODES = 5000
_REPLICAS = 50
_REVIEW_PAUSE = 0.05


async def _fill(nodes: int, live: Live) -> None:
    """Workloads, each with labels and an image of its own."""

    # Each kind gets its exact part of the workloads, so that even a few of them fit.
    apps, chance = -(-nodes * PODS_PER_NODE // _REPLICAS), random.Random(0)
    whole = sum(part for part, _ in MIX)
    kinds = [asked for part, asked in MIX for _ in range(int(apps * part / whole))]
    kinds += [MIX[0][1]] * (apps - len(kinds))
    chance.shuffle(kinds)

    def member(number: int) -> Json:
        app = number // _REPLICAS
        labels = {"app": f"app-{app}", "pod-template-hash": f"{app:010x}", "team": f"team-{app % 100}"}
        resources = asks(**kinds[app])
        return pod(f"app-{app}-{number}", resources, labels=labels, image=f"example.com/app-{app}:1")

    await live.create(map(gpu_node, range(nodes)))
    await live.create(map(member, range(nodes * PODS_PER_NODE)))


class _Renewals:
    """A watch's sink. A renewal is stamped as it is sent, so the API server's own delay is not in it."""

    def __init__(self) -> None:
        self.times: set[float] = set()

    def upsert(self, lease: Json) -> None:
        self.times.add(datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp())

    def delete(self, lease: Json) -> None: ...

    def begin_list(self) -> None: ...

    def end_list(self) -> None: ...

    def longest_delay(self) -> float:
        gaps = (later - earlier for earlier, later in pairwise(sorted(self.times)))
        return max(0, max(gaps, default=0) - LeaseSettings.renew_interval)


async def _review(port: int, certificate: bytes, waits: list[float]) -> NoReturn:
    """Calls the webhook as the API server would, from the moment that it listens."""
    request = {"uid": "probe", "namespace": "default", "object": pod("probe", asks(percent=10))}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    trusting = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=certificate.decode()))
    async with aiohttp.ClientSession(connector=trusting, raise_for_status=True) as session:
        while True:
            began = time.monotonic()
            try:
                async with session.post(f"https://{LOOPBACK}:{port}/mutate-pods", json=review) as answer:
                    await answer.read()
                waits.append(time.monotonic() - began)
            except aiohttp.ClientConnectorError:
                if waits:
                    raise
            await asyncio.sleep(_REVIEW_PAUSE)


async def _measure(pods: int, live: Live) -> dict[str, float]:
    operator, port, folder = live.sandbox.operator, free_port(), live.sandbox.plane.directory / "probed"
    renewals, waits = _Renewals(), list[float]()
    leases = LeaseSettings(namespace=NAMESPACE).collection
    async with live.watching(), asyncio.TaskGroup() as probing:
        probes = [
            probing.create_task(_review(port, pki.write_serving_certificate(folder), waits)),
            probing.create_task(list_and_watch(live.api, leases, dict, renewals)),
        ]
        began = time.monotonic()
        serving = ("--webhook-cert-dir", str(folder), "--webhook-port", str(port))
        await asyncio.to_thread(operator.start, *serving, admit=False)
        loaded = time.monotonic() - began
        await live.until(lambda: len(live.progress.bound_at) == pods, "every pod to be bound")
        seconds = time.monotonic() - began
        await until_idle(operator.process)
        for probe in probes:
            probe.cancel()
    return {
        "memory": peak_mib(operator.process.pid),
        "admission": 1000 * max(waits),
        "lease": 1000 * renewals.longest_delay(),
        "loaded": loaded,
        "seconds": seconds,
        "cpu": cpu_seconds(operator.process),
    }


def _medians(runs: int, nodes: int) -> dict[str, float]:
    with stored(partial(_fill, nodes)) as cluster:
        return medians([cluster.run(partial(_measure, nodes * PODS_PER_NODE)) for _ in range(runs)])


def measure(runs: int, scale: float) -> Iterator[Figure]:
    nodes = max(10, round(NODES * scale))
    full = _medians(runs, nodes)
    yield Figure("Peak memory", full["memory"], "MiB", at_most=1024)
    yield Figure("The slowest answer of admission", full["admission"], "ms", at_most=200)
    yield Figure("The latest renewal of the Lease", full["lease"], "ms", at_most=200)
    yield Figure("From its start until it schedules", full["loaded"], "s")
    yield Figure("From its start until every pod is bound", full["seconds"], "s")
    tenth = _medians(runs, nodes // 10)
    yield Figure(
        "That time, against a tenth of the nodes and pods", full["seconds"] / tenth["seconds"], "x", None, 15
    )
    yield Figure("CPU, against a tenth", full["cpu"] / tenth["cpu"], "x", at_most=15)
    yield Figure("Peak memory, against a tenth", full["memory"] / tenth["memory"], "x", at_most=10)
