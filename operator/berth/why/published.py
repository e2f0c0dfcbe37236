"""The explanation that the operator wrote on the objects, for a user who can read only one namespace."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus

import msgspec

from berth.api import names
from berth.api.kinds import ELASTIC_QUOTA, POD_GROUP, RESOURCE_POLICY, PodGroupStatus, parse_status
from berth.cluster.client import Api, ApiError, Json
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.cluster.raw import condition_of, dig, is_true, labels_of, namespace_of
from berth.cluster.records import read_record
from berth.errors import BerthError, InvalidField
from berth.handlers.policies import read_policy
from berth.jobs.registry import ADAPTERS
from berth.manifests.templates import pod_templates
from berth.placement.model.constraints import selects
from berth.placement.rejections import Reason
from berth.placement.tiers.policies import Policy
from berth.why import faults
from berth.why.blockers import STAGES, in_order
from berth.why.endings import FAILED_CREATE
from berth.why.history import OF_EVICTIONS, evictions_of
from berth.why.holdings import holding_of
from berth.why.outline import outline
from berth.why.report import Blocker, Explanation, Holding, Source, Stage, State
from berth.why.subject import API_VERSIONS, Objects, Subject, is_running, is_waiting

# The kinds that stand between a workload and its pods.
BETWEEN = {
    "Deployment": [("apps/v1", "ReplicaSet")],
    "LeaderWorkerSet": [("apps/v1", "StatefulSet")],
    **{kind: [(each.api_version, each.kind) for each in job.children] for kind, job in ADAPTERS.items()},
}
_STAGES = {reason.value: stage for reason, stage in STAGES.items()}
_REASONS_OF_TIERS = (Reason.UNSCHEDULABLE, Reason.UNSUPPORTED, Reason.QUOTA, Reason.RESERVED)


async def read_events(api: Api, namespace: str) -> list[Json]:
    """Those that tell of evictions and of refused pods; none for a user who may not list them."""
    events: list[Json] = []
    for reason in (*OF_EVICTIONS, FAILED_CREATE):
        events += await _list(api, "v1", "Event", namespace, {"fieldSelector": f"reason={reason}"}) or ()
    return events


async def read_namespace(api: Api, subject: Subject) -> tuple[Objects, list[str]]:
    """What the user may read about the subject, and the kinds that they may not list."""
    own = API_VERSIONS[subject.kind], subject.kind
    kinds = [own, ("v1", "Pod"), (names.API_VERSION, POD_GROUP.kind), *BETWEEN.get(subject.kind, ())]
    objects, hidden = await read_events(api, subject.namespace), []
    for reason in faults.ABOUT_CARDS:
        objects += (
            await _list(api, "v1", "Event", subject.namespace, {"fieldSelector": f"reason={reason}"}) or ()
        )
    for api_version, kind in dict.fromkeys(kinds):
        listed = await _list(api, api_version, kind, subject.namespace)
        if listed is None and kind == subject.kind:
            found = await api.find(await api.path_of(api_version, kind, subject.name, subject.namespace))
            listed = [found] if found else []
        hidden += [kind] * (listed is None)
        objects += listed or ()
    objects += await _list(api, names.API_VERSION, ELASTIC_QUOTA.kind, "") or ()
    objects += await _list(api, names.API_VERSION, RESOURCE_POLICY.kind, subject.namespace) or ()
    return Objects(objects), hidden


async def _list(
    api: Api, api_version: str, kind: str, namespace: str, params: dict[str, str] | None = None
) -> list[Json] | None:
    try:
        items = await api.list(await api.path_of(api_version, kind, None, namespace), params)
    except ApiError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        return None if error.status == HTTPStatus.FORBIDDEN else []
    return [each | {"apiVersion": api_version, "kind": kind} for each in items]


def explain_published(
    objects: Objects,
    subject: Subject,
    hidden: Sequence[str] = (),
    lacking: str = "the right to read the whole cluster, which the ClusterRole berth-reader gives",
) -> Explanation:
    pods, groups = objects.pods_of(subject), objects.groups_of(subject)
    if "Pod" in hidden and not groups:
        raise BerthError(f"permission denied: you may not list pods in namespace {subject.namespace}")
    told = outline(objects, subject, evictions_of(objects, subject, whole_cluster=False), Source.PUBLISHED)
    told.holdings = [_holding(pod) for pod in pods if is_running(pod)]
    told.notes += faults.as_published(objects.all("Event", subject.namespace), filter(is_running, pods))
    if told.state is State.WAITING:
        told.blockers = in_order(published_blockers(objects, list(filter(is_waiting, pods)), groups))
        for group in groups:
            with suppress(InvalidField):
                status = parse_status(PodGroupStatus, group.get("status") or {})
                told.queue_position = told.queue_position or status.queue_position
                told.estimated_start = told.estimated_start or status.estimated_start
                told.estimate_is_prediction |= status.estimate_is_prediction
        told.notes.append(
            "This is what Berth last published; the figures are as of then. Suggestions and the nearest "
            f"miss need {lacking}."
        )
    elif told.holdings:
        told.notes.append("Whether it is borrowing takes the right to read the whole cluster.")
    if hidden:
        told.notes.append(f"You may not list these kinds here, so it may be incomplete: {', '.join(hidden)}.")
    return told


def _holding(pod: Json) -> Holding:
    raw = msgspec.convert(pod, PodObject)
    return holding_of(read_pod(raw, (raw.spec.scheduler_name,)))


def published_blockers(objects: Objects, waiting: Sequence[Json], groups: Sequence[Json]) -> list[Blocker]:
    verdicts = [
        each for group in groups if (each := condition_of(group, "Admitted")).get("status") == "False"
    ]
    for pod in waiting:
        condition = condition_of(pod, "PodScheduled")
        # A queued pod only points at its group.
        if condition.get("status") == "False" and not (verdicts and condition.get("reason") == Reason.QUEUED):
            verdicts.append(condition)
    if not verdicts and not waiting:
        verdicts = [
            each for group in groups if (each := condition_of(group, "Scheduled")).get("status") == "False"
        ]
    distinct = dict.fromkeys((each.get("reason", ""), each.get("message", "")) for each in verdicts)
    if not distinct:
        scheduler = dig(waiting[0], "spec", "schedulerName") if waiting else names.SCHEDULER
        text = f"its scheduler, {scheduler}, has not looked at it yet; is one of that name running?"
        return [Blocker(Stage.REQUEST, "Unseen", text)]
    stages = dict(_STAGES)
    if any(map(_needs_room_together, groups)):
        stages[Reason.UNSCHEDULABLE] = Stage.GANG
    for policy in _policies_of(objects, waiting, groups):
        stages |= dict.fromkeys([Reason.INVALID] if policy.problem else _REASONS_OF_TIERS, Stage.TIER)
    return [Blocker(stages.get(reason, Stage.REQUEST), reason, text or reason) for reason, text in distinct]


def _needs_room_together(group: Json) -> bool:
    spec = read_record(POD_GROUP, group).spec
    whole = is_true(group, "Scheduled")
    return bool(spec and not whole and (spec.min_member > 1 or spec.start_with or spec.topology.required))


def _policies_of(objects: Objects, waiting: Sequence[Json], groups: Sequence[Json]) -> Iterator[Policy]:
    """Those that select a waiting pod, or one that a queued job would make."""
    jobs = filter(None, map(objects.job_of, groups))
    pods = waiting or [template for job in jobs for _, template in pod_templates(job)]
    for stored in objects.all(RESOURCE_POLICY.kind, namespace_of((waiting or groups)[0])):
        policy = read_policy(read_record(RESOURCE_POLICY, stored))
        if policy.selector is not None and any(selects(policy.selector, labels_of(pod)) for pod in pods):
            yield policy
