"""What happened in a kept fault run: a line for each fault, and each change whose line matches a pattern.

python -m benchmarks.faults.story FOLDER PATTERN
"""

import argparse
import heapq
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.faults import history
from benchmarks.faults.findings import FAULTS_FILE, clock
from benchmarks.job_lives.judge import Change
from berth.api import names
from berth.cluster.raw import dig, is_leaving, key_in, uid_of

_STATUS = ("phase", "nominatedNodeName", "scheduled", "active", "succeeded", "failed", "used", "held")


def _facts(change: Change) -> Iterator[object]:
    body, status = change.body, change.body.get("status", {})
    if change.kind == "Event":
        yield f"{body['reason']}: {body.get('message')}"
    yield from (f"{field}={status[field]}" for field in _STATUS if field in status)
    for field in ("nodeName", "suspend", "unschedulable", "holderIdentity"):
        yield dig(body, "spec", field) and f"{field}={body['spec'][field]}"
    for name in (names.UNCOUNTED, names.MAINTENANCE, names.MOVES):
        yield dig(body, "metadata", "annotations", name)
    yield from dig(body, "metadata", "finalizers", default=())
    yield from (f"seats={room['count']}@{room['node']}" for room in status.get("reservation", ()))
    for each in status.get("conditions", ()):
        yield each.get("reason") and f"[{each['type']} {each['reason']}: {each.get('message', '')}]"
    yield from (*status.get("history", ())[-1:], *status.get("evictions", ())[-1:])
    yield from (is_leaving(body) and "leaving", change.gone and "gone")


def _lines(folder: Path, pattern: str) -> Iterator[str]:
    last: dict[str, str] = {}
    for change in history.read(folder):
        line = " ".join(map(str, filter(None, (change.kind, key_in(change.body), *_facts(change)))))
        if last.get(uid_of(change.body)) != line and re.search(pattern, line):
            last[uid_of(change.body)] = line
            yield f"{clock(change.time)} {change.version} {line}"


def story(folder: Path, pattern: str) -> Iterable[str]:
    return heapq.merge((folder / FAULTS_FILE).read_text().splitlines(), _lines(folder, pattern))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", help="a regular expression, such as a job's name")
    arguments = parser.parse_args()
    for line in story(arguments.folder, arguments.pattern):
        print(line)


if __name__ == "__main__":
    main()
