"""What the core spends on long and on blocked queues: for an unrelated event, a job's end, and in a step."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count, product
from statistics import mean
from typing import NamedTuple

import msgspec
from msgspec import structs

from benchmarks.report import Figure
from benchmarks.speed import manifests
from benchmarks.speed.backlog import NODES, Backlogged, Event, Row, distinct, measure_rows, unrelated
from benchmarks.speed.manifests import CARDS, asks
from berth.api import names
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.placement.decisions import Fault, Release
from berth.placement.gangs.groups import Group
from berth.placement.model import Phase, Pod
from berth.placement.model.queues import Queue, WhenBlocked
from berth.placement.model.workloads import PodSet, Workload

_TEAMS = 4
_HOUR = 3600
_JOBS_IN_A_BLOCKED_QUEUE = 5
_ENDINGS = 5
_QUIET_SECONDS = 10
_LONGEST_STEP = 0.25


class Setup(NamedTuple):
    mode: WhenBlocked
    declared: bool
    quotas: bool

    def __str__(self) -> str:
        return self.mode + ", times" * self.declared + ", quotas" * self.quotas


class Queued(Backlogged):
    """Every card is taken by a job from a queue. It plays the jobs' controllers."""

    def __init__(self, setup: Setup, queues: int) -> None:
        super().__init__()
        self.longest_step = 0.0
        self.running: list[Pod] = []
        self._setup, self._queues, self._jobs = setup, queues, count()
        self._pods: dict[str, list[Pod]] = {}
        for number in range(queues):
            queue = Queue(name=f"queue-{number}", when_blocked=setup.mode)
            self.scheduler.set_object(Queue, queue.name, queue)
        for number in range(_TEAMS if setup.quotas else 0):
            self.quota(f"team-{number}", NODES * CARDS // _TEAMS, NODES * CARDS)
        for _ in range(NODES * 2):
            self.submit(asks(gpus=CARDS // 2))
        self.settle()

    def submit(self, resources: Mapping[str, str], members: int = 1) -> None:
        number = next(self._jobs)
        name, namespace = f"job-{number}", f"team-{number % _TEAMS}"
        manifest = manifests.pod(name, resources, namespace=namespace, labels={names.POD_GROUP: name})
        pod = structs.replace(read_pod(msgspec.convert(manifest, PodObject)), created=number / 1000)
        self._pods[pod.group] = [
            structs.replace(pod, uid=f"{name}-{at}", name=f"{name}-{at}") for at in range(members)
        ]
        group = Group(
            key=pod.group,
            min_member=members,
            queue=f"queue-{number % self._queues}",
            job=f"Job/{name}",
            runtime=_HOUR + number * 37 % _HOUR if self._setup.declared else None,
            created=pod.created,
        )
        self.scheduler.set_object(Workload, group.key, Workload(pod_sets=(PodSet(pod, members),)))
        self.scheduler.set_object(Group, group.key, group)

    def come_to_rest(self) -> None:
        """The backlog's first estimates are put off for a second or more, and belong to no event."""
        while (due := self.scheduler.next_due()) is not None and due < self.now + _QUIET_SECONDS:
            self.now = max(self.now, due)
            self.settle()

    def end_a_job(self) -> None:
        key = self.running[0].group
        self.running = [pod for pod in self.running if pod.group != key]
        for pod in self._pods.pop(key):
            self.scheduler.remove_pod(pod.uid)
        self.scheduler.set_object(Workload, key, None)
        self.scheduler.set_object(Group, key, None)

    def settle(self) -> None:
        scheduler = self.scheduler
        while True:
            began = time.process_time()
            decisions = scheduler.step(self.now)
            self.longest_step = max(self.longest_step, time.process_time() - began)
            if decisions is None and not scheduler.assumed:
                return
            for uid in list(scheduler.assumed) if decisions is None else ():
                self.running += [pod := structs.replace(scheduler.cluster.pods[uid], phase=Phase.RUNNING)]
                scheduler.set_pod(pod)
            for decision in decisions or ():
                if isinstance(decision, Fault):
                    raise decision.error
                for pod in self._pods[decision.group] if isinstance(decision, Release) else ():
                    scheduler.set_pod(pod)


def distinct_jobs(setup: Setup, size: int) -> Queued:
    bench = Queued(setup, 1)
    for number in range(size):
        bench.submit(distinct(number, gpus=CARDS // 2))
    return bench


def blocked_queues(setup: Setup, size: int) -> Queued:
    bench = Queued(setup, size)
    for number in range(size * _JOBS_IN_A_BLOCKED_QUEUE):
        bench.submit(distinct(number % size, gpus=CARDS), members=1 + number % 2)
    return bench


BACKLOGS = {"Distinct Jobs": (distinct_jobs, (300, 3000)), "Blocked queues": (blocked_queues, (4, 40))}
SETUPS = [Setup(*each) for each in product(WhenBlocked, (False, True), (False, True))]


def measure(runs: int, scale: float) -> Iterator[Figure]:
    for (title, (build, sizes)), setup in product(BACKLOGS.items(), SETUPS):
        largest: list[Queued] = []

        def with_event(size: int, build: partial[Queued], kept: list[Queued]) -> tuple[Backlogged, Event]:
            kept[:] = [bench := build(size)]
            event = unrelated(bench)
            bench.come_to_rest()
            return bench, event

        row = Row(f"{title} ({setup})", sizes, partial(with_event, build=partial(build, setup), kept=largest))
        yield from measure_rows([row], runs, scale)
        yield Figure("  a job's end, without the estimates", _ending_ms(largest[0]), "ms")
        yield Figure("  the longest step", largest[0].longest_step, "s", at_most=_LONGEST_STEP)


def _ending_ms(bench: Queued) -> float:
    bench.scheduler.queues.status.forecast.turn_off()
    seconds = []
    for _ in range(_ENDINGS):
        bench.now += 1
        began = time.process_time()
        bench.end_a_job()
        bench.settle()
        seconds.append(time.process_time() - began)
    return 1000 * mean(seconds)
