"""`berth why`: why a workload waits and what would start it, what it holds, or why it was evicted."""

import asyncio
import time
from functools import partial
from typing import Annotated

import typer

from berth.cli.options import Context, Format, Kubeconfig, Output
from berth.cli.printing import print_json, say
from berth.cli.snapshot import ConfigFile, SnapshotFile, rules_of
from berth.cli.subjects import check_words, is_bare, subject_of
from berth.cluster.client import Target, connect
from berth.cluster.raw import name_of
from berth.whatif.snapshot import read_snapshot, take_snapshot
from berth.why.explain import explain
from berth.why.gather import Evidence, gather_why
from berth.why.history import evicted_in
from berth.why.report import Explanation
from berth.why.subject import Subject, subject_in
from berth.why.text import lines_of


def why(
    words: Annotated[
        list[str], typer.Argument(metavar="KIND/NAME", help="A pod, a PodGroup, a Deployment or a job.")
    ],
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Its namespace. By default the context's.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Say why a workload waits and what would start it, what it holds, or why it failed or was evicted."""
    kind, name = check_words(words)
    if snapshot:
        saved = read_snapshot(snapshot)
        objects = [each for listed in saved.objects.values() for each in listed]
        kinds = {
            each["kind"]
            for each in objects
            if name_of(each) == name and namespace in (None, each["metadata"].get("namespace"))
        }
        if is_bare(words) and "Job" in kinds and kind not in kinds:
            kind = "Job"
        subject = (
            Subject(kind, namespace, name)
            if namespace
            else subject_in(objects, kind, name, evicted_in(objects, kind, name))
        )
        told, now = explain(saved, subject, rules=partial(rules_of, saved, config)), saved.taken
    else:
        found = asyncio.run(_read(Target(kubeconfig, context), words, namespace))
        if not isinstance(found, Explanation):
            found = explain(*found, rules=partial(rules_of, found[0], config))
        told, now = found, time.time()
    if output is Format.JSON:
        print_json(told)
    else:
        say(*lines_of(told, now))


async def _read(target: Target, words: list[str], namespace: str | None) -> Evidence | Explanation:
    async with connect(target) as api:
        return await gather_why(api, await subject_of(api, words, namespace), partial(take_snapshot, api))
