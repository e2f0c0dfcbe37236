"""What Berth makes of a job that has just been submitted, read from the job's own namespace."""

import asyncio
import time
from enum import StrEnum
from http import HTTPStatus
from typing import NamedTuple

from berth.api.kinds import POD_GROUP
from berth.cluster.client import Api, ApiError, Json, Unreachable
from berth.cluster.raw import condition_of, dig, namespace_of, uid_of
from berth.cluster.status import ADMITTED, FEASIBLE
from berth.placement.rejections import REFUSALS, Reason

_PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.1
# Berth may not yet have seen an object that was made a moment before, so a cause must last this long.
_LASTING_SECONDS = 0.5


class Fate(StrEnum):
    STARTS = "starts"
    WAITS = "waits"
    NEVER = "can never run"
    UNKNOWN = "has no verdict yet"


class Verdict(NamedTuple):
    fate: Fate
    cause: str = ""

    def __str__(self) -> str:
        return f"{self.fate}: {self.cause}" if self.cause else self.fate


_UNSEEN = Verdict(Fate.UNKNOWN, f"Berth has not judged it within {_PATIENCE_SECONDS:g} s; is it running?")


async def await_verdict(api: Api, job: Json, group: str) -> Verdict:
    """The job exists by now, so a failure to read is no error."""
    deadline, last, since = time.monotonic() + _PATIENCE_SECONDS, _UNSEEN, 0.0
    while (now := time.monotonic()) < deadline:
        try:
            stored = await api.find(POD_GROUP.path(namespace_of(job), group))
            verdict = verdict_in(stored or {}) or await _refused_pods(api, job) or _UNSEEN
        except (ApiError, Unreachable) as error:
            return Verdict(Fate.UNKNOWN, f"its PodGroup can't be read: {error}")
        if verdict.fate is not last.fate:
            since = now
        last = verdict
        if last.fate is Fate.STARTS or (last is not _UNSEEN and now - since >= _LASTING_SECONDS):
            break
        await asyncio.sleep(_POLL_SECONDS)
    return last


def verdict_in(group: Json) -> Verdict | None:
    """None while Berth has only part of the job before it."""
    status = group.get("status", {})
    admitted, scheduled = condition_of(group, ADMITTED), condition_of(group, "Scheduled")
    released = admitted.get("status") == "True"
    # A queue that releases by quota alone keeps no room, and the pods may yet wait for nodes.
    if scheduled.get("status") == "True" or (released and status.get("reservation")):
        return Verdict(Fate.STARTS)
    if status.get("phase") in ("Succeeded", "Failed"):
        return Verdict(Fate.STARTS)
    queued = dig(group, "spec", "queue") and not released
    why = condition_of(group, FEASIBLE) or (admitted if queued else scheduled)
    if why.get("reason") in (None, Reason.GANG) or not why.get("message"):
        return None
    if why["reason"] in REFUSALS:
        return Verdict(Fate.NEVER, why["message"])
    position = status.get("queuePosition")
    place = f" (number {position} in JobQueue {group['spec']['queue']})" if position else ""
    return Verdict(Fate.WAITS, why["message"] + place)


async def _refused_pods(api: Api, job: Json) -> Verdict | None:
    """Berth never sees a pod that the API server refuses, as for a full ResourceQuota."""
    selector = {"fieldSelector": f"involvedObject.uid={uid_of(job)},reason=FailedCreate"}
    try:
        events = await api.list(f"/api/v1/namespaces/{namespace_of(job)}/events", selector)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None
    return Verdict(Fate.WAITS, f"its pods are refused: {events[-1].get('message')}") if events else None
