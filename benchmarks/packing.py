"""GPU allocation on the openb traces under the protocol of Weng et al., beside their published means.

python -m benchmarks.packing DIRECTORY [--seeds N] [--trace NAME]...
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from benchmarks.report import Figure, exit_with, show
from berth.simulate.openb import read_nodes, read_pods
from berth.simulate.pack import Policy, pack
from berth.simulate.protocol import curve, inflate, until_full

NODES = "openb_node_list_gpu_node.csv"
_PODS = "openb_pod_list_"


class Published(NamedTuple):
    best_fit: float
    fgd: float


PUBLISHED = {
    "default": Published(92.86, 95.23),
    "gpushare100": Published(84.62, 86.64),
    "multigpu50": Published(95.62, 97.09),
    "cpu250": Published(91.21, 93.20),
    "gpuspec33": Published(80.39, 87.84),
}


def allocation(directory: Path, trace: str, policy: Policy, seed: int) -> float:
    nodes, pods = read_nodes(directory / NODES), read_pods(directory / f"{_PODS}{trace}.csv")
    arrivals = until_full(nodes, inflate(nodes, pods, seed))
    return curve(nodes, arrivals, pack(nodes, arrivals, policy))[-1].allocated


def measure(directory: Path, traces: Sequence[str], seeds: int) -> Iterator[Figure]:
    leads = []
    with ProcessPoolExecutor() as pool:
        for trace in traces:
            means = {}
            for policy in (Policy.LEAST_FRAGMENTATION, Policy.BEST_FIT):
                runs = [pool.submit(allocation, directory, trace, policy, seed) for seed in range(seeds)]
                found = [each.result() for each in runs]
                means[policy] = fmean(found)
                spread = f", standard deviation {stdev(found):.2f}" if seeds > 1 else ""
                yield Figure(f"{trace}: {policy}{spread}", means[policy], "%")
            if published := PUBLISHED.get(trace):
                leads.append(means[Policy.LEAST_FRAGMENTATION] - published.fgd)
                gap = means[Policy.BEST_FIT] - published.best_fit
                yield Figure(f"{trace}: lead over the paper's FGD", leads[-1], "points", at_least=-0.1)
                yield Figure(f"{trace}: BestFit against the paper's", gap, "points", -0.3, 0.3)
    if leads:
        yield Figure("Mean lead over FGD", fmean(leads), "points", at_least=0)
    if "default" in traces:
        began = time.perf_counter()
        pack(read_nodes(directory / NODES), read_pods(directory / f"{_PODS}default.csv"))
        yield Figure("Reading and packing the default trace", time.perf_counter() - began, "s", at_most=10)


def main(arguments: Sequence[str] | None = None) -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    parser.add_argument("directory", type=Path, help=f"holds {NODES} and {_PODS}NAME.csv")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trace", action="append", metavar="NAME", help="by default all in the directory")
    options = parser.parse_args(arguments)
    found = sorted(each.stem.removeprefix(_PODS) for each in options.directory.glob(f"{_PODS}*.csv"))
    if not found:
        parser.error(f"{options.directory} has no {_PODS}NAME.csv")
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    return show(measure(options.directory, options.trace or found, options.seeds))


if __name__ == "__main__":
    exit_with(main)
