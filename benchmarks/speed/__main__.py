"""Berth's speed and memory, each figure beside its target. Exits with 1 if one is missed.

python -m benchmarks.speed [PART]... [--runs N] [--scale X]
"""

import argparse
from collections.abc import Callable, Iterator, Sequence

from benchmarks.report import Figure, exit_with, show
from benchmarks.speed import (
    backlog,
    behind,
    claims,
    core,
    footprint,
    latency,
    queues,
    releases,
    steps,
    throughput,
)

PARTS: dict[str, tuple[str, Callable[[int, float], Iterator[Figure]]]] = {
    "throughput": ("1,000 nodes and 5,000 waiting pods", throughput.measure),
    "constraints": ("The same, with more to decide", throughput.measure_others),
    "claims": ("200 nodes of 8 GPUs, and 1,600 pods with a ResourceClaim each", claims.measure),
    "latency": ("One more pod, while 5,000 can't be placed", latency.measure),
    "behind": ("One more pod, behind every kind of backlog while 5 pods end a second", behind.measure),
    "core": ("The core alone: 5,000 nodes, 40,000 GPUs, 150,000 pods", core.measure),
    "backlog": ("The core's CPU for one unrelated pod ending and one arriving", backlog.measure),
    "queues": ("The same behind queued Jobs, in each whenBlocked mode", queues.measure),
    "releases": ("400 Jobs run and 600 wait in 4 queues, and one ends", releases.measure),
    "steps": ("The core alone: the lives of jobs of 20,000 pods", steps.measure),
    "footprint": ("The operator: 5,000 nodes and 150,000 pods", footprint.measure),
}


def main(arguments: Sequence[str] | None = None) -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many")
    parser.add_argument("--scale", type=float, default=1, help="for a quick try; the targets are for 1")
    options = parser.parse_args(arguments)
    if unknown := [each for each in options.parts if each not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; there are {', '.join(PARTS)}")
    if options.runs < 1 or not 0.01 <= options.scale <= 2:
        parser.error("--runs must be at least 1, and --scale from 0.01 to 2")
    met = True
    for title, measure in (PARTS[each] for each in options.parts or PARTS):
        print(title + f" (scaled by {options.scale:g})" * (options.scale != 1), flush=True)
        met &= show(measure(options.runs, options.scale))
    return met


if __name__ == "__main__":
    exit_with(main)
