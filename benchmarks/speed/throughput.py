"""How fast waiting pods are bound, by Berth, by kube-scheduler and by a loop that only binds."""

import asyncio
from collections.abc import Iterator
from functools import partial

from benchmarks.report import Figure, medians
from benchmarks.speed import works
from benchmarks.speed.cluster import Live, cpu_seconds, stored, until_idle
from benchmarks.speed.contenders import DEFAULT_SCHEDULER, Contender, berth, kube_scheduler
from benchmarks.speed.manifests import gpu_node
from berth.admission.webhooks import policies, serving
from berth.api import names
from berth.errors import BerthError
from tests.support.auditor import audit

NODES = 1000
PODS_PER_NODE = 5
_IN_FLIGHT = 32
_OTHER_WORKS = {
    "Gangs of 8 under 100 quotas": works.gangs,
    "Shares": works.shares,
    "Anti-affinity and spread": works.kept_apart,
}


async def fill(nodes: int, work: works.Work, live: Live) -> None:
    await live.create([*map(gpu_node, range(nodes)), *work(nodes * PODS_PER_NODE)])
    # As wherever the chart is installed. The API server checks each contender's binds against them.
    await live.create(serving(each, (names.SCHEDULER, DEFAULT_SCHEDULER)) for each in policies())


async def schedule(pods: int, start: Contender, live: Live) -> dict[str, float]:
    async with live.watching():
        process = await start(live)
        await live.until(lambda: len(live.progress.bound_at) == pods, f"{process.name} to bind every pod")
    # Its CPU counts from its start until its last Event is written.
    await until_idle(process, live.sandbox.plane.api_server)
    found = {"rate": pods / live.progress.seconds(), "cpu": cpu_seconds(process)}
    events = await live.api.list("/api/v1/events", {"fieldSelector": "reason=Scheduled"})
    if start is berth and (
        faults := audit(*[await live.api.list(f"/api/v1/{k}") for k in ("nodes", "pods")])
    ):
        raise BerthError(f"the audit found: {faults[0]}")
    return found | {"events": 100 * len({each["involvedObject"]["uid"] for each in events}) / pods}


async def _only_bind(nodes: int, live: Live) -> dict[str, float]:
    pods = nodes * PODS_PER_NODE
    numbers, targets = iter(range(pods)), [gpu_node(each)["metadata"]["name"] for each in range(nodes)]

    async def bind() -> None:
        for number in numbers:
            name = f"pod-{number}"
            binding = {"metadata": {"name": name}, "target": {"name": targets[number % nodes]}}
            await live.api.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", body=binding)

    async with live.watching():
        await asyncio.gather(*(bind() for _ in range(_IN_FLIGHT)))
        await live.until(lambda: len(live.progress.bound_at) == pods, "the watch to show every bind")
    return {"rate": pods / live.progress.seconds()}


def _compare(runs: int, nodes: int, work: works.Work, *, ceiling: bool) -> list[dict[str, float]]:
    """They take turns, so that a slow spell of the machine falls on all."""
    measures = [partial(schedule, nodes * PODS_PER_NODE, each) for each in (berth, kube_scheduler)]
    measures += [partial(_only_bind, nodes)] * ceiling
    with stored(partial(fill, nodes, work)) as cluster:
        rounds = [[cluster.run(each) for each in measures] for _ in range(runs)]
    return list(map(medians, zip(*rounds, strict=True)))


def measure(runs: int, scale: float) -> Iterator[Figure]:
    nodes = max(1, round(NODES * scale))
    ours, theirs, ceiling = _compare(runs, nodes, works.whole_cards, ceiling=True)
    yield Figure("Whole GPUs: Berth", ours["rate"], "pods/s")
    yield Figure("  kube-scheduler", theirs["rate"], "pods/s")
    yield Figure("  The loop that only binds", ceiling["rate"], "pods/s")
    yield Figure("  Berth against kube-scheduler", ours["rate"] / theirs["rate"], "x", at_least=3)
    yield Figure("  Berth against the loop", 100 * ours["rate"] / ceiling["rate"], "%", at_least=70)
    yield Figure("  Berth's CPU", ours["cpu"], "s")
    yield Figure("  kube-scheduler's CPU", theirs["cpu"], "s")
    yield Figure("  Berth's CPU against kube-scheduler's", ours["cpu"] / theirs["cpu"], "x", at_most=0.5)
    yield Figure("  Pods that got Berth's Event", ours["events"], "%", at_least=100)
    yield Figure("  Pods that got kube-scheduler's Event", theirs["events"], "%")


def measure_others(runs: int, scale: float) -> Iterator[Figure]:
    for title, work in _OTHER_WORKS.items():
        ours, theirs = _compare(runs, max(1, round(NODES * scale)), work, ceiling=False)
        yield Figure(f"{title}: Berth", ours["rate"], "pods/s")
        yield Figure("  kube-scheduler", theirs["rate"], "pods/s")
        yield Figure("  Berth against kube-scheduler", ours["rate"] / theirs["rate"], "x", at_least=1)
