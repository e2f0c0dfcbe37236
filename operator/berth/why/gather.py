"""The fullest explanation that the user's rights allow."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from berth.cluster.client import Api, Json
from berth.cluster.inquiries import Unanswered
from berth.whatif.snapshot import NotAllowed, Snapshot
from berth.why.asked import ask_why
from berth.why.published import explain_published, read_events, read_namespace
from berth.why.report import Explanation
from berth.why.subject import Subject

# The arguments of `explain`, which takes long, so the caller chooses where it runs.
Evidence = tuple[Snapshot, Subject, list[Json]]


async def gather_why(
    api: Api, subject: Subject, take: Callable[[], Awaitable[Snapshot]]
) -> Evidence | Explanation:
    """The whole cluster; for one who may not read that, an Inquiry's answer, or else what is published."""
    snapshot = None
    with suppress(NotAllowed):
        snapshot = await take()
    if snapshot is not None and subject.kind not in snapshot.unread:
        return snapshot, subject, await read_events(api, subject.namespace)
    try:
        return await ask_why(api, subject)
    except Unanswered as error:
        unanswered = f"Asking for the full answer failed: {error}."
    objects, hidden = await read_namespace(api, subject)
    told = explain_published(objects, subject, hidden)
    told.notes.append(unanswered)
    return told
