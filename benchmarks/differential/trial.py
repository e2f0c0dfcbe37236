"""Building the worlds on a control plane, and collecting both schedulers' verdicts."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

from benchmarks.differential import pod_topics, volume_topics
from benchmarks.differential.offers import Answer, Offers
from benchmarks.differential.world import NAMESPACES, SCHEDULERS, Probe, World, manifest
from berth.cluster.client import Api, Json
from berth.sandbox.cluster import run_sandbox

T = TypeVar("T")

TOPICS = (*pod_topics.POD_TOPICS, *volume_topics.VOLUME_TOPICS)
_AT_ONCE = 32
_BIND_ATTEMPTS = 90
# A scheduler may still count the last probe: kube-scheduler does for a second, if it was binding volumes.
_SETTLE_SECONDS = 2


class Verdict(NamedTuple):
    world: World
    probe: Probe
    kube_scheduler: Answer
    berth: Answer
    asked_twice: bool = False
    # kube-scheduler agreed only when a namespace selector was written out as a list.
    reworded: bool = False

    @property
    def agreed(self) -> bool:
        return self.berth.fits is not None and self.berth.fits == self.kube_scheduler.fits


def build_worlds(seed: int, rounds: int) -> list[World]:
    """Each round has a world with a probe for each pod topic, and one with a probe for each volume topic."""
    worlds = []
    for number in range(rounds):
        for prefix, build, topics in (
            ("p", pod_topics.build_world, pod_topics.POD_TOPICS),
            ("v", volume_topics.build_world, volume_topics.VOLUME_TOPICS),
        ):
            world = build(f"{prefix}{number}", Random(f"{seed}-{prefix}-{number}"))
            for topic, make in topics.items():
                world.probes.append(make(world))
                world.probes[-1].topic = topic
            worlds.append(world)
    return worlds


def run_trial(directory: Path, worlds: list[World]) -> list[Verdict]:
    with run_sandbox(directory, kubelets=False, operator=False) as sandbox:
        client = sandbox.plane.client
        client(_populate(client.api, worlds))
        # Started only now, so that both have listed all of it before the first probe.
        sandbox.plane.start_kube_scheduler()
        sandbox.operator.start(admit=False)
        return client(_ask_all(client.api, worlds))


def tally(verdicts: Iterable[Verdict]) -> Counter[tuple[str, bool | None]]:
    """By topic and answer, the verdicts on which both agree."""
    return Counter((each.probe.topic, each.berth.fits) for each in verdicts if each.agreed)


def one_sided(verdicts: Iterable[Verdict]) -> list[str]:
    """The topics that didn't decide both ways."""
    counts = tally(verdicts)
    return [topic for topic in TOPICS if not (counts[topic, True] and counts[topic, False])]


async def gather(calls: Iterable[Awaitable[T]]) -> list[T]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def limited(call: Awaitable[T]) -> T:
        async with slots:
            return await call

    return await asyncio.gather(*map(limited, calls))


async def _create(api: Api, each: Json) -> None:
    metadata = each["metadata"]
    path = await api.path_of(each["apiVersion"], each["kind"], None, metadata.get("namespace"))
    await api.create(path, each)
    if each["kind"] == "Pod" and "status" in each:
        await api.patch(f"{path}/{metadata['name']}/status", {"status": each["status"]})


async def _populate(api: Api, worlds: list[World]) -> None:
    await _create(api, pod_topics.RUNTIME_CLASS)
    for name, labels in NAMESPACES.items():
        await api.apply(manifest("v1", "Namespace", name) | {"metadata": {"name": name, "labels": labels}})
        await api.apply(manifest("v1", "ServiceAccount", "default"), namespace=name)
    storage = [each for world in worlds for each in world.storage]
    claims = [each for each in storage if each["kind"] == "PersistentVolumeClaim"]
    for stage in (
        [each for world in worlds for each in world.nodes],
        [each for each in storage if each["kind"] != "PersistentVolumeClaim"],
        [each for world in worlds for each in world.residents],
        claims,
    ):
        await gather(_create(api, each) for each in stage)
    leaving = (each["metadata"] for world in worlds for each in world.terminating)
    await gather(api.delete("/api/v1/namespaces/{namespace}/pods/{name}".format(**each)) for each in leaving)
    await _until_bound(api)


async def _until_bound(api: Api) -> None:
    """The controller retries a claim that it failed to bind only after 15 s, or when the claim changes."""
    path = "/api/v1/namespaces/red/persistentvolumeclaims"
    for attempt in range(_BIND_ATTEMPTS):
        unbound = [
            each["metadata"]["name"]
            for each in await api.list(path)
            if "volumeName" in each["spec"] and each["status"]["phase"] != "Bound"
        ]
        if not unbound:
            return
        nudge = {"metadata": {"annotations": {"example.com/attempt": str(attempt)}}}
        await gather(api.patch(f"{path}/{name}", nudge) for name in unbound)
        await asyncio.sleep(1)
    raise TimeoutError(f"claims were never bound: {', '.join(unbound)}")


async def _ask_all(api: Api, worlds: list[World]) -> list[Verdict]:
    offers = Offers(api)

    async def ask(world: World, probe: Probe) -> Verdict:
        kube_scheduler, berth = [await offers.offer(world, probe, each) for each in SCHEDULERS]
        return Verdict(world, probe, kube_scheduler, berth)

    async def ask_in_turn(world: World) -> list[Verdict]:
        verdicts = []
        for probe in world.probes:
            verdict = await ask(world, probe)
            if not verdict.agreed:
                answers = []
                for scheduler in SCHEDULERS:
                    await asyncio.sleep(_SETTLE_SECONDS)
                    answers.append(await offers.offer(world, probe, scheduler))
                verdict = Verdict(world, probe, answers[0], answers[1], asked_twice=True)
            if not verdict.agreed and (listed := pod_topics.with_namespaces_listed(probe)) != probe:
                await asyncio.sleep(_SETTLE_SECONDS)
                answer = await offers.offer(world, listed, SCHEDULERS[0])
                verdict = verdict._replace(kube_scheduler=answer, reworded=True)
            verdicts.append(verdict)
        return verdicts

    async with asyncio.TaskGroup() as tasks:
        watches = [
            tasks.create_task(offers.watch(f"/api/v1/{kind}")) for kind in ("pods", "persistentvolumeclaims")
        ]
        by_world = await gather(map(ask_in_turn, worlds))
        for watch in watches:
            watch.cancel()
    return [verdict for verdicts in by_world for verdict in verdicts]
