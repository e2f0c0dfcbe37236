"""`berth submit`: a distributed training job from one command line."""

import asyncio
import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any

import typer
import yaml

from berth.api import names
from berth.api.inventory import MAX_CARDS
from berth.api.kinds import JOB_QUEUE
from berth.cli.options import Context, Kubeconfig
from berth.cli.printing import note, warn
from berth.cli.submission import Framework, Submission, manifests
from berth.cli.submit_checks import (
    MOST_PODS,
    check,
    read_env,
    read_mounts,
    read_node_selector,
    read_resources,
    read_toleration,
    read_topology,
)
from berth.cli.submit_verdict import Fate, Verdict, await_verdict
from berth.cluster.client import Api, ApiError, Json, Target, connect
from berth.cluster.raw import namespace_of
from berth.errors import BerthError, InvalidField
from berth.jobs import marks
from berth.jobs.after import parse_after
from berth.jobs.registry import ADAPTERS
from berth.why.subject import Subject

_PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def _text(text: str, metavar: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar)


def _number(text: str, least: int, most: int = MOST_PODS) -> Any:
    return typer.Option(help=text, metavar="N", min=least, max=most)


def submit(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the Job and of its Service.")],
    image: Annotated[str, _text("The container image.", "IMAGE", "--image")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="After --. By default the image's own.")
    ] = None,
    queue: Annotated[str | None, _text("The JobQueue to wait in.", "NAME")] = None,
    workers: Annotated[int, _number("Pods that start together.", 1)] = 1,
    min_workers: Annotated[int | None, _number("Elastic: the fewest workers that it runs with.", 1)] = None,
    framework: Annotated[
        Framework, typer.Option(case_sensitive=False, help="Whose environment to set.")
    ] = Framework.PYTORCH,
    ps: Annotated[int, _number("TensorFlow parameter servers, each as large as a worker.", 0)] = 0,
    chief: Annotated[bool, typer.Option("--chief", help="Add a TensorFlow chief.")] = False,
    count: Annotated[int | None, _number("A sweep of this many independent pods.", 1)] = None,
    parallel: Annotated[int | None, _number("At most this many of a sweep at once.", 1)] = None,
    retries: Annotated[int, _number("Restarts after a failure; in a sweep, for each run.", 0)] = 0,
    gpus: Annotated[int, _number("Cards for each pod.", 0, MAX_CARDS)] = 0,
    gpu_memory: Annotated[str | None, _text("A share: memory of each card, such as 8Gi.", "SIZE")] = None,
    gpu_percent: Annotated[int | None, _number("A share: percent of each card.", 1, 100)] = None,
    gpu_model: Annotated[list[str] | None, _text("Allowed models, such as A100,H100.", "MODELS")] = None,
    cpu: Annotated[str | None, _text("Cores for each pod.", "CORES")] = None,
    memory: Annotated[str | None, _text("Memory for each pod, such as 64Gi.", "SIZE")] = None,
    shm_size: Annotated[str | None, _text("A limit for /dev/shm.", "SIZE")] = None,
    no_shm: Annotated[
        bool, typer.Option("--no-shm", help="No /dev/shm of its own, so that a share can run under MPS.")
    ] = False,
    env: Annotated[list[str] | None, _text("A variable. Repeatable.", "NAME=VALUE", "--env", "-e")] = None,
    volume: Annotated[
        list[str] | None,
        _text("A claim, configmap/NAME or secret/NAME. Repeatable.", "SOURCE:/PATH", "--volume", "-v"),
    ] = None,
    runtime: Annotated[str | None, _text("How long the whole job should take, such as 2h.", "TIME")] = None,
    priority_class: Annotated[str | None, _text("Its PriorityClass.", "NAME")] = None,
    after: Annotated[list[str] | None, _text("A job that must succeed first. Repeatable.", "JOB")] = None,
    time_limit: Annotated[str | None, _text("It fails after this long, such as 8h.", "TIME")] = None,
    grace: Annotated[str | None, _text("From SIGTERM to SIGKILL, such as 2m.", "TIME")] = None,
    node_selector: Annotated[list[str] | None, _text("A node's label. Repeatable.", "KEY=VALUE")] = None,
    toleration: Annotated[
        list[str] | None, _text("A taint to tolerate. Repeatable.", "KEY[=VALUE][:EFFECT]")
    ] = None,
    topology: Annotated[
        list[str] | None, _text("A node label that all pods share. Repeatable.", "KEY[:preferred]")
    ] = None,
    resource: Annotated[
        list[str] | None, _text("For each pod, such as rdma/hca=1. Repeatable.", "NAME=AMOUNT")
    ] = None,
    service_account: Annotated[str | None, _text("Its pods' ServiceAccount.", "NAME")] = None,
    image_pull_secret: Annotated[list[str] | None, _text("For the registry. Repeatable.", "NAME")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Then print its logs, and exit 0 or 1 as it did.")
    ] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Don't wait for Berth's verdict.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the YAML; needs no cluster.")] = False,
    namespace: Annotated[str | None, _text("By default the context's.", "NAME", "--namespace", "-n")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Start a distributed training job: an indexed Job whose pods start together and can find each other."""
    try:
        ask = Submission(
            name=name,
            image=image,
            command=command or (),
            namespace=namespace,
            queue=queue,
            framework=framework,
            workers=workers,
            min_workers=min_workers,
            ps=ps,
            chief=chief,
            count=count,
            parallel=parallel,
            retries=retries,
            gpus=gpus,
            gpu_memory=gpu_memory,
            gpu_percent=gpu_percent,
            models=[model.strip() for text in gpu_model or () for model in text.split(",")],
            cpu=cpu,
            memory=memory,
            shm_size=shm_size,
            no_shm=no_shm,
            env=read_env(env or ()),
            mounts=read_mounts(volume or ()),
            runtime=runtime,
            priority_class=priority_class,
            after=parse_after(",".join(after or ()), f"Job/{name}", "--after"),
            time_limit=time_limit,
            grace=grace,
            node_selector=read_node_selector(node_selector or ()),
            tolerations=[read_toleration(text) for text in toleration or ()],
            topology=read_topology(topology or ()),
            service_account=service_account,
            pull_secrets=image_pull_secret or (),
            resources=read_resources(resource or ()),
        )
        check(ask)
        if follow and (dry_run or no_wait):
            raise InvalidField("--follow", f"can't go with {'--dry-run' if dry_run else '--no-wait'}")
    except InvalidField as error:
        raise typer.BadParameter(error.cause, param_hint=error.field) from None
    if ask.ps and (ask.gpus or ask.shares):
        _warn(
            "each parameter server takes a worker's GPUs, since a Job has one template; a TFJob has several"
        )
    if dry_run:
        print(yaml.safe_dump_all(manifests(ask), sort_keys=False), end="")
    elif not asyncio.run(_submit(Target(kubeconfig, context), ask, wait=not no_wait, follow=follow)):
        raise typer.Exit(1)


async def _submit(target: Target, ask: Submission, *, wait: bool, follow: bool) -> bool:
    """False if it can never run, or was followed and failed. The verdict stays out of what scripts read."""
    async with connect(target) as api:
        no_queue = ask.queue and await _is_missing(api, JOB_QUEUE.path(name=ask.queue))
        job = await _create_all(api, ask)
        if not wait:
            if no_queue:
                _warn(f"--queue: JobQueue {ask.queue} doesn't exist, and the job waits until it does")
            return True
        if no_queue:
            verdict = Verdict(Fate.NEVER, f"JobQueue {ask.queue} doesn't exist")
        else:
            verdict = await await_verdict(api, job, _group_of(job))
        warn(f"job/{ask.name} {verdict}")
        if verdict.fate is Fate.NEVER:
            delete = f"kubectl delete job {ask.name} -n {namespace_of(job)}"
            warn(f"It holds nothing, and goes on if that is mended. To remove it: {delete}")
            return False
        if not follow:
            return True
        # It loads the official client, which takes over a second.
        from berth.cli.following import follow_job

        return await follow_job(api, Subject("Job", namespace_of(job), ask.name))


def _group_of(job: Json) -> str:
    if marks.is_queued(job):
        return marks.group_name(ADAPTERS["Job"], job)
    return str(job["spec"]["template"]["metadata"]["labels"][names.POD_GROUP])


async def _create_all(api: Api, ask: Submission) -> Json:
    """Returns the Job as stored."""
    namespace = ask.namespace or api.default_namespace
    job, *others = wanted = manifests(ask, run=secrets.token_hex(4))
    paths = [await api.path_of(each["apiVersion"], each["kind"], None, namespace) for each in wanted]
    if ask.priority_class and await _is_missing(api, f"{_PRIORITY_CLASSES}/{ask.priority_class}"):
        raise InvalidField("--priority-class", f"PriorityClass {ask.priority_class} doesn't exist")
    if "successPolicy" in job["spec"]:
        await _check_success_policy(api, paths[0], job, ask)
    stored = await _create(api, paths[0], job)
    uid = stored["metadata"]["uid"]
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": ask.name, "uid": uid}
    try:
        for path, manifest in zip(paths[1:], others, strict=True):
            manifest["metadata"]["ownerReferences"] = [owner]
            await _clear_leftover(api, f"{path}/{manifest['metadata']['name']}", ask.name)
            await _create(api, path, manifest)
    except BaseException:
        # Its pods would hold their cards and never find each other.
        try:
            await api.delete(f"{paths[0]}/{ask.name}", uid=uid, missing_ok=True)
        except BerthError as error:
            _warn(f"Job {ask.name} is incomplete, and could not be deleted again: {error}")
        raise
    for manifest in wanted:
        print(f"{manifest['kind'].lower()}/{manifest['metadata']['name']} created", flush=True)
    return stored


async def _check_success_policy(api: Api, path: str, job: Json, ask: Submission) -> None:
    """Kubernetes 1.30 knows the field but has it switched off, so even a strict write drops it in silence."""
    if "successPolicy" not in (await _create(api, path, job, dryRun="All"))["spec"]:
        flags = "--min-workers needs" if ask.elastic else "--ps and --chief need"
        raise BerthError(
            f"{flags} a Job's successPolicy, which this cluster drops, so the job would never "
            f"end; use Kubernetes 1.31 or later, or a {'PyTorchJob' if ask.elastic else 'TFJob'}"
        )


async def _create(api: Api, path: str, manifest: Json, **params: str) -> Json:
    try:
        return await api.create(path, manifest, {"fieldValidation": "Strict", **params})
    except ApiError as error:
        if re.search(rf'failed calling webhook "[\w.-]*{re.escape(names.GROUP)}"', error.message):
            raise BerthError(f"Berth isn't answering; try again once it is up. {error}") from None
        if error.reason != "AlreadyExists":
            raise
        name = manifest["metadata"]["name"]
        raise InvalidField("NAME", f"there is already a {manifest['kind']} {name}") from None


async def _clear_leftover(api: Api, path: str, job: str) -> None:
    """The garbage collector may not yet have removed what a deleted job of this name owned."""
    with suppress(ApiError):
        metadata = (await api.get(path))["metadata"]
        if [(each["kind"], each["name"]) for each in metadata.get("ownerReferences", ())] == [("Job", job)]:
            await api.delete(path, uid=metadata["uid"])


async def _is_missing(api: Api, path: str) -> bool:
    """False for a user who may not look."""
    try:
        await api.get(path)
    except ApiError as error:
        return error.status == HTTPStatus.NOT_FOUND
    return False


def _warn(text: str) -> None:
    note(f"warning: {text}")
