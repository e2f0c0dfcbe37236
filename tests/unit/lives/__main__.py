"""Runs histories by their seeds: `python -m tests.unit.lives 0 1000`, or one seed with its whole log."""

import argparse
import gc
import os
import sys
from collections import Counter
from contextlib import nullcontext

from tests.unit.lives.asking import Asking
from tests.unit.lives.claims import Claimed
from tests.unit.lives.contest import Contest, KeepingRoom
from tests.unit.lives.fleet import Fleet
from tests.unit.lives.history import History, InOrder, Pipelines
from tests.unit.lives.idling import Idling
from tests.unit.lives.serving import Serving
from tests.unit.lives.thresholds import least_thresholds


def _cpu_seconds():
    """With those of its forks."""
    return sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?", help="the first seed that is not run")
    parser.add_argument("--seen", action="store_true", help="count what happened")
    parser.add_argument("--contested", action="store_true", help="teams contend, and the oracle judges")
    parser.add_argument("--lending", action="store_true", help="contested, with lending limits")
    parser.add_argument("--idle", action="store_true", help="contested, and some work leaves its cards idle")
    parser.add_argument("--claims", action="store_true", help="the cards come through DRA")
    parser.add_argument("--in-order", action="store_true", help="gangs make their pods one by one")
    parser.add_argument("--after", action="store_true", help="jobs wait for earlier ones")
    parser.add_argument("--serving", action="store_true", help="the work is services and Spark")
    parser.add_argument("--why", action="store_true", help="contested, and the answers of why are judged")
    parser.add_argument("--fleet", action="store_true", help="moves, windows, idleness and a limit at once")
    parser.add_argument("--as-large", action="store_true", help="take the paths of large backlogs and gangs")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + 1 if arguments.end is None else arguments.end)
    plain = InOrder if arguments.in_order else Serving if arguments.serving else History
    plain = Pipelines if arguments.after else plain
    # The collector would otherwise go through every imported module again and again.
    gc.freeze()
    started, findings, seen = _cpu_seconds(), 0, Counter()
    for seed in seeds:
        kind = Contest if arguments.contested else Claimed if arguments.claims else plain
        kind = Asking if arguments.why else Fleet if arguments.fleet else kind
        with least_thresholds() if arguments.as_large else nullcontext():
            history = (KeepingRoom if arguments.lending else Idling if arguments.idle else kind)(seed)
            finding = history.run()
        seen += history.checks.seen
        if arguments.end is None:
            print("\n".join(history.cluster.log))
        if finding:
            findings += 1
            print(f"seed {seed}: {finding}", flush=True)
    for what, count in sorted(seen.items()) if arguments.seen else ():
        print(f"{count:8} {what}")
    print(f"{len(seeds)} histories, {findings} with a finding, {_cpu_seconds() - started:.1f} s of CPU")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
