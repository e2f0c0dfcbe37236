"""The PodGroup that a job needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from berth.api import names
from berth.api.kinds import PodGroupSpec, parse_spec
from berth.api.text import comma_separated
from berth.cluster.raw import Json, dig
from berth.errors import InvalidField, MetadataKey, annotation_field
from berth.jobs.base import Stage, Terms
from berth.jobs.marks import annotation, role_of

# Where each field of the PodGroup came from, for messages.
_ORIGINS = {
    "spec.queue": MetadataKey.of("label", names.QUEUE),
    "spec.expectedRuntime": annotation_field(names.EXPECTED_RUNTIME),
    "spec.topology.required": annotation_field(names.TOPOLOGY_REQUIRED),
    "spec.topology.preferred": annotation_field(names.TOPOLOGY_PREFERRED),
    "spec.onMemberLoss": annotation_field(names.ON_MEMBER_LOSS),
    "spec.sameGPUModel": annotation_field(names.SAME_GPU_MODEL),
    "spec.priorityClassName": "priorityClassName",
    "spec.roles": "the roles of its pod templates",
}


class Minimum(NamedTuple):
    total: int
    roles: Mapping[str, int]


def minimum_of(stages: Sequence[Stage], asked: int | None) -> Minimum:
    """That of the stages whose turn has come. `stages` are those that have pods."""
    current = [stage for stage in stages if not stage.later]
    if asked is None:
        roles = {role_of(each): _fewest(each) for each in sorted(current, key=lambda each: not each.leads)}
        # Elastic ranges may all begin at 0, and a job starts with at least one pod.
        total = sum(roles.values()) or min(1, sum(each.left for each in current))
    else:
        total = min(asked, sum(each.left for each in current))
        roles = _roles(current, total)
    return Minimum(total, {role: count for role, count in roles.items() if count > 0 and len(stages) > 1})


def later_minimum(stage: Stage, stages: Sequence[Stage], asked: int | None) -> int:
    """The gang that a later stage will be: what the minimum leaves to it, beside the pods that run on."""
    if asked is None:
        return _fewest(stage)
    beside = sum(each.left for each in stages if not each.later and each.name not in stage.after)
    return min(stage.left, max(1, asked - beside))


def _fewest(stage: Stage) -> int:
    return stage.left if stage.fewest is None else min(stage.left, stage.fewest)


def _as_fields(minimum: Minimum) -> Json:
    roles = [{"name": role, "minMember": count} for role, count in minimum.roles.items()]
    return {"minMember": max(1, minimum.total), "roles": roles}


def group_spec(job: Json, stages: Sequence[Stage], terms: Terms, minimum: Minimum) -> PodGroupSpec:
    classes = (
        priority_class(stage) for stage in sorted(stages, key=lambda each: (each.follows, not each.leads))
    )
    deadline = f"{terms.deadline}s" if terms.deadline and 0 < terms.deadline < 10**9 else None
    return _parsed(
        job,
        **_as_fields(minimum),
        priorityClassName=terms.priority_class or next(filter(None, classes), None),
        expectedRuntime=annotation(job, names.EXPECTED_RUNTIME).strip() or deadline,
        onMemberLoss=annotation(job, names.ON_MEMBER_LOSS).strip() or None,
        sameGPUModel=_flag(job, names.SAME_GPU_MODEL),
        topology={
            "required": comma_separated(annotation(job, names.TOPOLOGY_REQUIRED)),
            "preferred": comma_separated(annotation(job, names.TOPOLOGY_PREFERRED)),
        },
    )


def placeholder_spec(job: Json) -> PodGroupSpec:
    """Enough for a refused job to show in its queue, with the reason."""
    return _parsed(job, minMember=1)


def priority_class(stage: Stage) -> str:
    return str(dig(stage.template, "spec", "priorityClassName", default=""))


def asked_minimum(job: Json, stages: Sequence[Stage], terms: Terms) -> int | None:
    size = sum(stage.count for stage in stages)
    if text := annotation(job, names.MIN_MEMBER).strip():
        field: str = annotation_field(names.MIN_MEMBER)
    elif terms.min_available is not None:
        field, text = "schedulingPolicy.minAvailable", str(terms.min_available)
    else:
        return None
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= size):
        raise InvalidField(field, f"must be from 1 to {size}, the pods that the job runs (got {text[:40]!r})")
    return int(text)


def _roles(stages: Sequence[Stage], minimum: int) -> dict[str, int]:
    """Leaders first. What is left of the minimum goes to a role only if no other role could fill it."""
    minimums: dict[str, int] = {}
    for stage in stages:
        if stage.leads:
            minimums[role_of(stage)] = min(stage.left, minimum - sum(minimums.values()))
    followers = [stage for stage in stages if not stage.leads]
    rest, supply = minimum - sum(minimums.values()), sum(stage.left for stage in followers)
    return minimums | {role_of(stage): rest - (supply - stage.left) for stage in followers}


def _flag(job: Json, name: str) -> bool | None:
    text = annotation(job, name).strip()
    if text.lower() not in ("", "true", "false"):
        raise InvalidField(annotation_field(name), f"must be true or false (got {text[:40]!r})")
    return text.lower() == "true" if text else None


def _parsed(job: Json, **spec: object) -> PodGroupSpec:
    try:
        return parse_spec(PodGroupSpec, {"queue": job["metadata"]["labels"][names.QUEUE], **spec})
    except InvalidField as error:
        origin = next((name for path, name in _ORIGINS.items() if error.field.startswith(path)), error.field)
        raise InvalidField(origin, error.cause) from None
