"""`berth jobs`: the waiting, running and recently ended work of a namespace."""

import time
from collections.abc import Sequence
from typing import Annotated

import typer

from berth.api.text import counted, some, span
from berth.cli.options import Context, Format, Kubeconfig, Output
from berth.cli.printing import note, print_json, say, table
from berth.cli.subjects import OwnNamespace, duration_in, run_on
from berth.cluster.client import Api, Target, run_with_api
from berth.reports.jobs import Job, describe, gather_workloads
from berth.reports.workloads import Workload, read_workload

_HEADINGS = ("JOB", "STATE", "QUEUE", "GPUS", "PLACE", "WAITED", "RAN", "LEFT", "DETAIL")


def jobs(
    words: Annotated[list[str] | None, typer.Argument(metavar="[KIND/NAME]", help="Only this one.")] = None,
    since: Annotated[str, typer.Option(metavar="TIME", help="Leave out what ended longer ago.")] = "24h",
    namespace: OwnNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """List waiting, running and recently ended jobs, with GPUs, place, time waited and time left."""
    target, recent = Target(kubeconfig, context), duration_in("--since", since)

    async def gather(api: Api) -> list[Workload]:
        return await gather_workloads(api, namespace or api.default_namespace, note)

    workloads = [run_on(target, words, namespace, read_workload)] if words else run_with_api(target, gather)
    now = time.time()
    listed = [
        job
        for job in describe(workloads, now)
        if words or job.ended is None or now - job.ended.timestamp() <= recent
    ]
    if output is Format.JSON:
        print_json({"jobs": listed})
    else:
        say(*draw(listed, now))


def draw(listed: Sequence[Job], now: float) -> list[str]:
    if not listed:
        return ["There is no job to show"]
    return list(table([_HEADINGS, *(_row(job, now) for job in listed)], "<<<><>>><"))


def _row(job: Job, now: float) -> tuple[str, ...]:
    cards = [*[str(job.gpus)] * bool(job.gpus), *[counted(job.shares or 0, "share")] * bool(job.shares)]
    gpus = "?" if job.gpus is None else " + ".join(cards) or "0"
    waited, ran, left = (
        "-" if each is None else "overdue" if each < 0 else span(each)
        for each in (job.waited_seconds, job.ran_seconds, job.left_seconds)
    )
    detail = job.detail
    if job.estimated_start and (ahead := job.estimated_start.timestamp() - now) >= 1:
        detail = f"should start in {span(ahead)}; {detail}"
    place = some(job.nodes, 2) or "-"
    return (
        f"{job.kind.lower()}/{job.name}",
        job.state,
        job.queue or "-",
        gpus,
        place,
        waited,
        ran,
        left,
        detail,
    )
