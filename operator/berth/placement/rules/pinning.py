"""Rules for pinned cores and NUMA nodes."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from berth.api import names
from berth.api.text import counted
from berth.placement.devices.cpus import choose_cores, cpus_taken, free_groups
from berth.placement.devices.gpus import whole_cards_at_once
from berth.placement.devices.numa import fit_pinned, widest_span
from berth.placement.model import CpuPolicy, NumaPolicy, Pinning, Pod, Shape
from berth.placement.rejections import Cause
from berth.placement.rules.base import Filter, Scope, Score
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import Floats, Ints, Mask, NodeTable, Rows, once_per_kind

_UNLIMITED = 1 << 20


def _pinning(pod: Pod) -> Pinning:
    assert pod.shape.pinning is not None
    return pod.shape.pinning


def per_state(nodes: NodeTable, rows: Rows, function: Callable[[NodeState], float]) -> Floats:
    """Runs once for all rows with the same hardware and the same cards and cores free."""
    cards = (nodes.card_memory[rows], nodes.card_percent[rows])
    signature = np.column_stack([nodes.layouts().codes[rows], nodes.pinned_cores[rows], *cards])
    return once_per_kind(signature, lambda at: function(nodes.at(rows[at])))


def _in_words(shape: Shape) -> str:
    assert shape.pinning is not None
    cpus = shape.pinning.total
    parts = [counted(cpus, "CPU")] * bool(cpus) + ["its cards"] * bool(shape.gpus)
    return " and ".join(parts)


class CanPin(Filter):
    """What the machine could never give, however empty."""

    name = "cpu-topology"
    by_demand = True
    scope = Scope.NODE

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.shape.pinning is not None

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        return cluster.nodes.layouts().where(lambda layout: widest_span(layout, pod.shape) > 0, rows)

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        pinning, layouts = _pinning(pod), cluster.nodes.layouts()
        bare = layouts.where(lambda layout: not (layout.groups if pinning.cpu else layout.cards), rows)
        if bare.any():
            lacking = "cpus" if pinning.cpu else "gpus"
            yield Cause(self.name, int(bare.sum()), f"have no {names.INVENTORY} with {lacking}")
            rows = rows[~bare]
        small = layouts.where(
            lambda layout: not choose_cores(layout, free_groups(layout, (), pinning), pinning), rows
        )
        if small.any():
            most = int(layouts.map(lambda layout: len(layout.core_of), rows[small]).max())
            phrase = f"have too few cores to pin {pinning.total} CPUs"
            missing = max(1, pinning.total - most) * 1000
            yield Cause(self.name, int(small.sum()), phrase, f"most {most}", "cpu", missing)
        if count := int((~small).sum()):
            where = "NUMA node" if pinning.numa is NumaPolicy.SINGLE else "NUMA nodes"
            yield Cause(self.name, count, f"have no {where} large enough for {_in_words(pod.shape)}")


class FreeCores(Filter):
    name = "pinned-cores"
    by_demand = True
    scope = Scope.LOAD

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.shape.pinning is not None and pod.shape.pinning.cpu is not None

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        pinning = _pinning(pod)

        def fits(state: NodeState) -> bool:
            return (
                choose_cores(state.layout, free_groups(state.layout, state.pinned, pinning), pinning)
                is not None
            )

        return per_state(cluster.nodes, rows, fits) > 0

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        pinning = _pinning(pod)
        most = int(per_state(cluster.nodes, rows, lambda state: _free_cpus(state, pinning).total()).max())
        unit = "cache groups" if pinning.cpu is CpuPolicy.BURST else "cores"
        phrase = f"have too few whole {unit} free to pin {counted(pinning.total, 'CPU')}"
        yield Cause(self.name, len(rows), phrase, f"most {most}", "cpu", max(1, pinning.total - most) * 1000)


def _free_cpus(state: NodeState, pinning: Pinning) -> Counter[int]:
    """By NUMA node."""
    cpus: Counter[int] = Counter()
    for group in free_groups(state.layout, state.pinned, pinning):
        cpus[group.numa] += group.cpus
    return cpus


class NumaAlignment(Filter):
    name = "numa-policy"
    by_demand = True
    scope = Scope.LOAD

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.shape.pinning is not None and pod.shape.pinning.numa is not NumaPolicy.BEST_EFFORT

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        return per_state(cluster.nodes, rows, lambda state: fit_pinned(state, pod.shape) is not None) > 0

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        nodes, pinning = cluster.nodes, _pinning(pod)
        spans = nodes.layouts().map(lambda layout: widest_span(layout, pod.shape), rows)
        for span in map(int, np.unique(spans)):
            these = rows[spans == span]
            cpus = int(
                per_state(nodes, these, partial(_most, span, partial(_free_cpus, pinning=pinning))).max()
            )
            cards = int(per_state(nodes, these, partial(_most, span, _idle_cards)).max())
            figures = [f"most CPUs {cpus}"] * bool(pinning.cpu) + [f"most idle cards {cards}"] * bool(
                pod.shape.gpus
            )
            where = "one NUMA node" if span == 1 else f"{span} NUMA nodes"
            cause = Cause(
                self.name,
                len(these),
                f"have no room for {_in_words(pod.shape)} in {where}",
                ", ".join(figures),
            )
            yield (
                replace(cause, resource="cpu", missing=(pinning.total - cpus) * 1000)
                if cpus < pinning.total
                else cause
            )


def _idle_cards(state: NodeState) -> Counter[int]:
    homes = zip(state.cards(), state.layout.card_numa, strict=True)
    return Counter(numa for room, numa in homes if room.idle and numa is not None)


def _most(span: int, by_numa: Callable[[NodeState], Counter[int]], state: NodeState) -> int:
    return sum(amount for _, amount in by_numa(state).most_common(span))


def pinned_copies(nodes: NodeTable, shape: Shape, rows: Rows) -> Ints:
    """At most how many such pods each row takes, going by cores and NUMA nodes."""
    return per_state(nodes, rows, partial(_copies, shape)).astype(np.int64)


def _copies(shape: Shape, state: NodeState) -> int:
    assert shape.pinning is not None
    layout, pinning = state.layout, shape.pinning
    # The units that a pod takes whole, by NUMA node, and the fewest of them that it could do with.
    supply: Counter[int] = Counter()
    free = free_groups(layout, state.pinned, pinning)
    for group in free:
        supply[group.numa] += 1 if pinning.cpu is CpuPolicy.BURST else len(group.cores)
    if pinning.cpu is CpuPolicy.BURST:
        each = -(-pinning.total // max((group.cpus for group in free), default=1))
    else:
        each = cpus_taken(layout, pinning) // layout.threads_per_core
    if widest_span(layout, shape) != 1:
        return supply.total() // each if each else _UNLIMITED
    idle, cards = _idle_cards(state), whole_cards_at_once(shape)
    return sum(
        min(supply[numa] // each if each else _UNLIMITED, idle[numa] // cards if cards else _UNLIMITED)
        for numa in layout.numa_nodes
    )


class NumaCloseness(Score):
    """1 where a pinned pod's cards and cores would share one NUMA node."""

    name = "numa-closeness"
    by_demand = True
    weight = 3

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.shape.pinning is not None and pod.shape.pinning.numa is not NumaPolicy.SINGLE

    def score(self, cluster: Cluster, pod: Pod, rows: Rows) -> Floats:
        def closeness(state: NodeState) -> float:
            fit = fit_pinned(state, pod.shape)
            return 1 / max(1, fit.span) if fit else 0

        return per_state(cluster.nodes, rows, closeness)
