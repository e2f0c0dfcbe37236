"""One pod from creation to its bind, and the CPU used at rest, while thousands of pods can't be placed."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.report import Figure, medians
from benchmarks.speed import works
from benchmarks.speed.cluster import Live, cpu_part, stored, until_idle
from benchmarks.speed.contenders import Contender, berth, kube_scheduler
from benchmarks.speed.manifests import CARDS, asks
from benchmarks.speed.throughput import NODES, PODS_PER_NODE, fill
from berth.sandbox import admission

_PROBES = 300
_PAUSE_SECONDS = 0.03
_IDLE_SECONDS = 20


async def _load(nodes: int, live: Live) -> None:
    pods = nodes * PODS_PER_NODE
    await fill(nodes, works.whole_cards, live)
    async with live.watching():
        process = await berth(live)
        await live.until(lambda: len(live.progress.bound_at) == pods, "the load to be bound")
    await until_idle(process)
    await asyncio.to_thread(live.sandbox.operator.stop)
    await live.create(works.pod(f"too-large-{number}", asks(gpus=CARDS + 1)) for number in range(pods))
    await live.create(map(works.namespace, ("admitted", "plain")))


async def probe(live: Live, namespace: str, probes: int, resources: dict[str, str]) -> dict[str, float]:
    created_at = {}
    async with live.watching(namespace):
        for number in range(probes):
            pod = works.pod(name := f"probe-{number}", resources, namespace=namespace)
            created_at[name] = time.monotonic()
            await live.api.request("POST", f"/api/v1/namespaces/{namespace}/pods", body=pod)
            await asyncio.sleep(_PAUSE_SECONDS)
            await live.until(partial(live.progress.bound_at.__contains__, name), f"{name} to be bound")
    waits = [1000 * (live.progress.bound_at[name] - began) for name, began in created_at.items()]
    return {f"{namespace} p{part}": float(np.percentile(waits, part)) for part in (50, 99)}


async def _measure(nodes: int, start: Contender, live: Live) -> dict[str, float]:
    plane, part = live.sandbox.plane, nodes / NODES
    async with live.watching():
        process = await start(live)
        await live.until(lambda: len(live.progress.answered) == 2 * nodes * PODS_PER_NODE, "every verdict")
    await until_idle(process, plane.api_server)
    found = {"idle": 100 * await cpu_part(process, max(1, _IDLE_SECONDS * part))}
    probes = max(1, round(_PROBES * part))
    if start is berth:
        found |= await probe(live, "admitted", probes, asks(gpus=1))
        admission.withdraw(plane.client)
        await live.until(partial(admission.withdrawn, plane.client), "admission to be withdrawn")
    return found | await probe(live, "plain", probes, asks(gpus=1))


def measure(runs: int, scale: float) -> Iterator[Figure]:
    nodes = max(1, round(NODES * scale))
    with stored(partial(_load, nodes)) as cluster:
        measures = [partial(_measure, nodes, each) for each in (berth, kube_scheduler)]
        rounds = [[cluster.run(each) for each in measures] for _ in range(runs)]
    ours, theirs = map(medians, zip(*rounds, strict=True))
    yield Figure("kube-scheduler, median", theirs["plain p50"], "ms")
    yield Figure("kube-scheduler, p99", theirs["plain p99"], "ms")
    for title, namespace in (("Berth", "plain"), ("Berth with its two webhooks", "admitted")):
        yield Figure(f"{title}, median", ours[f"{namespace} p50"], "ms")
        yield Figure(f"{title}, p99", ours[f"{namespace} p99"], "ms", at_most=theirs["plain p99"])
    yield Figure("Berth's CPU at rest", ours["idle"], "%", at_most=2)
    yield Figure("kube-scheduler's CPU at rest", theirs["idle"], "%")
