"""What one event costs the core behind each kind of backlog, at two sizes of it."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from statistics import mean
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from benchmarks.report import Figure, medians
from benchmarks.speed import manifests
from benchmarks.speed.core import Bench
from benchmarks.speed.manifests import CARDS, RACK, asks
from berth.api import names
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.errors import BerthError
from berth.placement.decisions import Fault
from berth.placement.gangs.groups import Group
from berth.placement.model import Pod
from berth.placement.quotas.tree import Quota
from berth.placement.quotas.units import CARD

NODES = 64
_EVENTS = 40
_SECONDS_APART = 0.2
_MOST_MS = 20
_MOST_GROWTH = 3


class Backlogged(Bench):
    """A core with a clock of its own, to which a row adds its backlog."""

    def __init__(self, nodes: int = NODES) -> None:
        super().__init__(nodes, quotas=False)
        self.now = 1e6
        self._numbers = count()

    def pod(self, resources: Mapping[str, str], *, priority: int = 0, **more: Any) -> Pod:
        """Adds one. `more` is as for `manifests.pod`."""
        name = f"pod-{(number := next(self._numbers))}"
        pod = read_pod(msgspec.convert(manifests.pod(name, resources, **more), PodObject))
        pod = structs.replace(pod, uid=name, created=number / 1000, priority=priority)
        self.scheduler.set_pod(pod)
        return pod

    def gang(self, *members: Mapping[str, str], domains: tuple[str, ...] = (), **more: Any) -> None:
        name = f"gang-{next(self._numbers)}"
        key = f"{more.get('namespace', 'default')}/{name}"
        self.scheduler.set_object(
            Group, key, Group(key=key, min_member=len(members), required_domains=domains)
        )
        for resources in members:
            self.pod(resources, labels={names.POD_GROUP: name}, **more)

    def quota(self, name: str, least: int, most: int) -> None:
        """In GPUs, for the namespace of that name."""
        quota = Quota(
            name=name, namespaces=(name,), min={names.GPU: least * CARD}, max={names.GPU: most * CARD}
        )
        self.scheduler.set_object(Quota, name, quota)

    def take_cards(self, cards: int, **more: Any) -> list[Pod]:
        pods = [self.pod(asks(gpus=1, cpu=1), **more) for _ in range(cards)]
        self.settle()
        return pods

    def settle(self) -> None:
        """A whole pass, with its binds confirmed."""
        scheduler = self.scheduler
        for decision in scheduler.run(self.now):
            if isinstance(decision, Fault):
                raise decision.error
        for uid in list(scheduler.assumed):
            scheduler.set_pod(scheduler.cluster.pods[uid])


# Makes one thing happen. It is called again and again, and the pass that follows is timed with it.
Event = Callable[[], None]


class Row(NamedTuple):
    title: str
    sizes: tuple[int, int]
    # For a size: a core with that backlog, and the event to measure.
    build: Callable[[int], tuple[Backlogged, Event]]


def replacing(bench: Backlogged, resources: Mapping[str, str], **more: Any) -> Event:
    """Adds a pod that fits. In the event it ends, and its like arrives and must be bound."""
    pods = [bench.pod(resources, **more)]
    bench.settle()

    def event() -> None:
        if pods[0].uid not in bench.scheduler.cluster.pods:
            raise BerthError("a pod that fits was not bound")
        bench.scheduler.remove_pod(pods.pop().uid)
        pods.append(bench.pod(resources, **more))

    return event


def unrelated(bench: Backlogged) -> Event:
    return replacing(bench, asks(cpu=1), namespace="unrelated")


def distinct(number: int, **asked: int) -> dict[str, str]:
    """A shape of its own for each number."""
    return asks(**asked) | {"memory": f"{1024 + number}Mi"}


def full_cluster() -> Backlogged:
    bench = Backlogged()
    bench.take_cards(NODES * CARDS)
    return bench


def _pods(size: int) -> tuple[Backlogged, Event]:
    bench = full_cluster()
    for number in range(size):
        bench.pod(distinct(number, gpus=1))
    return bench, unrelated(bench)


def _gangs(size: int) -> tuple[Backlogged, Event]:
    bench = full_cluster()
    for _ in range(size):
        bench.gang(*[asks(gpus=2)] * 2)
    return bench, unrelated(bench)


def _quotas(size: int) -> tuple[Backlogged, Event]:
    """Each is at its `max`, beside idle cards."""
    bench = Backlogged(size // CARDS + NODES)
    for number in range(size):
        bench.quota(f"team-{number}", 1, 1)
    for number in range(2 * size):
        bench.pod(asks(gpus=1), namespace=f"team-{number % size}")
    return bench, unrelated(bench)


def _no_rack(nodes: int) -> tuple[Backlogged, Event]:
    """By count each kind of member fits a rack, and so does their sum. But no node takes one of each."""
    bench = Backlogged(nodes)
    bench.gang(*[asks(gpus=5)] * 11, *[asks(gpus=4)] * 20, domains=(RACK,))
    return bench, unrelated(bench)


def _one_card(
    size: int, waiter: Callable[[Backlogged, int], object], **holder: Any
) -> tuple[Backlogged, Event]:
    """The pod that ends has a card, which none of the backlog can use and its successor takes."""
    bench = Backlogged()
    bench.take_cards(NODES * CARDS - 1, **holder)
    event = replacing(bench, asks(gpus=1, cpu=1), **holder)
    for number in range(size):
        waiter(bench, number)
    return bench, event


def _too_large(bench: Backlogged, number: int, **more: Any) -> None:
    bench.pod(distinct(number, gpus=2), **more)


def _share(bench: Backlogged, number: int) -> None:
    bench.pod(distinct(number, percent=60, cpu=190))


def _selecting(bench: Backlogged, number: int) -> None:
    bench.pod(asks(gpus=1), nodeSelector={RACK: f"absent-{number}"})


def _following(bench: Backlogged, number: int) -> None:
    term = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"app": f"absent-{number}"}}}
    bench.pod(
        asks(gpus=1), affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    )


def _preempting(size: int) -> tuple[Backlogged, Event]:
    """Each could evict a pod, but not one that holds a card."""
    bench, event = _one_card(size, lambda bench, n: _too_large(bench, n, priority=1 + n), priority=size + 1)
    bench.pod(asks(cpu=1))
    return bench, event


def _owed(size: int) -> tuple[Backlogged, Event]:
    """The one borrower has too little to give back."""
    bench = Backlogged()
    for name, least in (("busy", NODES * CARDS), ("owed", CARDS), ("borrower", 0)):
        bench.quota(name, least, NODES * CARDS)
    bench.take_cards(1, namespace="borrower")
    bench.take_cards(NODES * CARDS - 2, namespace="busy")
    event = replacing(bench, asks(gpus=1, cpu=1), namespace="busy")
    for number in range(size):
        _too_large(bench, number, namespace="owed")
    return bench, event


def _any_can_take(size: int) -> tuple[Backlogged, Event]:
    bench = Backlogged()
    running = bench.take_cards(NODES * CARDS)
    for number in range(size):
        bench.pod(distinct(number, gpus=1))
    return bench, lambda: bench.scheduler.remove_pod(running.pop().uid)


def _node_edits(size: int) -> tuple[Backlogged, Event]:
    bench = Backlogged()
    for number in range(size):
        _selecting(bench, number)
    node, serial = bench.scheduler.cluster.nodes.node_at(0), count()

    def event() -> None:
        labels = {**node.labels, "checked": str(next(serial))}
        bench.scheduler.set_node(node.name, structs.replace(node, labels=labels))

    return bench, event


ROWS = [
    Row("Waiting pods of distinct shapes", (300, 3000), _pods),
    Row("Waiting gangs", (100, 1000), _gangs),
    Row("Quotas with waiting pods", (100, 1000), _quotas),
    Row("Nodes, for one gang that fits no rack", (64, 640), _no_rack),
]
OTHER_ROWS = [
    Row("A card that any of these pods could take", (300, 3000), _any_can_take),
    Row("A card, and pods that need two", (300, 3000), partial(_one_card, waiter=_too_large)),
    Row("A card, and shares that lack CPU", (300, 3000), partial(_one_card, waiter=_share)),
    Row("A card, and pods with other selectors", (300, 3000), partial(_one_card, waiter=_selecting)),
    Row("A card, and pods with unmet affinities", (300, 3000), partial(_one_card, waiter=_following)),
    Row("A card, and pods that might preempt", (300, 3000), _preempting),
    Row("A card, and pods that might reclaim", (300, 3000), _owed),
    Row(
        "A card, and gangs of two pods with one each",
        (100, 1000),
        partial(_one_card, waiter=lambda bench, n: bench.gang(asks(gpus=1), distinct(n, gpus=1))),
    ),
    Row("A node's label, and pods with selectors", (300, 3000), _node_edits),
]


def event_ms(row: Row, size: int) -> dict[str, float]:
    """The mean of all events, so that work which is only put off counts too."""
    bench, event = row.build(size)
    bench.settle()
    # As the operator does with what it has loaded.
    gc.freeze()
    seconds = []
    for _ in range(_EVENTS):
        bench.now += _SECONDS_APART
        began = time.process_time()
        event()
        bench.settle()
        seconds.append(time.process_time() - began)
    return {"ms": 1000 * mean(seconds)}


def measure_rows(rows: list[Row], runs: int, scale: float) -> Iterator[Figure]:
    for row in rows:
        few, many = (max(1, round(size * scale)) for size in row.sizes)
        small, large = (medians([event_ms(row, size) for _ in range(runs)])["ms"] for size in (few, many))
        yield Figure(f"{row.title}: {many:,}", large, "ms", at_most=_MOST_MS)
        yield Figure(f"  against {few:,}", large / small, "x", at_most=_MOST_GROWTH)


def measure(runs: int, scale: float) -> Iterator[Figure]:
    yield from measure_rows(ROWS, runs, scale)
    # These events concern the backlog, so each waiter is looked at, if only as a column of numbers.
    for figure in measure_rows(OTHER_ROWS, runs, scale):
        yield figure._replace(at_most=None) if figure.unit == "x" else figure
