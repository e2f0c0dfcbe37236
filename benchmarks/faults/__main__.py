"""Run two replicas through seeded faults under churn. Exits 1 on a finding, or if a feature never acted.

python -m benchmarks.faults [--faults N] [--seed S] [--keep FOLDER]
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.faults.run import run_faults
from benchmarks.faults.witness import FEATURES
from berth.errors import BerthError
from berth.sandbox.process import exit_on_signals


def _listed(counts: Mapping[Any, float]) -> str:
    return ", ".join(f"{name} {count:.0f}" for name, count in sorted(counts.items()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--keep", type=Path, help="a new folder for the logs, which otherwise stay only after a finding"
    )
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be at least 1")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"--keep: {arguments.keep} already exists")
    directory = arguments.keep or Path(tempfile.mkdtemp(prefix="berth-faults-"))
    try:
        with exit_on_signals():
            report = run_faults(directory, arguments.faults, arguments.seed, partial(print, flush=True))
    except BerthError as error:
        print(f"{error}\nThe logs are in {directory}", file=sys.stderr)
        return 1
    findings = report.findings + [f"No {each} in this run" for each in FEATURES if not report.acted[each]]
    print(f"{report.faults.total()} faults in {report.seconds:.0f} s: {_listed(report.faults)}")
    print(f"Requests that met one: {_listed(report.requests_hit)}")
    print(f"{report.takeovers} takeovers, {report.binds} binds; ran to the end: {_listed(report.finished)}")
    print(f"Features at work: {_listed(report.acted)}")
    print(f"The longest doubts, in seconds: {_listed(report.longest_doubts)}")
    print("\n".join(findings) or "No findings")
    if findings:
        print(f"To trace them: python -m benchmarks.faults.story {directory} NAME")
    elif not arguments.keep:
        shutil.rmtree(directory)
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
