"""`berth plan`."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import Annotated, Final

import typer

from berth.cli.options import Context, Kubeconfig
from berth.cli.plan_output import as_markdown, as_text
from berth.cli.printing import print_json, say
from berth.cli.snapshot import ConfigFile, SnapshotFile, rules_of
from berth.cli.subjects import duration_in
from berth.cluster.client import Api, Target, run_with_api
from berth.errors import BerthError
from berth.manifests import Manifest, read_manifests
from berth.manifests.documents import STDIN
from berth.whatif.kinds import find_kind
from berth.whatif.plan import Request, make_plan
from berth.whatif.snapshot import NotAllowed, Snapshot, read_snapshot, take_snapshot

# 1 is for errors, and 2 for a wrong command line.
GATE_FAILED: Final = 3
_LONGEST_LOOK_AHEAD = 24 * 3600


class PlanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class Gate(StrEnum):
    EVICTIONS = "evictions"
    PENDING = "pending"


def plan(
    filename: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", help="A file, a directory or - for standard input. Repeatable."),
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Plan to delete the objects in -f.")] = False,
    prune: Annotated[
        list[str] | None,
        typer.Option(help="The earlier manifests: plan to delete those of their objects that -f lacks."),
    ] = None,
    drain: Annotated[list[str] | None, typer.Option(help="Plan to drain this node. Repeatable.")] = None,
    disable_gpu: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE:CARD", help="Plan to disable this card, by index or UUID. Repeatable."),
    ] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(help="Exit with 3 on evictions, pending, or both, with a comma.")
    ] = None,
    within: Annotated[str, typer.Option(help="How far ahead to follow time-outs and back-offs.")] = "1m",
    snapshot: SnapshotFile = None,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The namespace of manifests that name none.")
    ] = None,
    output: Annotated[
        PlanFormat, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")
    ] = PlanFormat.TEXT,
) -> None:
    """Show what a change would start, leave waiting and evict. It writes nothing."""
    gates, seconds = _gates(fail_on or ()), _seconds(within)
    cards = [_card(each) for each in dict.fromkeys(disable_gpu or ())]
    if not (filename or ((drain or cards) and not delete)):
        raise typer.BadParameter("give manifests with -f, a node with --drain, or a card with --disable-gpu")
    if prune and (delete or not filename):
        raise typer.BadParameter("goes with -f, and not with --delete", param_hint="--prune")
    if [*(filename or ()), *(prune or ()), str(snapshot)].count(STDIN) > 1:
        raise typer.BadParameter("standard input can be read only once")
    reading, earlier = read_manifests(filename or ()), read_manifests(prune or ())
    if prune and reading.problems:
        # An object that can't be read would seem to be gone.
        raise BerthError(f"{reading.problems[0]}; --prune needs every manifest")
    taken, default = (
        (read_snapshot(snapshot), "default") if snapshot else run_with_api(Target(kubeconfig, context), _live)
    )
    namespace = namespace or default
    kept = {_identity(each, namespace) for each in reading.manifests}
    pruned = [each for each in earlier.manifests if _identity(each, namespace) not in kept]
    applied, deleted = ([], reading.manifests) if delete else (reading.manifests, pruned)
    request = Request(applied, deleted, list(dict.fromkeys(drain or ())), namespace, seconds, cards)
    report = make_plan(taken, request, partial(rules_of, taken, config))
    report.problems[:0] = [*reading.problems, *earlier.problems]
    if output is PlanFormat.JSON:
        print_json(report)
    else:
        say(*(as_markdown if output is PlanFormat.MARKDOWN else as_text)(report))
    if report.problems:
        raise typer.Exit(1)
    if (Gate.EVICTIONS in gates and report.evictions) or (Gate.PENDING in gates and report.waiting):
        raise typer.Exit(GATE_FAILED)


async def _live(api: Api) -> tuple[Snapshot, str]:
    """With the context's namespace."""
    try:
        return await take_snapshot(api), api.default_namespace
    except NotAllowed as error:
        raise BerthError(
            f"plan reads the whole cluster, and {error}. Ask an administrator for that role, or for a file "
            "of berth snapshot to give as --snapshot. With one namespace, berth validate checks manifests, "
            "and berth why explains work once it is applied"
        ) from None


def _gates(given: Sequence[str]) -> set[Gate]:
    words = [word.strip().lower() for each in given for word in each.split(",")]
    if wrong := [word for word in words if word not in tuple(Gate)]:
        raise typer.BadParameter(
            f"must be evictions or pending (got {wrong[0]!r:.40})", param_hint="--fail-on"
        )
    return set(map(Gate, words))


def _card(given: str) -> tuple[str, str]:
    node, _, card = given.partition(":")
    if not (node and card):
        raise typer.BadParameter(
            f"must be NODE:CARD, as in gpu-1:0 (got {given!r:.60})", param_hint="--disable-gpu"
        )
    return node, card


def _seconds(within: str) -> int:
    seconds = 0 if within == "0" else duration_in("--within", within)
    if seconds > _LONGEST_LOOK_AHEAD:
        raise typer.BadParameter("must be at most 24h", param_hint="--within")
    return seconds


def _identity(manifest: Manifest, namespace: str) -> tuple[str, str, str, str]:
    kind = find_kind(manifest.body)
    scope = "" if kind and not kind.namespaced else manifest.namespace or namespace
    return manifest.group, manifest.kind, scope, manifest.name
