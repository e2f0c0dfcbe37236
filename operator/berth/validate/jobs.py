"""A queued job, as admission would leave it and the queue would read it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from berth.admission import jobs
from berth.api import names
from berth.api.text import some
from berth.cluster.raw import Json
from berth.errors import InvalidField
from berth.jobs import marks
from berth.jobs.after import dependencies_of
from berth.jobs.base import Adapter, Reference
from berth.jobs.reading import MALFORMED
from berth.jobs.registry import adapter_for
from berth.manifests import Manifest
from berth.validate.faults import Fault

_ONLY_WHEN_QUEUED = (
    names.MIN_MEMBER,
    names.TOPOLOGY_REQUIRED,
    names.TOPOLOGY_PREFERRED,
    names.SAME_GPU_MODEL,
    names.ON_MEMBER_LOSS,
    names.HOLD,
)


def adapter_of(manifest: Manifest) -> Adapter | None:
    return adapter_for(manifest.group, manifest.kind)


def check_order(manifests: Iterable[Manifest]) -> Iterator[tuple[Manifest, Fault]]:
    """Jobs that wait for each other. One that is in no file may yet be in the cluster."""
    found: dict[tuple[str | None, str], Manifest] = {}
    order: TopologicalSorter[tuple[str | None, str]] = TopologicalSorter()
    for each in filter(adapter_of, manifests):
        with suppress(InvalidField):
            found[key := (each.namespace, f"{each.kind}/{each.name}")] = each
            order.add(key, *((each.namespace, job) for job in dependencies_of(each.kind, each.body)))
    try:
        order.prepare()
    except CycleError as error:
        circle = error.args[1][1:]
        cause = f"these jobs wait for each other: {some(sorted(job for _, job in circle))}"
        yield found[circle[0]], Fault.at(("metadata", "annotations", names.AFTER), cause)


def check_job(
    adapter: Adapter, job: Json, runtimes: Mapping[Reference, Json], schedulers: Sequence[str]
) -> Iterator[Fault]:
    """`job` has a name, a namespace, and well-formed labels, annotations and pod templates."""
    if not marks.is_queued(job):
        if marks.annotation(job, names.AFTER):
            yield Fault.at(("metadata", "annotations", names.AFTER), f"needs the label {names.QUEUE}")
        for key in _ONLY_WHEN_QUEUED:
            if marks.annotation(job, key):
                cause = f"has no effect without the label {names.QUEUE}"
                yield Fault.at(("metadata", "annotations", key), cause, mild=True)
        return
    if job["apiVersion"] != adapter.kind.api_version:
        yield Fault("apiVersion", f"must be {adapter.kind.api_version} for the job to wait in a queue")
        return
    try:
        reference = adapter.reference(job)
        if reference is not None and reference not in runtimes:
            cause = f"{reference.kind.kind} {reference.name} is in no file, so its pods are not checked"
            yield Fault("spec.runtimeRef", cause, mild=True)
            return
        referenced = runtimes[reference] if reference else None
        job = jobs.admit_job(adapter, job, None, referenced, schedulers, "")
        finding = jobs.check_job(adapter, job, None, referenced, schedulers)
    except MALFORMED as error:
        yield Fault("spec", f"is not that of a {adapter.kind.kind}: {error}")
        return
    if finding and not finding.mild:
        yield Fault.of(finding.problem)
