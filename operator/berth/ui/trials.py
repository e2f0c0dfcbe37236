"""`why` and `plan`, which run the scheduler on a copy of the cluster, each in a process of its own."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from msgspec import Struct, structs

from berth.answers.worker import FAILED, in_a_worker
from berth.api.text import printable
from berth.cluster.client import Json
from berth.cluster.inquiries import Unanswered
from berth.errors import BerthError
from berth.manifests import parse_manifests
from berth.ui.source import Source
from berth.whatif.plan import Request, make_plan
from berth.whatif.report import Plan
from berth.whatif.snapshot import NotAllowed
from berth.why.asked import ask_why
from berth.why.explain import explain
from berth.why.published import explain_published, read_events, read_namespace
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
        report: Json = {name: outline(islice(lines_of(part, now), 1, None)) for name, part in parts.items()}
        report["summary"] = printable(told.summary)
        return {"asOf": now, "notes": [], "report": report}

    async def _explain(self, subject: Subject) -> Explanation:
        """From the whole cluster; else an Inquiry's answer; else what is published."""
        source, api = self._source, self._source.api
        try:
            # It is asked when the workload has just changed.
            snapshot = await source.snapshot(fresh=True)
        except NotAllowed:
            pass
        else:
            if source.saved or subject.kind not in snapshot.unread:
                events, rules = await read_events(api, subject.namespace), partial(source.rules, snapshot)
                return await _apart(self._explanations, partial(explain, snapshot, subject, events, rules))
        try:
            return await ask_why(api, subject)
        except Unanswered as error:
            unanswered = f"Asking for the full answer failed: {error}."
        objects, hidden = await read_namespace(api, subject)
        told = explain_published(objects, subject, hidden)
        told.notes.append(unanswered)
        return told


async def _apart(places: asyncio.Semaphore, work: Callable[[], T]) -> T:
    async with places:
        try:
            return await in_a_worker(work, SECONDS)
        except BerthError as error:
            if str(error) == FAILED:
                raise BerthError("Berth failed on it; the cause is in the output of berth ui") from None
            raise


def outline(lines: Iterable[str]) -> list[Line]:
    """Nested by indentation, so that the page says all that the command does, in the same words."""
    roots: list[Line] = []
    open_lines: list[tuple[int, Line]] = []
    for text in filter(None, map(printable, lines)):
        depth, command = len(text) - len(text.lstrip(" ")), _COMMAND.fullmatch(text)
        line = Line(command[1] if command else text.strip(), bool(command), [])
        open_lines = [each for each in open_lines if each[0] < depth]
        (open_lines[-1][1].under if open_lines else roots).append(line)
        open_lines.append((depth, line))
    return roots
