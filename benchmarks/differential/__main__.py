"""`python -m benchmarks.differential`: exits with 1 if the two disagree or a filter decided only one way."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.differential.trial import TOPICS, build_worlds, one_sided, run_trial, tally

# Each answer takes longer in a larger cluster, so a long run uses several control planes in turn.
_WORLDS_AT_ONCE = 64


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=50, help=f"each gives {len(TOPICS)} verdicts")
    options = parser.parse_args()
    worlds, verdicts = build_worlds(options.seed, options.rounds), []
    for first in range(0, len(worlds), _WORLDS_AT_ONCE):
        with tempfile.TemporaryDirectory(prefix="berth-differential-") as directory:
            verdicts += run_trial(Path(directory), worlds[first : first + _WORLDS_AT_ONCE])
        print(f"{len(verdicts)} verdicts so far", flush=True)

    counts = tally(verdicts)
    print(f"{'Agreed':40} {'fits':>5} {'not':>5}")
    for topic in TOPICS:
        print(f"{topic:40} {counts[topic, True]:5} {counts[topic, False]:5}")
    disagreements = [each for each in verdicts if not each.agreed]
    for each in disagreements:
        print(
            f"\n{each.probe.topic}, on {each.world.node_name(each.probe.node)}: {json.dumps(each.probe.pod)}"
        )
        print(f"  kube-scheduler: {each.kube_scheduler.fits} {each.kube_scheduler.message:.300}")
        print(f"  Berth: {each.berth.fits} {each.berth.message:.300}")
    repeated, lacking = sum(each.asked_twice for each in verdicts), one_sided(verdicts)
    print(f"\n{len(verdicts)} verdicts, {len(disagreements)} disagreements, {repeated} asked twice")
    if reworded := sum(each.reworded and each.agreed for each in verdicts):
        print(f"In {reworded}, kube-scheduler agreed only with a namespace selector written out as a list")
    if lacking:
        print(f"Decided only one way: {'; '.join(lacking)}")
    return 1 if disagreements or lacking else 0


if __name__ == "__main__":
    sys.exit(main())
