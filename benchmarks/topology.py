"""How long choosing cards by their links takes, and what it gains over taking the lowest free indexes.

    python -m benchmarks.topology [PASTE ...]

Each PASTE is a file with the output of `nvidia-smi topo -m`.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from benchmarks.report import exit_with
from berth.api import names
from berth.api.inventory import Card, Inventory
from berth.placement.devices.gpus import choose_cards, positions_of
from berth.placement.model import GpuAsk, Node, Shape
from berth.placement.state import links
from berth.placement.state.node_state import NodeState
from berth.sandbox.topology import parse_topo, read_paste

Matrix = Sequence[Sequence[str]]

CUBE_MESH = Path(__file__).parents[1] / "examples/topology/v100-cube-mesh.txt"
# Milliseconds, by the number of cards.
TARGETS = {8: 1.0, 16: 10.0}
REPEATS = 15


def wired(count: int, code: Callable[[int, int], str]) -> Matrix:
    return [["X" if a == b else code(min(a, b), max(a, b)) for b in range(count)] for a in range(count)]


def tree(first: int, second: int) -> str:
    """Bridged pairs below a PCIe tree. Many sets tie, so the rule that keeps sets whole has work to do."""
    return ("NV4", "PIX", "PXB", "PHB", "NODE", "SYS")[(first ^ second).bit_length() - 1]


def node_with(matrix: Matrix, free: Sequence[int]) -> NodeState:
    cards = tuple(Card(at, f"GPU-{at}", "V100", 16384, healthy=at in free) for at in range(len(matrix)))
    inventory = Inventory(version=1, gpus=cards, links=tuple(map(tuple, matrix)))
    state = NodeState("node", 0)
    state.set_node(Node(name="node", allocatable={}, inventory=inventory))
    return state


def choose(state: NodeState, count: int) -> Sequence[int]:
    containers = choose_cards(state, Shape(requests={names.GPU: count}, gpus=(GpuAsk("main", count),)))
    assert containers is not None
    return positions_of(state, containers)


def slowest_request_ms(matrix: Matrix) -> float:
    """On an empty node, with every cache emptied first: the median CPU time of the worst request size."""

    def once(count: int) -> float:
        state = node_with(matrix, range(len(matrix)))
        links.forget()
        started = time.thread_time()
        choose(state, count)
        return (time.thread_time() - started) * 1000

    sizes = range(1, len(matrix) + 1)
    return max(statistics.median(once(count) for _ in range(REPEATS)) for count in sizes)


def mean_slowest_links(matrix: Matrix, count: int) -> tuple[float, float]:
    """Berth's and the lowest indexes', over every set of free cards that leaves a choice."""
    judge = links.Links(matrix)
    pairs = [
        (judge.quality(choose(node_with(matrix, free), count)).slowest, judge.quality(free[:count]).slowest)
        for free in occupancies(len(matrix), count)
    ]
    return statistics.mean(ours for ours, _ in pairs), statistics.mean(lowest for _, lowest in pairs)


def occupancies(cards: int, count: int) -> Iterator[Sequence[int]]:
    """All of them up to 8 cards, and a seeded sample beyond."""
    if cards <= 8:
        return (free for size in range(count + 1, cards + 1) for free in combinations(range(cards), size))
    rng = random.Random(0)
    return (sorted(rng.sample(range(cards), rng.randint(count + 1, cards))) for _ in range(250))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pastes", nargs="*", type=Path, default=[CUBE_MESH], metavar="PASTE")
    machines = {
        path.stem: parse_topo(read_paste(path), str(path)).links for path in parser.parse_args().pastes
    }

    print("Mean slowest link in nominal GB/s, Berth / lowest free indexes")
    for name, matrix in machines.items():
        means = {count: mean_slowest_links(matrix, count) for count in (2, 3, 4) if count < len(matrix)}
        cells = (f"{count} cards {ours:.1f} / {lowest:.1f}" for count, (ours, lowest) in means.items())
        print(f"  {name:34}{'   '.join(cells)}")

    print("CPU time of one uncached choice, at the worst request size")
    missed = False
    for name, timed in (
        machines | {f"tree of {count}": wired(count, tree) for count in (8, 16, 32, 64)}
    ).items():
        took, target = slowest_request_ms(timed), TARGETS.get(len(timed))
        missed |= target is not None and took >= target
        print(f"  {name:34}{took:6.2f} ms" + (f"   target {target:g} ms" if target else ""))
    return not missed


if __name__ == "__main__":
    exit_with(main)
