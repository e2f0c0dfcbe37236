"""One pod from creation to its bind, behind every kind of backlog at once while other pods keep ending."""

import asyncio
from collections.abc import Iterator
from functools import partial
from itertools import count

from benchmarks.report import Figure, medians
from benchmarks.speed import works
from benchmarks.speed.backlog import NODES, distinct
from benchmarks.speed.cluster import Live, cpu_seconds, stored, until_idle
from benchmarks.speed.contenders import berth
from benchmarks.speed.latency import probe
from benchmarks.speed.manifests import CARDS, RACK, asks, gpu_node, pod
from berth.api import names
from berth.cluster.client import Json

_PROBES = 300
_ENDINGS_PER_SECOND = 5
_SPARE = {"key": "spare", "effect": "NoSchedule"}
_NO_RACK = [5] * 11 + [4] * 20


def _bound(name: str, resources: dict[str, str], node: int, namespace: str = "default") -> Json:
    return pod(name, resources, namespace=namespace, scheduler="another", nodeName=f"node-{node:04}")


async def _load(scale: float, live: Live) -> None:
    """Some nodes are full, and the others are open only to the gang that fits no rack."""
    spare = (gpu_node(NODES + n) | {"spec": {"taints": [_SPARE]}} for n in range(round(640 * scale)))
    await live.create(
        [*map(gpu_node, range(NODES)), *spare, *map(works.namespace, ("idle", "busy", "ending"))]
    )
    await live.create(_bound(f"holder-{n}", asks(gpus=CARDS), n) for n in range(NODES))
    # Enough for the time that the probes take if each is slow.
    await live.create(_bound(f"ending-{n}", asks(cpu=1), n % NODES, "ending") for n in range(2 * _PROBES))


def _job(name: str, queue: str, resources: dict[str, str]) -> Json:
    template = {"spec": pod(name, resources, restartPolicy="Never")["spec"]}
    metadata = {"name": name, "namespace": "default", "labels": {names.QUEUE: queue}}
    spec = {"suspend": True, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _backlog(scale: float) -> Iterator[Json]:
    pods, gangs, quotas, jobs, queues = (range(round(n * scale) or 1) for n in (3000, 1000, 1000, 3000, 40))
    yield from (works.namespace(f"team-{n}") for n in quotas)
    for n in quotas:
        yield works.own("ElasticQuota", {"name": f"team-{n}"}, namespaces=[f"team-{n}"], max={names.GPU: 1})
    yield from (works.own("JobQueue", {"name": f"queue-{n}"}) for n in queues)
    yield from (
        works.own("PodGroup", {"name": f"gang-{n}", "namespace": "default"}, minMember=2) for n in gangs
    )
    by_rack = {"minMember": len(_NO_RACK), "topology": {"required": [RACK]}}
    yield works.own("PodGroup", {"name": "no-rack", "namespace": "default"}, **by_rack)
    for n, gpus in enumerate(_NO_RACK):
        yield pod(f"no-rack-{n}", asks(gpus=gpus), labels={names.POD_GROUP: "no-rack"}, tolerations=[_SPARE])
    yield from (pod(f"distinct-{n}", distinct(n, gpus=1)) for n in pods)
    for n in range(2 * len(gangs)):
        yield pod(f"member-{n}", asks(gpus=2), labels={names.POD_GROUP: f"gang-{n // 2}"})
    yield from (pod(f"over-{n}", asks(gpus=2), namespace=f"team-{n}") for n in quotas)
    yield from (_job(f"job-{n}", f"queue-{n % len(queues)}", distinct(n, gpus=4)) for n in jobs)


async def _end_pods(live: Live, numbers: Iterator[int]) -> None:
    while (number := next(numbers)) < 2 * _PROBES:
        path = f"/api/v1/namespaces/ending/pods/ending-{number}"
        ending = live.api.request("DELETE", path, params={"gracePeriodSeconds": 0})
        await asyncio.gather(ending, asyncio.sleep(1 / _ENDINGS_PER_SECOND))


async def _measure(scale: float, live: Live) -> dict[str, float]:
    plane, probes = live.sandbox.plane, max(1, round(_PROBES * min(1, scale)))
    process = await berth(live)
    await until_idle(process, plane.api_server)
    found = await probe(live, "idle", probes, asks(cpu=1))
    await live.create(_backlog(scale))
    await until_idle(process, plane.api_server, plane.controller_manager)
    numbers, before = count(), cpu_seconds(process)
    ending = asyncio.create_task(_end_pods(live, numbers))
    try:
        found |= await probe(live, "busy", probes, asks(cpu=1))
    finally:
        ending.cancel()
    return found | {"cpu": 1000 * (cpu_seconds(process) - before) / (probes + next(numbers))}


def measure(runs: int, scale: float) -> Iterator[Figure]:
    with stored(partial(_load, scale)) as cluster:
        found = medians([cluster.run(partial(_measure, scale)) for _ in range(runs)])
    for title, namespace in (("With no backlog", "idle"), ("Behind the backlogs", "busy")):
        yield Figure(f"{title}, median", found[f"{namespace} p50"], "ms")
        yield Figure(f"{title}, p99", found[f"{namespace} p99"], "ms")
    yield Figure("  against none", found["busy p99"] / found["idle p99"], "x", at_most=3)
    yield Figure("The operator's CPU for a pod that comes or ends", found["cpu"], "ms")
