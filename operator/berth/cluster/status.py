"""Writing the status of Berth's own objects, only where it differs from what is stored."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from berth.api.kinds import Kind
from berth.cluster.client import Api, Json
from berth.cluster.outbox import timestamp
from berth.cluster.records import Record

ADMITTED = "Admitted"
# Only ever False: the gang would never start, though the cause of its wait doesn't show that.
FEASIBLE = "Feasible"
# Its reason for a job that went ahead of a blocked one.
BACKFILLED = "Backfilled"


class Verdict(NamedTuple):
    """A condition without its bookkeeping."""

    holds: bool
    reason: str
    message: str
    # When it came to hold or not, if that isn't simply when it is first written.
    since: float | None = None


@dataclass(frozen=True)
class Report:
    """A whole status. A field that is None is absent."""

    fields: Json = field(default_factory=dict)
    conditions: dict[str, Verdict] = field(default_factory=dict)


def stored_condition(record: Record[Any], kind: str) -> Json:
    return next((each for each in record.status.get("conditions") or () if each.get("type") == kind), {})


def whole_status(record: Record[Any], report: Report, now: float) -> Json:
    return {
        **{name: value for name, value in report.fields.items() if value is not None},
        "observedGeneration": record.generation,
        "conditions": [_condition(record, name, verdict, now) for name, verdict in report.conditions.items()],
    }


async def write_status(api: Api, kind: Kind[Any, Any], record: Record[Any], report: Report) -> Json | None:
    """Returns the stored object, if anything had to be written."""
    status = whole_status(record, report, time.time())
    if status == record.status:
        return None
    # The uid keeps this status off a new object of the same name.
    patch = [
        {"op": "replace", "path": "/metadata/uid", "value": record.uid},
        {"op": "add", "path": "/status", "value": status},
    ]
    stored: Json = await api.patch(f"{kind.path(record.namespace, record.name)}/status", patch, "json")
    record.status = stored["status"]
    return stored


def _condition(record: Record[Any], name: str, verdict: Verdict, now: float) -> Json:
    before = stored_condition(record, name)
    unchanged = verdict.since is None and before.get("status") == str(verdict.holds)
    return {
        "type": name,
        "status": str(verdict.holds),
        "reason": verdict.reason,
        "message": verdict.message,
        "lastTransitionTime": before["lastTransitionTime"] if unchanged else timestamp(verdict.since or now),
        "observedGeneration": record.generation,
    }
