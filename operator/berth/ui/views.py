"""The report behind each view. Each is handed a function for what the user's rights leave out."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus

import msgspec

from berth.answers.topics import Question, Topics
from berth.api.kinds.fields import GPUModel
from berth.api.kinds.inquiry import InquirySpec
from berth.api.kinds.parsing import value_fault
from berth.api.quantity import parse_quantity
from berth.cluster.client import Json, suppress_status
from berth.cluster.raw import name_of
from berth.cluster.served import served_names
from berth.errors import BerthError
from berth.reports.fleet import Fleet, gather_fleet
from berth.reports.jobs import describe, gather_workloads
from berth.reports.members import Members, members_of
from berth.reports.queues import gather_queues
from berth.reports.quotas import Branch
from berth.reports.tenant import visible_quotas, visible_usage
from berth.reports.timeline import Timeline, gather_timeline
from berth.reports.workloads import read_workload
from berth.ui.source import Source
from berth.why.subject import Subject

Note = Callable[[str], None]
View = Callable[[Source, Note], Awaitable[object]]


async def answer(source: Source, view: View) -> bytes:
    """As JSON, with its notes and its time."""
    notes: list[str] = []
    began = source.now()
    report = await view(source, notes.append)
    return msgspec.json.encode({"asOf": began, "notes": notes, "report": report})


async def _note_outage(source: Source, note: Note) -> None:
    """Status stands still while no operator leads. One who may not read its Lease is told by the answers."""
    question = Question("", "", "", InquirySpec(topic="GPUs"), source.now())
    with suppress_status(HTTPStatus.FORBIDDEN):
        if caveat := await Topics(source.api, source.rules).caveat(question):
            note(caveat)


async def cluster(source: Source, note: Note) -> Fleet:
    await _note_outage(source, note)
    return await gather_fleet(source.api, source.now(), note)


async def queues(source: Source, note: Note) -> Timeline:
    await _note_outage(source, note)
    return await gather_timeline(source.api, note)


async def quotas(source: Source, note: Note) -> Json:
    """`numbers` has the value of each quantity, for the bars."""
    await _note_outage(source, note)
    roots, namespace = await visible_quotas(source.api, source.now(), None, note)
    numbers = {}
    for text in _quantities(roots):
        with suppress(ValueError):
            numbers[text] = float(parse_quantity(text))
    return {"roots": roots, "namespace": namespace, "numbers": numbers}


def _quantities(branches: Iterable[Branch]) -> Iterator[str]:
    for branch in branches:
        for figures in branch.resources.values():
            yield from filter(None, msgspec.structs.astuple(figures))
        yield from _quantities(branch.children)


async def workloads(namespace: str, source: Source, note: Note) -> Json:
    found = await gather_workloads(source.api, namespace, note)
    return {"jobs": describe(found, source.now())}


async def workload(subject: Subject, source: Source, note: Note) -> Members:
    return members_of(await read_workload(source.api, subject), source.now())


async def namespaces(source: Source, note: Note) -> list[str]:
    return await _names(source, "/api/v1/namespaces") or [source.api.default_namespace]


async def nodes(source: Source, note: Note) -> list[str]:
    return await _names(source, "/api/v1/nodes")


async def _names(source: Source, path: str) -> list[str]:
    with suppress_status(HTTPStatus.FORBIDDEN):
        return sorted(map(name_of, await source.api.list(path)))
    return []


async def choices(source: Source, note: Note) -> Json:
    """For the form. It works without those that can't be had."""
    found: Json = {"schedulers": await served_names(source.api), "queues": [], "models": []}
    try:
        usage = await visible_usage(source.api, source.now(), None, note)
        found["models"] = [each for each in usage.models if not value_fault(GPUModel, each.model)]
        listed = (await gather_queues(source.api, None, None, lambda _: None)).queues
        found["queues"] = [each.name for each in listed if each.settings]
    except BerthError as error:
        note(f"the lists are incomplete: {error}")
    return found


# Those that take no argument.
PLAIN: dict[str, View] = {
    each.__name__: each for each in (cluster, queues, quotas, namespaces, nodes, choices)
}
