"""The annotation that names the jobs which must succeed before this one starts."""

import re
from typing import Final

from berth.api import names
from berth.api.kinds.fields import DNS_NAME
from berth.api.text import comma_separated
from berth.cluster.raw import Json
from berth.errors import InvalidField, annotation_field
from berth.jobs.marks import annotation
from berth.jobs.registry import ADAPTERS

MOST_DEPENDENCIES: Final = 100
_LONGEST_NAME = 253
_KINDS = {
    spelled: kind
    for kind, adapter in ADAPTERS.items()
    for word in (kind.lower(), adapter.kind.plural)
    for spelled in (word, f"{word}.{adapter.kind.group}")
}


def dependencies_of(kind: str, job: Json) -> tuple[str, ...]:
    itself = f"{kind}/{job['metadata'].get('name')}"
    return parse_after(annotation(job, names.AFTER), itself, annotation_field(names.AFTER))


def parse_after(text: str, itself: str, field: str) -> tuple[str, ...]:
    """Each as Kind/name. A bare name is that of a Job."""
    parts = comma_separated(text)
    if len(parts) > MOST_DEPENDENCIES:
        raise InvalidField(field, f"must name at most {MOST_DEPENDENCIES} jobs (got {len(parts)})")
    found = tuple(dict.fromkeys(_job_in(part, field) for part in parts))
    if itself in found:
        raise InvalidField(field, "names the job itself")
    return found


def _job_in(part: str, field: str) -> str:
    spelled, _, name = part.partition("/") if "/" in part else ("job", "", part)
    if (kind := _KINDS.get(spelled.lower())) is None:
        raise InvalidField(field, f"the kind must be one of {', '.join(ADAPTERS)} (got {part[:80]!r})")
    if len(name) > _LONGEST_NAME or not re.fullmatch(DNS_NAME, name):
        raise InvalidField(field, f"must be NAME or KIND/NAME of a job in its namespace (got {part[:80]!r})")
    return f"{kind}/{name}"
