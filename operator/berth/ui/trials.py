"""`why` and `plan`, which run the scheduler on a copy of the cluster, each in a process of its own."""

import asyncio
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from msgspec import Struct, structs

from berth.answers.worker import FAILED, in_a_worker
from berth.api.text import printable
from berth.cluster.client import Json
from berth.errors import BerthError
from berth.manifests import parse_manifests
from berth.ui.source import Source
from berth.whatif.plan import Request, make_plan
from berth.whatif.report import Plan
from berth.why.explain import explain
from berth.why.gather import Evidence, gather_why
from berth.why.published import read_events
from berth.why.report import Explanation
from berth.why.subject import Subject
from berth.why.text import lines_of

T = TypeVar("T")

SECONDS = 120.0
_AT_ONCE = 2
# As `berth why` indents it under a suggestion.
_COMMAND = re.compile(r" {5}(?:then )?(kubectl .*)")


class Line(Struct):
    text: str
    # Ready for a shell.
    command: bool
    under: list["Line"]


class Trials:
    """Plans and explanations have separate places, so that neither kind waits for the other."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._plans = asyncio.Semaphore(_AT_ONCE)
        self._explanations = asyncio.Semaphore(_AT_ONCE)

    async def plan(self, pasted: bytes, drain: Sequence[str], namespace: str) -> Json:
        snapshot = await self._source.snapshot()

        def work() -> Plan:
            reading = parse_manifests(pasted, "YAML")
            if not (reading.manifests or reading.problems or drain):
                raise BerthError("there is nothing to plan; paste a manifest, or pick a node to drain")
            request = Request(reading.manifests, (), drain, namespace)
            report = make_plan(snapshot, request, partial(self._source.rules, snapshot))
            report.problems[:0] = reading.problems
            return report

        return {"asOf": snapshot.taken, "report": await _apart(self._plans, work)}

    async def why(self, subject: Subject) -> Json:
        told = await self._explain(subject)
        now = self._source.now()
        bare = Explanation(kind=told.kind, namespace=told.namespace, name=told.name, source=told.source)
        parts = {
            "blockers": structs.replace(bare, blockers=told.blockers),
            "suggestions": structs.replace(bare, suggestions=told.suggestions),
            "rest": structs.replace(told, blockers=[], suggestions=[]),
        }
        # The first line is the summary.
        report: Json = {
            name: outline(islice(lines_of(part, now), 1, None), self._source.flags)
            for name, part in parts.items()
        }
        report["summary"] = printable(told.summary)
        return {"asOf": now, "notes": [], "report": report}

    async def _explain(self, subject: Subject) -> Explanation:
        source, api = self._source, self._source.api
        found: Evidence | Explanation
        if source.saved:
            found = source.saved, subject, await read_events(api, subject.namespace)
        else:
            # It is asked when the workload has just changed.
            found = await gather_why(api, subject, partial(source.snapshot, fresh=True))
        if isinstance(found, Explanation):
            return found
        return await _apart(self._explanations, partial(explain, *found, partial(source.rules, found[0])))


async def _apart(places: asyncio.Semaphore, work: Callable[[], T]) -> T:
    async with places:
        try:
            return await in_a_worker(work, SECONDS)
        except BerthError as error:
            if str(error) == FAILED:
                raise BerthError("Berth failed on it; the cause is in the output of berth ui") from None
            raise


def outline(lines: Iterable[str], flags: Sequence[str] = ()) -> list[Line]:
    """Nested by indentation, so that the page says all that the command does, in the same words."""
    roots: list[Line] = []
    open_lines: list[tuple[int, Line]] = []
    for text in filter(None, map(printable, lines)):
        depth, command = len(text) - len(text.lstrip(" ")), _COMMAND.fullmatch(text)
        words = [command[1], *map(shlex.quote, flags)] if command else [text.strip()]
        line = Line(" ".join(words), bool(command), [])
        open_lines = [each for each in open_lines if each[0] < depth]
        (open_lines[-1][1].under if open_lines else roots).append(line)
        open_lines.append((depth, line))
    return roots
