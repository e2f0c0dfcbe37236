"""Changes to a gang, and to the queue that it waits in."""

import math
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial

from berth.api import names
from berth.api.kinds import JOB_QUEUE, POD_GROUP
from berth.api.quantity import format_duration
from berth.cluster.client import Json
from berth.cluster.dialects import keys
from berth.cluster.raw import branch, dig, labels_of
from berth.jobs import marks
from berth.jobs.registry import ADAPTERS
from berth.placement.gangs.groups import Group
from berth.placement.model.queues import Queue, WhenBlocked
from berth.placement.model.workloads import Workload
from berth.placement.queues.limits import beyond_limit
from berth.placement.reservations.reservations import Reservations
from berth.whatif.peers import AWAITS_PEERS
from berth.why.case import Case
from berth.why.draft import Draft, Lever, switch
from berth.why.levers.controllers import is_spark_driver
from berth.why.subject import Objects, foreign_kind
from berth.why.templates import Sources

_RUNTIME_STEP_MINUTES = 5
# How alike two names are, of 1, when one is taken for a misspelling of the other.
_MISSPELT = 0.7
_DECLARED_MINIMUMS = {keys.ACK_MINIMUM, keys.KOORD_MINIMUM, keys.VOLCANO_MINIMUM}


def gang_levers(case: Case, objects: Objects, sources: Sources) -> Iterator[Lever]:
    group, name = case.group, case.group_key.partition("/")[2]
    if group is None and name:
        size = len(case.scheduler.waiting.of(case.group_key))
        manifest = _new(POD_GROUP.kind, {"name": name, "namespace": case.namespace}, {"minMember": size})
        yield switch(
            "group", f"create PodGroup {name} with minMember {size}", lambda draft: draft.create(manifest)
        )
    if group and group.queue and group.replica and group.replica.held_by:
        words = f"lift the hold on {group.replica.held_by}"
        yield switch("hold", words, partial(sources.remove_annotation, names.HOLD))
    stored = objects.get(POD_GROUP.kind, case.namespace, name)
    if group is None or stored is None or group.problem or group.replica:
        return
    fixed = any(map(_has_fixed_size, sources.all))
    smaller = range(0) if fixed else range(group.min_member - 1, _fewest_that_work(case, group) - 1, -1)
    if dig(stored, "metadata", "annotations", names.DECLARED_BY):
        # Berth rewrites this PodGroup from its origin, so that is what must change.
        yield Lever(
            "minimum",
            lambda size: f"start with {size} of its {group.min_member} pods: lower its minimum to {size}",
            partial(
                _lower_declared, objects.get(foreign_kind(POD_GROUP.kind), case.namespace, name), sources
            ),
            smaller,
        )
        return
    job = objects.job_of(stored)
    field = f"the annotation {names.MIN_MEMBER}" if job else f"minMember of PodGroup {name}"
    yield Lever(
        "minimum",
        lambda size: f"start with {size} of its {group.min_member} pods: set {field} to {size}",
        partial(_lower_minimum, stored, job),
        smaller,
    )
    if group.required_domains:
        words = f"prefer one {' and '.join(group.required_domains)} instead of requiring it"
        yield switch("topology", words, partial(_prefer_domains, group, stored, job))
    if group.same_model:
        mark = f"the annotation {names.SAME_GPU_MODEL}" if job else f"sameGPUModel from PodGroup {name}"
        words = f"prefer one GPU model instead of requiring it: remove {mark}"
        yield switch("same model", words, partial(_prefer_one_model, stored, job))
    if case.queued:
        yield from _to_backfill(case, group, stored, job)
    workload = case.scheduler.cluster.catalog.get(Workload, group.key)
    if job and workload and workload.on_hold:
        yield switch("hold", f"lift the hold on {group.job}", partial(_resume, job))
    if job and workload and workload.awaits:
        words = f"start it without waiting for other jobs: remove the annotation {names.AFTER}"
        yield switch("after", words, partial(_stop_waiting, job))


def _fewest_that_work(case: Case, group: Group) -> int:
    """One pod of each role. A Spark driver needs an executor, whether or not its PodGroup has roles."""
    has_driver = any(map(is_spark_driver, case.scheduler.waiting.of(group.key).values()))
    return max(sum(map(bool, group.roles.values())), 2 if has_driver else 1)


def _has_fixed_size(source: Json) -> bool:
    """With fewer pods it would start, and then wait for the others while it holds their room."""
    if dig(source, "metadata", AWAITS_PEERS):
        return True
    # Any other kind's controller tells each pod of all its peers. An elastic one is at its fewest already.
    return source["kind"] in ADAPTERS and source["kind"] != "Job"


def _new(kind: str, metadata: Json, spec: Json) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _annotations(draft: Draft, job: Json) -> Json:
    return branch(draft.of(job), "metadata", "annotations")


def _lower_minimum(stored: Json, job: Json | None, draft: Draft, size: int) -> None:
    if job:
        _annotations(draft, job)[names.MIN_MEMBER] = str(size)
        return
    spec = draft.of(stored)["spec"]
    spec["minMember"], roles = size, spec.get("roles") or ()
    for _ in range(sum(role["minMember"] for role in roles) - size):
        max(reversed(roles), key=lambda role: role["minMember"])["minMember"] -= 1


def _lower_declared(origin: Json | None, sources: Sources, draft: Draft, size: int) -> None:
    def lower(template: Json) -> None:
        for place in ("labels", "annotations"):
            entries = dig(template, "metadata", place, default={})
            entries |= dict.fromkeys(entries.keys() & _DECLARED_MINIMUMS, str(size))

    if origin:
        branch(draft.of(origin), "spec")["minMember"] = size
    else:
        sources.edit(draft, lower)


def _prefer_domains(group: Group, stored: Json, job: Json | None, draft: Draft) -> None:
    domains = list(dict.fromkeys((*group.preferred_domains, *group.required_domains)))[:8]
    if job:
        _annotations(draft, job).pop(names.TOPOLOGY_REQUIRED, None)
        _annotations(draft, job)[names.TOPOLOGY_PREFERRED] = ",".join(domains)
    else:
        draft.of(stored)["spec"]["topology"] = {"preferred": domains}


def _prefer_one_model(stored: Json, job: Json | None, draft: Draft) -> None:
    if job:
        _annotations(draft, job).pop(names.SAME_GPU_MODEL, None)
    else:
        draft.of(stored)["spec"].pop("sameGPUModel", None)


def _to_backfill(case: Case, group: Group, stored: Json, job: Json | None) -> Iterator[Lever]:
    def declare(draft: Draft, minutes: int) -> None:
        if job:
            _annotations(draft, job)[names.EXPECTED_RUNTIME] = f"{minutes}m"
        else:
            draft.of(stored)["spec"]["expectedRuntime"] = f"{minutes}m"

    reservations = case.scheduler.cluster.ledger(Reservations).active
    starts = [each.start for each in reservations if each.key != group.key and each.start < math.inf]
    if starts:
        step = _RUNTIME_STEP_MINUTES
        # A minute short, since making the change takes time too.
        gap = min(min(starts) - case.now - 60, (group.runtime or math.inf) - 1)
        words = "declare a runtime of {}m, if it needs no more, so that it may go ahead".format
        yield Lever("runtime", words, declare, range(int(gap / 60) // step * step, 0, -step))


def _stop_waiting(job: Json, draft: Draft) -> None:
    _annotations(draft, job).pop(names.AFTER, None)


def _resume(job: Json, draft: Draft) -> None:
    _annotations(draft, job).pop(names.HOLD, None)
    adapter = ADAPTERS[job["kind"]]
    if marks.is_released(job) and marks.is_suspended(adapter, job):
        branch(draft.of(job), *adapter.switch)["suspend"] = False


def _for_a_missing_queue(case: Case, name: str, objects: Objects, sources: Sources) -> Lever:
    queues = case.scheduler.cluster.catalog.all(Queue).values()
    usable = [each.name for each in queues if not each.namespaces or case.namespace in each.namespaces]
    for near in get_close_matches(name, usable, n=1, cutoff=_MISSPELT):
        group = objects.get(POD_GROUP.kind, case.namespace, case.group_key.partition("/")[2])
        words = f"use JobQueue {near} instead of {name}, which doesn't exist"
        return switch("queue", words, partial(_change_queue, group, sources, near))
    manifest = _new(JOB_QUEUE.kind, {"name": name}, {})
    return switch("queue", f"create JobQueue {name}", lambda draft: draft.create(manifest))


def _change_queue(group: Json | None, sources: Sources, name: str, draft: Draft) -> None:
    def relabel(template: Json) -> None:
        template["metadata"]["labels"][names.QUEUE] = name

    if labelled := [each for each in sources.all if names.QUEUE in labels_of(each)]:
        for each in labelled:
            relabel(draft.of(each))
    elif group and not dig(group, "metadata", "annotations", names.DECLARED_BY):
        draft.of(group)["spec"]["queue"] = name
    else:
        sources.edit(draft, lambda each: relabel(each) if names.QUEUE in labels_of(each) else None)


def queue_levers(case: Case, objects: Objects, sources: Sources) -> Iterator[Lever]:
    if not case.queued or case.group is None:
        return
    name = case.group.queue
    queue, stored = case.scheduler.cluster.catalog.get(Queue, name), objects.get(JOB_QUEUE.kind, "", name)
    if queue is None or stored is None:
        yield _for_a_missing_queue(case, name, objects, sources)
        return

    def put(field: str, draft: Draft, value: object) -> None:
        branch(draft.of(stored), "spec")[field] = value

    if queue.paused:
        yield switch("paused", f"resume JobQueue {name}", partial(put, "paused", value=False))
    if queue.namespaces and case.namespace not in queue.namespaces:
        words = f"add {case.namespace} to the namespaces of JobQueue {name}"
        yield switch(
            "namespaces", words, partial(put, "namespaces", value=[*queue.namespaces, case.namespace])
        )
    if case.group.runtime and beyond_limit(queue, case.group.runtime):
        needed = format_duration(case.group.runtime)
        words = f"raise maxRuntime of JobQueue {name} to {needed}"
        yield switch("limit", words, partial(put, "maxRuntime", value=needed))
    line = case.scheduler.queues.lines[name]
    if queue.max_running is not None:
        yield Lever(
            "slots",
            lambda most: f"raise maxRunningJobs of JobQueue {name} to {most}",
            partial(put, "maxRunningJobs"),
            range(queue.max_running + 1, len(line.released) + len(line.waiting) + 1),
        )
    modes = [WhenBlocked.BLOCK, WhenBlocked.BACKFILL, WhenBlocked.SKIP]
    if len(line.waiting) > 1:
        yield Lever(
            "when blocked",
            lambda at: f"set whenBlocked of JobQueue {name} to {modes[at]}, which can delay the jobs ahead",
            lambda draft, at: put("whenBlocked", draft, modes[at].value),
            range(modes.index(queue.when_blocked) + 1, len(modes)),
        )
