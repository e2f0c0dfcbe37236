"""`berth resubmit`: run a workload again. It keeps its name, by which its ranks find each other."""

import asyncio
from functools import partial
from http import HTTPStatus
from typing import Annotated

import typer
import yaml

from berth.api import names
from berth.api.kinds import POD_GROUP
from berth.cli.cancel import made_by_user, short_name, stored_path
from berth.cli.options import Context, Kubeconfig
from berth.cli.printing import note, say
from berth.cli.subjects import Named, OwnNamespace, run_on
from berth.cluster.client import Api, ApiError, Json, Target, suppress_status
from berth.cluster.raw import controller_of, dig, namespace_of, uid_of
from berth.errors import BerthError
from berth.jobs import marks
from berth.jobs.copies import fresh_copy
from berth.reports.progress import progress_of
from berth.reports.workloads import is_owned, read_workload
from berth.why.subject import Subject

# What a user may have tied to a job so that it goes with it. These outlive the old job.
_KEPT = ("Service", "ConfigMap", "Secret", "PersistentVolumeClaim")
_POLL_SECONDS = 0.25


def resubmit(
    words: Named,
    force: Annotated[bool, typer.Option("--force", help="Also if it has not ended: stop it first.")] = False,
    namespace: OwnNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replace a job that has ended with a new one of the same name and spec."""
    run_on(Target(kubeconfig, context), words, namespace, partial(_resubmit, force=force))


async def _resubmit(api: Api, subject: Subject, *, force: bool) -> None:
    workload = await read_workload(api, subject)
    *members, whole = await made_by_user(api, workload, "resubmit")
    if not ((progress := progress_of(workload)).ended or force):
        raise BerthError(f"{short_name(whole)} is {progress.state.lower()}; --force stops it first")
    groups = [
        each
        for each in workload.groups
        if _is_tied(each, whole) and not marks.annotation(each, names.DECLARED_BY)
    ]
    old = [whole, *groups, *members]
    new = list(map(fresh_copy, old))
    for each in new:
        await _check(api, each)
    kept = [
        each for kind in _KEPT for each in await _list(api, kind, subject.namespace) if _is_tied(each, whole)
    ]
    try:
        for each in kept:
            await _set_owner(api, each, uid_of(whole), None)
        await _remove(api, old)
        uid = uid_of(await _create(api, new[0]))
        del new[0]
        for each in new:
            each["metadata"]["ownerReferences"] = _owners(each, uid_of(whole), uid)
        while new:
            await _create(api, new[0])
            del new[0]
        for each in kept:
            await _set_owner(api, each, uid_of(whole), uid)
    finally:
        if new:
            note("the old job may be gone; standard output has what remains to be created")
            print(yaml.safe_dump_all(new, sort_keys=False), end="")
    say(f"{short_name(whole)} resubmitted")


def _is_tied(part: Json, whole: Json) -> bool:
    """What has a controller is made again by it."""
    return is_owned(part, whole) and not controller_of(part)


async def _list(api: Api, kind: str, namespace: str) -> list[Json]:
    with suppress_status(HTTPStatus.FORBIDDEN):
        listed = await api.list(await api.path_of("v1", kind, None, namespace))
        return [each | {"apiVersion": "v1", "kind": kind} for each in listed]
    return []


async def _check(api: Api, manifest: Json) -> None:
    """Before anything is deleted. The name is checked last, after rights, admission and validation."""
    try:
        await _create(api, manifest, dryRun="All")
    except ApiError as error:
        # The old one still counts against a ResourceQuota.
        if error.reason != "AlreadyExists" and "exceeded quota" not in error.message:
            raise BerthError(
                f"{short_name(manifest)} was left as it is, since a copy is refused: {error}"
            ) from None


async def _create(api: Api, manifest: Json, **params: str) -> Json:
    path = await api.path_of(manifest["apiVersion"], manifest["kind"], None, namespace_of(manifest))
    return await api.create(path, manifest, params)


async def _remove(api: Api, objects: list[Json]) -> None:
    """Each stays until its pods have stopped, so that no new rank meets an old one."""
    paths = {await stored_path(api, each): each for each in objects}
    for path, each in paths.items():
        policy = "Background" if each["kind"] in ("Pod", POD_GROUP.kind) else "Foreground"
        options = {"propagationPolicy": policy, "preconditions": {"uid": uid_of(each)}}
        with suppress_status(HTTPStatus.NOT_FOUND):
            await api.request("DELETE", path, body=options)
    note(f"waiting for the old {short_name(objects[0])} to go")
    for path, each in paths.items():
        while dig(await api.find(path), "metadata", "uid") == uid_of(each):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)


async def _set_owner(api: Api, part: Json, old: str, new: str | None) -> None:
    await api.patch(await stored_path(api, part), {"metadata": {"ownerReferences": _owners(part, old, new)}})


def _owners(part: Json, old: str, new: str | None) -> list[Json]:
    owners = dig(part, "metadata", "ownerReferences", default=())
    return [
        each | {"uid": new} if each["uid"] == old else each for each in owners if new or each["uid"] != old
    ]
