"""Large jobs on the core alone: the longest step of each life, and how its time grows with the size."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context

import msgspec
from msgspec import structs

from benchmarks.report import Figure, medians
from benchmarks.speed import manifests
from benchmarks.speed.manifests import CARDS, RACK, asks
from berth.api import names
from berth.cluster.nodes import read_node
from berth.cluster.objects import NodeObject, PodObject
from berth.cluster.pods import read_pod
from berth.errors import BerthError
from berth.placement.decisions import Bind, Evict, Fault, Release
from berth.placement.gangs.groups import Group
from berth.placement.model import Phase, Pod
from berth.placement.model.queues import Queue
from berth.placement.model.workloads import PodSet, Workload
from berth.placement.scheduler import Scheduler

PODS = 20_000
LONGEST_STEP = 0.25
_GANG = 1280
_RACKED_NODES = 640
# A watch hands over so many events before the scheduler gets its turn.
_BURST = 200
_NOW = 1e6


class Run:
    """Nodes of 8 GPUs, and jobs whose pods ask for one each. It plays their controllers and kubelets."""

    def __init__(self, gpus: int, burst: int = _BURST) -> None:
        self.scheduler = Scheduler()
        self._burst = burst
        for number in range(max(1, gpus // CARDS)):
            node = read_node(msgspec.convert(manifests.gpu_node(number), NodeObject))
            self.scheduler.set_node(node.name, node)
        self.scheduler.set_object(Queue, "main", Queue(name="main"))
        self._like = read_pod(msgspec.convert(manifests.pod("like", asks(gpus=1)), PodObject))
        self.bound: list[Pod] = []
        self.evicted: list[Pod] = []
        self.released: list[str] = []
        self.longest = 0.0
        self.began = time.process_time()

    def submit(self, name: str, pods: int, minimum: int, *, queued: bool, priority: int = 0) -> list[Pod]:
        """Returns the pods that its controller would make."""
        key = f"default/{name}"
        like = structs.replace(self._like, labels={names.POD_GROUP: name}, priority=priority)
        group = Group(key=key, min_member=minimum)
        if queued:
            group = structs.replace(group, queue="main", job=f"Job/{name}", runtime=3600)
            workload = Workload(pod_sets=(PodSet(like, pods, None, completions=pods),))
            self.scheduler.set_object(Workload, key, workload)
        self.scheduler.set_object(Group, key, group)
        self.decide()
        return [structs.replace(like, uid=f"{name}-{n}", name=f"{name}-{n}", created=n) for n in range(pods)]

    def tell(self, pods: Iterable[Pod], **changes: object) -> None:
        self._in_bursts(lambda pod: self.scheduler.set_pod(structs.replace(pod, **changes)), pods)

    def delete(self, pods: Iterable[Pod]) -> None:
        self._in_bursts(lambda pod: self.scheduler.remove_pod(pod.uid), pods)

    def start(self, pods: list[Pod], expected: int) -> list[Pod]:
        self.bound = []
        self.tell(pods)
        self.expect(len(self.bound), expected, "bound")
        running = list(self.bound)
        self.tell(running, phase=Phase.RUNNING, started=_NOW)
        return running

    def _in_bursts(self, apply: Callable[[Pod], None], pods: Iterable[Pod]) -> None:
        left = iter(list(pods))
        while burst := list(islice(left, self._burst)):
            for pod in burst:
                apply(pod)
            self.decide()

    def decide(self) -> None:
        while True:
            began = time.process_time()
            decisions = self.scheduler.step(_NOW)
            self.longest = max(self.longest, time.process_time() - began)
            if decisions is None:
                # The collector is kept from walking the benchmark's own pods, which the operator hasn't.
                return gc.freeze()
            for decision in decisions:
                match decision:
                    case Bind(pods):
                        self.bound += pods
                    case Evict(victims):
                        self.evicted += victims
                    case Release(key):
                        self.released.append(key)
                    case Fault(error):
                        raise error

    def expect(self, count: int, expected: int, what: str) -> None:
        if count != expected:
            raise BerthError(f"{count:,} were {what}, and not {expected:,}")


def whole_life(size: int, *, gang: bool, queued: bool, burst: int = _BURST) -> Run:
    """It arrives, runs, ends and is deleted."""
    run = Run(size, burst)
    running = run.start(run.submit("job", size, size if gang else 1, queued=queued), size)
    run.tell(running, phase=Phase.SUCCEEDED)
    run.scheduler.set_object(Workload, "default/job", None)
    run.delete(running)
    return run


def too_large(size: int, *, gang: bool, queued: bool) -> Run:
    """The cluster holds half of it. A sweep goes in two waves."""
    run = Run(size // 2)
    room = CARDS * len(run.scheduler.cluster.nodes.rows())
    pods = run.submit("job", size, size if gang else 1, queued=queued)
    if gang and queued:
        run.expect(len(run.released), 0, "released")
        return run
    running = run.start(pods, 0 if gang else room)
    run.tell(running, phase=Phase.SUCCEEDED)
    run.expect(len(run.bound), 0 if gang else 2 * room, "bound")
    return run


def blocked(size: int) -> Run:
    """It has a reservation behind a job of a tenth of its size, and is released when that ends."""
    run, first = Run(size), size // 10
    running = run.start(run.submit("first", first, first, queued=True), first)
    run.submit("job", size, size, queued=True)
    run.expect(len(run.released), 1, "released")
    run.tell(running, phase=Phase.SUCCEEDED)
    run.expect(len(run.released), 2, "released")
    return run


def evicted(size: int, *, queued: bool) -> Run:
    run = Run(size)
    run.start(run.submit("job", size, size, queued=queued), size)
    run.start(run.submit("urgent", 1, 1, queued=False, priority=1), 0)
    run.expect(len(run.evicted), size, "evicted")
    run.tell(run.evicted, leaving=True)
    run.delete(run.evicted)
    run.expect(len(run.bound), 1, "bound")
    return run


def fits_no_rack(nodes: int) -> Run:
    """Each rack has room for its leader or for its workers, and not for both."""
    run = Run(nodes * CARDS)
    workers = run.submit("job", 160, 161, queued=False)
    group = Group(key="default/job", min_member=161, required_domains=(RACK,))
    run.scheduler.set_object(Group, group.key, group)
    shape = read_pod(msgspec.convert(manifests.pod("leader", asks(gpus=2)), PodObject)).shape
    run.began = time.process_time()
    run.start([structs.replace(workers[0], uid="leader", name="leader", shape=shape), *workers], 0)
    return run


LIVES: Mapping[str, Callable[[int], Run]] = {
    "A gang": partial(whole_life, gang=True, queued=False),
    "A queued gang": partial(whole_life, gang=True, queued=True),
    "A sweep": partial(whole_life, gang=False, queued=False),
    "A queued sweep": partial(whole_life, gang=False, queued=True),
    "A gang that doesn't fit": partial(too_large, gang=True, queued=False),
    "A queued gang that never fits": partial(too_large, gang=True, queued=True),
    "A sweep in two waves": partial(too_large, gang=False, queued=False),
    "A queued gang that is blocked": blocked,
    "A gang that is evicted": partial(evicted, queued=False),
    "A queued gang that is evicted": partial(evicted, queued=True),
}
POD_BY_POD: Mapping[str, Callable[[int], Run]] = {
    "A gang": partial(whole_life, gang=True, queued=False, burst=1),
    "A queued gang": partial(whole_life, gang=True, queued=True, burst=1),
}


def _once(life: Callable[[int], Run], size: int) -> dict[str, float]:
    run = life(size)
    return {"longest": run.longest, "seconds": time.process_time() - run.began}


def _medians(runs: int, life: Callable[[int], Run], size: int) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return medians([pool.submit(_once, life, size).result() for _ in range(runs)])


def measure(runs: int, scale: float) -> Iterator[Figure]:
    pods, members = (max(1, round(size * scale / 160)) * 160 for size in (PODS, _GANG))
    for name, life in LIVES.items():
        full, tenth = _medians(runs, life, pods), _medians(runs, life, pods // 10)
        yield Figure(f"{name}: the longest step", full["longest"], "s", at_most=LONGEST_STEP)
        yield Figure("  all its time, against a tenth", full["seconds"] / tenth["seconds"], "x", at_most=15)
    for name, life in POD_BY_POD.items():
        growth = _medians(runs, life, members)["seconds"] / _medians(runs, life, members // 10)["seconds"]
        yield Figure(f"{name} of {members:,}, pod by pod, against a tenth", growth, "x", at_most=15)
    nodes = max(1, round(_RACKED_NODES * scale))
    failed = _medians(runs, fits_no_rack, nodes)["seconds"]
    yield Figure(f"A gang that fits no rack, on {nodes} nodes", failed, "s", at_most=LONGEST_STEP)
