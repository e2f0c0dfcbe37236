"""The core alone: filling a large cluster, a large gang, a reclaim, and how time and memory grow."""

import gc
import os
import random
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from multiprocessing import get_context
from typing import NamedTuple

import msgspec
from msgspec import structs

from benchmarks.report import Figure, medians
from benchmarks.speed import manifests
from benchmarks.speed.cluster import peak_mib
from benchmarks.speed.manifests import CARDS, MIX, PODS_PER_NODE, RACK, asks
from berth.api import names
from berth.cluster.nodes import read_node
from berth.cluster.objects import NodeObject, PodObject
from berth.cluster.pods import read_pod
from berth.errors import BerthError
from berth.handlers import interpreter
from berth.placement.decisions import Bind, Evict, Fault
from berth.placement.gangs.groups import Group
from berth.placement.model import Pod
from berth.placement.quotas.tree import Quota
from berth.placement.quotas.units import CARD
from berth.placement.scheduler import Scheduler

NODES = 5000
TEAMS = 100
_MOST_REPLICAS = 64
# So many pods, of about 150 workloads, arrive in random order.
_INTERLEAVED = 5000
_OWNER = "owner"
_NOW = 1e6


class Pass(NamedTuple):
    seconds: float
    bound: int
    evicted: int


class Bench:
    def __init__(self, nodes: int, *, quotas: bool) -> None:
        self.scheduler = Scheduler()
        self.nodes = nodes
        self._serial = count()
        for number in range(nodes):
            node = read_node(msgspec.convert(manifests.gpu_node(number), NodeObject))
            self.scheduler.set_node(node.name, node)
        # The owner's guarantee is idle, so the teams borrow it.
        fifth = nodes * CARDS * CARD // 5
        floors = {f"team-{n}": 3 * fifth // TEAMS for n in range(TEAMS)} | {_OWNER: 2 * fifth}
        for name, floor in floors.items() if quotas else ():
            quota = Quota(name=name, namespaces=(name,), min={names.GPU: floor}, max={names.GPU: 5 * fifth})
            self.scheduler.set_object(Quota, name, quota)

    def add(self, like: Pod, replicas: int, namespace: str, labels: Mapping[str, str]) -> None:
        for number in islice(self._serial, replicas):
            name, created = f"pod-{number}", number / 1000
            self.scheduler.set_pod(
                structs.replace(
                    like, uid=name, name=name, namespace=namespace, labels=labels, created=created
                )
            )

    def add_workloads(self, *, interleaved: bool) -> None:
        """Each has an image, and so a shape, of its own."""
        chance, left = random.Random(0), self.nodes * PODS_PER_NODE
        pods: list[tuple[Pod, str, Mapping[str, str]]] = []
        while left:
            replicas = min(left, chance.randint(1, _MOST_REPLICAS))
            [(_, asked)] = chance.choices(MIX, [part for part, _ in MIX])
            like = _like(f"example.com/app-{left}:1", **asked)
            pods += [(like, f"team-{chance.randrange(TEAMS)}", {"app": f"app-{left}"})] * replicas
            left -= replicas
        for at in range(0, len(pods), _INTERLEAVED) if interleaved else ():
            pods[at : at + _INTERLEAVED] = chance.sample(some := pods[at : at + _INTERLEAVED], len(some))
        for like, namespace, labels in pods:
            self.add(like, 1, namespace, labels)

    def add_gang(self, name: str, members: int, gpus: int, preferred: tuple[str, ...] = ()) -> None:
        group = Group(key=f"{_OWNER}/{name}", min_member=members, preferred_domains=preferred)
        self.scheduler.set_object(Group, group.key, group)
        self.add(_like(gpus=gpus, cpu=8 * gpus), members, _OWNER, {names.POD_GROUP: name})

    def remove(self, namespace: str) -> None:
        known = (*self.scheduler.cluster.pods.values(), *self.scheduler.waiting.pods.values())
        for pod in [each for each in known if each.namespace == namespace]:
            self.scheduler.remove_pod(pod.uid)

    def decide(self) -> Pass:
        # As the operator does with what it has loaded.
        gc.freeze()
        bound = evicted = 0
        began = time.process_time()
        for decision in self.scheduler.run(_NOW):
            match decision:
                case Bind(pods):
                    bound += len(pods)
                case Evict(victims):
                    evicted += len(victims)
                case Fault(error):
                    raise error
        return Pass(time.process_time() - began, bound, evicted)

    def gang_seconds(self, preferred: tuple[str, ...]) -> float:
        members = self.nodes * 1024 // NODES
        self.add_gang("large", members, 1, preferred)
        done = self.decide()
        if (done.bound, done.evicted) != (members, 0):
            raise BerthError(f"the gang of {members} was not placed in free room: {done}")
        self.remove(_OWNER)
        return done.seconds

    def take_every_idle_card(self) -> None:
        nodes = self.scheduler.cluster.nodes
        # Its victims would leave room for the reclaim that is to be timed.
        filler = structs.replace(_like(gpus=1, cpu=1), preempts=False)
        for team, idle in enumerate([sum(room.idle for room in state.cards()) for state in nodes]):
            self.add(filler, idle, f"team-{team % TEAMS}", {})
        self.decide()
        for uid in list(self.scheduler.waiting.pods):
            self.scheduler.remove_pod(uid)

    def reclaim_seconds(self, gpus: int) -> float:
        members = max(1, self.nodes * 64 // NODES)
        self.add_gang(f"owed-{gpus}", members, gpus)
        done = self.decide()
        for pod in [each for each in self.scheduler.cluster.pods.values() if each.leaving]:
            self.scheduler.remove_pod(pod.uid)
        then = self.decide()
        if done.bound or not done.evicted or then.bound != members:
            raise BerthError(f"the gang of {members} did not reclaim and then start: {done}, {then}")
        return done.seconds


def _like(image: str = manifests.IMAGE, **asked: int) -> Pod:
    return read_pod(msgspec.convert(manifests.pod("like", asks(**asked), image=image), PodObject))


def fill(nodes: int, interleaved: bool, quotas: bool) -> dict[str, float]:
    interpreter.tune()
    at_start = peak_mib(os.getpid())
    bench = Bench(nodes, quotas=quotas)
    bench.add_workloads(interleaved=interleaved)
    done = bench.decide()
    if done.bound < 0.99 * nodes * PODS_PER_NODE:
        raise BerthError(f"only {done.bound:,} of {nodes * PODS_PER_NODE:,} pods were placed")
    found = {"seconds": done.seconds, "rate": done.bound / done.seconds}
    peak = peak_mib(os.getpid())
    found |= {"peak": peak, "growth": peak - at_start}
    if quotas:
        found |= {"gang": bench.gang_seconds(()), "gang by rack": bench.gang_seconds((RACK,))}
        bench.take_every_idle_card()
        found |= {"reclaim": bench.reclaim_seconds(1), "reclaim nodes": bench.reclaim_seconds(CARDS)}
    return found


def _medians(runs: int, nodes: int, *, interleaved: bool = False, quotas: bool = False) -> dict[str, float]:
    """Each run has a process of its own, so that none finds another's caches or memory."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        found = [pool.submit(fill, nodes, interleaved, quotas).result() for _ in range(runs)]
    return medians(found)


def measure(runs: int, scale: float) -> Iterator[Figure]:
    nodes = round(NODES * scale)
    full = _medians(runs, nodes)
    yield Figure(f"Placing workloads of 1 to {_MOST_REPLICAS} pods", full["rate"], "pods/s", at_least=5000)
    lone = _medians(runs, nodes, interleaved=True)
    yield Figure("The same, with the workloads' pods interleaved", lone["rate"], "pods/s", at_least=5000)
    shared = _medians(runs, nodes, quotas=True)
    yield Figure(f"The workloads under {TEAMS} quotas", shared["rate"], "pods/s", at_least=5000)
    yield Figure("A gang of 1,024 on the filled cluster", shared["gang"], "s", at_most=1)
    yield Figure("The same, preferring few racks", shared["gang by rack"], "s", at_most=1)
    yield Figure("A reclaim for a gang of 64, one GPU each", shared["reclaim"], "s", at_most=1)
    yield Figure(f"The same, {CARDS} GPUs each", shared["reclaim nodes"], "s", at_most=1)
    tenth = _medians(runs, max(1, nodes // 10))
    yield Figure(
        "Time, against a tenth of the nodes and pods", full["seconds"] / tenth["seconds"], "x", None, 15
    )
    yield Figure("Peak memory", full["peak"], "MiB")
    yield Figure("Peak memory, against a tenth", full["peak"] / tenth["peak"], "x", at_most=10)
    yield Figure(
        "The same, less the interpreter's own", full["growth"] / max(1, tenth["growth"]), "x", None, 10
    )
