"""Defragmentation's figures, each beside its target. Exits with 1 if one is missed.

python -m benchmarks.defragmentation [PART]... [--openb DIRECTORY]
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.defragmentation import churn, comparison, large
from benchmarks.report import Figure, exit_with, show
from berth.placement.model.moves import Defragmentation
from berth.simulate.openb import read_nodes, read_pods


def _openb(options: argparse.Namespace) -> Iterator[Figure]:
    nodes = read_nodes(options.openb / "openb_node_list_gpu_node.csv")
    pods = read_pods(options.openb / f"openb_pod_list_{options.trace}.csv")
    return churn.measure(nodes, pods, options.load / 100, options.hours, options.seed, options.moves_per_hour)


PARTS: dict[str, tuple[str, Callable[[argparse.Namespace], Iterator[Figure]]]] = {
    "fewest": ("Small clusters, against a brute-force search", lambda given: comparison.measure(given.cases)),
    "speed": ("One decision on 1,000 nodes", lambda _: large.measure()),
    "openb": ("openb, with pods also leaving", _openb),
}


def main(arguments: Sequence[str] | None = None) -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defragmentation", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--cases", type=int, default=500, help="small clusters on which moves can help")
    parser.add_argument("--openb", type=Path, metavar="DIRECTORY", help="has the node list and the pod lists")
    parser.add_argument("--trace", default="default", help="the pod list")
    parser.add_argument("--load", type=int, default=95, help="the percent of the GPUs that is asked for")
    parser.add_argument("--hours", type=int, default=48)
    parser.add_argument("--moves-per-hour", type=int, default=Defragmentation().max_moves_per_hour)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    parts = options.parts or [each for each in PARTS if options.openb or each != "openb"]
    if unknown := [each for each in parts if each not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; there are {', '.join(PARTS)}")
    if "openb" in parts and not options.openb:
        parser.error("the part openb needs --openb DIRECTORY")
    if min(options.cases, options.load, options.hours, options.moves_per_hour) < 1:
        parser.error("--cases, --load, --hours and --moves-per-hour must be at least 1")
    met = True
    for title, measure in map(PARTS.__getitem__, parts):
        print(title, flush=True)
        met &= show(measure(options))
    return met


if __name__ == "__main__":
    exit_with(main)
