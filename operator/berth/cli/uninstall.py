"""`berth uninstall`: hand back what Berth holds. It deletes nothing, and may be run again."""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Annotated

import msgspec
import typer

from berth.agent.publisher import capacity_for, labels_for
from berth.api import names
from berth.api.text import some
from berth.cli.options import Context, Format, Kubeconfig, Output
from berth.cli.printing import print_json, say, warn
from berth.cli.uninstall_claims import UnboundClaims
from berth.cli.uninstall_wait import lease_path, leases, running_parts
from berth.cluster import dra
from berth.cluster.client import Api, ApiError, Json, Target, connect
from berth.cluster.lease import LeaseSettings
from berth.cluster.objects import PodObject
from berth.cluster.pods import read_pod
from berth.cluster.raw import UNFINISHED, dig, key_in
from berth.cluster.resource_claims.store import claims_path
from berth.cluster.served import served_names
from berth.errors import BerthError
from berth.handlers.autoscaling.marks import unmarking
from berth.jobs import marks
from berth.jobs.base import Adapter
from berth.jobs.registry import ADAPTERS, parent_of

_NODES = "/api/v1/nodes"
_PODS = "/api/v1/pods"
_TRIES = 5
_NAMES_SHOWN = 3

# An object's merge patch, or None where it needs none.
Edit = Callable[[Json], Json | None]


class Report(msgspec.Struct, rename="camel"):
    dry_run: bool
    # The parts of Berth that would undo the changes.
    still_running: list[str]
    changes: list[str] = []
    warnings: list[str] = []
    failures: list[str] = []


def uninstall(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and stop.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Go on although Berth still runs.")] = False,
    lease_name: Annotated[str, typer.Option(help="The operator's Lease.")] = LeaseSettings.name,
    output: Output = Format.TEXT,
) -> None:
    """Resume the jobs that wait in queues, and take Berth's inventory, labels and capacity off the nodes.

    Run it after `helm uninstall`. It waits for the pods to end, and deletes no object.
    """
    report = asyncio.run(_uninstall(Target(kubeconfig, context), lease_name, dry_run=dry_run, force=force))
    if output is Format.JSON:
        print_json(report)
    else:
        for change in report.changes:
            say(f"{change} (dry run)" if dry_run else change)
        if not (report.changes or report.failures):
            print("Berth holds nothing.")
        for warning in (*(f"Berth still runs: {each}" for each in report.still_running), *report.warnings):
            warn(f"warning: {warning}")
        for failure in report.failures:
            warn(f"failed: {failure}")
    if report.failures:
        raise BerthError("not everything was handed back; mend the failures and run it again")


async def _uninstall(target: Target, lease_name: str, *, dry_run: bool, force: bool) -> Report:
    async with connect(target) as api:
        report = Report(dry_run, await running_parts(api, lease_name, wait=not force))
        if report.still_running and not (dry_run or force):
            raise BerthError(
                f"Berth still runs and would undo this: {'; '.join(report.still_running)}. "
                "Run helm uninstall first, or give --force"
            )
        for lease in [] if report.still_running else await leases(api, lease_name):
            edit = partial(_released, lease.get("spec"))
            await _edit(api, report, lease_path(lease), lease, edit, f"Lease {key_in(lease)}", "release")
        released = len(report.changes)
        for adapter in ADAPTERS.values():
            await _resume_jobs(api, report, adapter)
        resumed = len(report.changes) > released
        for node in await api.list(_NODES):
            name = node["metadata"]["name"]
            path, subject = f"{_NODES}/{name}", f"Node {name}"
            node = await _edit(api, report, f"{path}/status", node, _no_capacity, subject, "remove capacity")
            node = await _edit(api, report, path, node, unmarking, subject, "let the autoscaler remove it")
            await _edit(api, report, path, node, _no_inventory, subject, "remove inventory and labels")
        if resumed:
            report.warnings.append(
                "the pods of resumed jobs still say schedulerName: berth, and wait until those jobs are "
                "made again without it or Berth is back"
            )
        pods = await _our_pods(api)
        await _free_claims(api, report, [pod for pod in pods if not pod["spec"].get("nodeName")])
        report.warnings += _about_pods(pods)
        return report


async def _resume_jobs(api: Api, report: Report, adapter: Adapter) -> None:
    kind = adapter.kind
    try:
        jobs = await api.list(kind.path(), {"labelSelector": names.QUEUE})
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            report.failures.append(f"list {kind.plural}: {error}")
        return
    for job in jobs:
        path = kind.path(job["metadata"]["namespace"], job["metadata"]["name"])
        subject = f"{kind.kind} {key_in(job)}"
        if _is_stopped(adapter, job) and _is_on_hold(job):
            report.warnings.append(f"{subject} stays suspended, since its owner put it on hold")
        elif _is_stopped(adapter, job) and marks.annotation(job, names.AFTER):
            report.warnings.append(f"{subject} stays suspended, since nothing would heed its {names.AFTER}")
        await _edit(api, report, path, job, partial(_resumed, adapter), subject, "resume")


async def _free_claims(api: Api, report: Report, unbound: list[Json]) -> None:
    try:
        claims = await api.list(f"{dra.API}/resourceclaims") if unbound else []
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            report.failures.append(f"list resourceclaims: {error}")
        return
    edits = UnboundClaims(unbound)
    for claim in claims:
        path = claims_path(claim["metadata"]["namespace"], claim["metadata"]["name"])
        subject = f"ResourceClaim {key_in(claim)}"
        claim = await _edit(api, report, f"{path}/status", claim, edits.unreserved, subject, "unreserve")
        await _edit(api, report, path, claim, edits.unprotected, subject, "remove finalizer")


def _is_stopped(adapter: Adapter, job: Json) -> bool:
    """A part of a larger job is resumed by that job's controller."""
    return marks.is_suspended(adapter, job) and not adapter.outcome(job) and not parent_of(job)


def _is_on_hold(job: Json) -> bool:
    return marks.is_released(job) or marks.has_hold(dig(job, "metadata", "annotations", default={}))


def _resumed(adapter: Adapter, job: Json) -> Json | None:
    if not (marks.is_queued(job) and _is_stopped(adapter, job)) or _is_on_hold(job):
        return None
    if marks.annotation(job, names.AFTER):
        return None
    patch: Json = {"suspend": False}
    for step in reversed(adapter.switch):
        patch = {step: patch}
    return patch


def _released(lapsed: Json | None, lease: Json) -> Json | None:
    """Unless it was taken or renewed meanwhile. A new release then leads at once."""
    held = lease.get("spec") == lapsed and dig(lease, "spec", "holderIdentity")
    return {"spec": {"holderIdentity": ""}} if held else None


def _no_capacity(node: Json) -> Json | None:
    """Whole cards are left to the kubelet, which may have them from another plugin by now."""
    gone = dict.fromkeys((*capacity_for(None, {}), names.GPU_SHARE))
    lists = ("capacity", "allocatable")
    present = any(name in dig(node, "status", each, default={}) for each in lists for name in gone)
    return {"status": dict.fromkeys(lists, gone)} if present else None


def _no_inventory(node: Json) -> Json | None:
    """On a node without an inventory, the model's label is the administrator's."""
    if dig(node, "metadata", "annotations", names.INVENTORY) is None:
        return None
    return {"metadata": {"annotations": {names.INVENTORY: None}, "labels": labels_for(None, None)}}


async def _edit(
    api: Api, report: Report, path: str, stored: Json, edit: Edit, subject: str, what: str
) -> Json:
    """Returns the object as last seen. The write names its version, so a hold set meanwhile is respected."""
    for tries_left in reversed(range(_TRIES)):
        try:
            if tries_left < _TRIES - 1:
                stored = await api.get(path)
            if patch := edit(stored):
                patch.setdefault("metadata", {})["resourceVersion"] = stored["metadata"]["resourceVersion"]
                stored = stored if report.dry_run else await api.patch(path, patch)
                report.changes.append(f"{subject}: {what}")
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT and tries_left:
                continue
            if error.status != HTTPStatus.NOT_FOUND:
                report.failures.append(f"{subject}: {what}: {error}")
        break
    return stored


async def _our_pods(api: Api) -> list[Json]:
    selectors = [f"spec.schedulerName={name},{UNFINISHED}" for name in await served_names(api)]
    return [pod for each in selectors for pod in await api.list(_PODS, {"fieldSelector": each})]


def _about_pods(pods: list[Json]) -> list[str]:
    waiting, sharing = [], []
    for pod in pods:
        if not pod["spec"].get("nodeName"):
            waiting.append(key_in(pod))
        elif read_pod(msgspec.convert(pod, PodObject), (pod["spec"]["schedulerName"],)).shape.slots:
            sharing.append(key_in(pod))
    warnings = []
    if waiting:
        warnings.append(f"pods wait for Berth, and no other scheduler will place them: {_some(waiting)}")
    if sharing:
        warnings.append(
            f"pods hold shares of cards that another plugin would take for free: {_some(sharing)}"
        )
    return warnings


def _some(keys: list[str]) -> str:
    return some(sorted(set(keys)), _NAMES_SHOWN)
