"""`berth top`: each node's cards and FPGAs, how full they are and who holds them."""

import textwrap
import time
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from itertools import groupby
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from berth.api import names
from berth.api.text import printable
from berth.cli.idle import idle_lines
from berth.cli.options import Context, Format, Kubeconfig, Namespace, Output
from berth.cli.printing import note, plain_console, print_json, say, table
from berth.cluster.client import Api, Target, run_with_api, suppress_status
from berth.errors import BerthError
from berth.reports.idle import IdlePods, gather_idle
from berth.reports.tenant import visible_usage
from berth.reports.usage import (
    CardUsage,
    CountedUsage,
    DeviceUsage,
    DraCardUsage,
    Held,
    HeldRoom,
    Holder,
    NodeUsage,
    Total,
    Usage,
)

_BAR = 10
# A row is a label, a bar, memory and compute; holders take the rest of the line.
_COLUMNS = "  {:<5} {:<10} {:>13} {:>7}  "
_HOLDERS_AT = len(_COLUMNS.format("", "", "", ""))


def top(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    idle: Annotated[bool, typer.Option("--idle", help="List the pods whose cards do no work.")] = False,
    free: Annotated[bool, typer.Option("--free", help="Show only the free GPUs by model.")] = False,
) -> None:
    """Show each node's cards and FPGAs, how full they are and who holds them.

    With -n, only that namespace's pods are named. The figures still count every pod.

    A user with one namespace sees the free GPUs by model.
    """
    if idle:
        found = run_with_api(Target(kubeconfig, context), lambda api: _idle(api, namespace))
        print_json(found) if output is Format.JSON else say(*idle_lines(found))
        return
    usage = run_with_api(
        Target(kubeconfig, context), lambda api: visible_usage(api, time.time(), namespace, note)
    )
    if output is Format.JSON:
        print_json(usage)
    elif free or usage.sums_only:
        say(*_free(usage))
    else:
        draw(usage, plain_console())


async def _idle(api: Api, namespace: str | None) -> IdlePods:
    with suppress_status(HTTPStatus.FORBIDDEN):
        return await gather_idle(api, time.time(), namespace)
    raise BerthError(
        "--idle lists all nodes and pods, as the ClusterRole berth-reader may; berth why tells of one pod"
    )


def _free(usage: Usage) -> Iterator[str]:
    rows = [("MODEL", "FREE", "TOTAL", "MOST ON A NODE", "LARGEST SHARE")]
    for each in usage.models:
        share = f"{_gib(each.largest_share_mib)}Gi" if each.largest_share_mib else "-"
        rows.append((each.model, str(each.free), str(each.total), str(each.most_on_a_node), share))
    yield from [*table(rows, "<>>>>"), ""] if usage.models else ["There is no GPU"]
    for each in usage.models:
        if each.by_claim:
            yield f"{each.model}: DRA offers {each.by_claim} of {each.total}, which may take a claim"
    yield from _totals(usage)
    yield from usage.gaps


def draw(usage: Usage, console: Console) -> None:
    page = _Page(console.width, blocks="#." if console.options.ascii_only else "█░")
    for line in page.lines(usage):
        console.print(line, soft_wrap=True)


class _Page:
    """Lays lines out itself: a rich Table takes seconds over thousands of cards."""

    def __init__(self, width: int, blocks: str) -> None:
        self._width = max(width, _HOLDERS_AT + 20)
        self._blocks = blocks

    def lines(self, usage: Usage) -> Iterator[Text]:
        shown = [
            node
            for node in usage.nodes
            if node.cards
            or node.counted
            or node.problems
            or node.dra_cards
            or node.devices
            or node.maintenance
        ]
        if shown or usage.shared_devices:
            yield Text(_COLUMNS.format("CARD", "BOOKED", "MEMORY", "COMPUTE") + "HELD BY", style="dim")
        for node in shown:
            yield from self._node(node)
        if usage.shared_devices:
            yield self._wrap("Reached from several nodes", style="bold")
            yield from self._devices(usage.shared_devices)
        if shown or usage.shared_devices:
            yield Text()
        summary = _plural(len(usage.nodes), "node")
        if bare := len(usage.nodes) - len(shown):
            summary += f", {bare:,} without accelerators"
        yield self._wrap(summary, style="bold")
        yield from map(self._wrap, _totals(usage))
        if any(node.cards for node in usage.nodes):
            yield self._wrap(usage.note, style="dim")
        yield from (self._wrap(each, style="red") for each in usage.gaps)

    def _node(self, node: NodeUsage) -> Iterator[Text]:
        models = list(dict.fromkeys(card.model for card in node.cards))
        compute = "compute enforced" if node.compute_enforced else "compute not enforced"
        heading = [node.name, ", ".join(models), compute * bool(models), "(cordoned)" * node.cordoned]
        yield self._wrap("  ".join(filter(None, heading)), style="bold")
        if window := node.maintenance:
            state = "in maintenance" if window.begun else f"maintenance from {window.start}"
            yield self._wrap(f"{state} until {window.end}", indent=2, style="yellow")
        for card in node.cards:
            yield self._card(card, name_model=len(models) > 1)
        for model, cards in groupby(node.dra_cards, lambda each: each.model):
            yield self._wrap(f"{names.NVIDIA_DRIVER} {model}", indent=2)
            yield from map(self._dra_card, cards)
        for devices in node.counted:
            part = f", each {devices.card_fraction:g} of a card" if devices.card_fraction else ""
            yield self._wrap(f"{devices.resource} {devices.model or ''}".strip() + part, indent=2)
            yield self._counted(devices)
        yield from self._devices(node.devices)
        yield from (self._wrap(_held_room(room), indent=2, style="yellow") for room in node.held)
        for problem in node.problems:
            yield self._wrap(f"! {problem}", indent=2, style="red")

    def _card(self, card: CardUsage, *, name_model: bool) -> Text:
        states = {
            card.model: name_model,
            f"UNHEALTHY ({card.fault})" if card.fault else "UNHEALTHY": not card.healthy,
            "MIG mode": card.mig,
            "set aside": card.set_aside,
            "another scheduler's pod": card.held_by and not card.holders and not card.unnamed_holders,
        }
        notes = [state for state, applies in states.items() if applies] + _holders(card)
        memory = f"{_gib(card.used_memory_mib)}/{_gib(card.memory_mib)}Gi"
        figures = (memory, f"{card.used_percent}%")
        return self._row(str(card.index), card.fullness, figures, notes, sound=card.healthy)

    def _counted(self, devices: CountedUsage) -> Text:
        fullness = devices.used / devices.total if devices.total else float(devices.used > 0)
        figures = (f"{devices.used} of {devices.total}", "")
        return self._row("", fullness, figures, _holders(devices), sound=devices.used <= devices.total)

    def _dra_card(self, card: DraCardUsage) -> Text:
        instances = [each for each in card.devices if each.profile]
        free = dict.fromkeys(
            each.profile or "" for each in instances if each.offered and not (each.used or each.blocked)
        )
        notes = [f"UNHEALTHY ({card.fault})"] * bool(card.fault)
        notes += [text for each in card.devices for text in _on_device(each, each.profile or "")]
        if free and (card.used or len(instances) == len(card.devices)):
            notes.append(f"free: {' or '.join(free)}")
        sound = any(each.offered for each in card.devices)
        return self._row(
            str(card.index), card.used, (f"{card.used:g} of 1", ""), [*notes, *_taints(card.devices)], sound
        )

    def _devices(self, devices: Sequence[DeviceUsage]) -> Iterator[Text]:
        for driver in dict.fromkeys(each.driver for each in devices):
            own = [each for each in devices if each.driver == driver]
            used, notes = (
                sum(each.used for each in own),
                [text for each in own for text in _on_device(each, each.name)],
            )
            yield self._wrap(driver, indent=2)
            yield self._row(
                "",
                used / len(own),
                (f"{used:g} of {len(own)}", ""),
                [*notes, *_taints(own)],
                used <= len(own),
            )

    def _row(
        self, label: str, fullness: float, figures: tuple[str, str], notes: list[str], sound: bool
    ) -> Text:
        # A bar is empty only when nothing is booked, and full only when everything is.
        filled = _BAR if fullness >= 1 else max(int(fullness * _BAR), int(fullness > 0))
        bar = self._blocks[0] * filled + self._blocks[1] * (_BAR - filled)
        row = Text(_COLUMNS.format(label, bar, *figures))
        colour = "red" if not sound or fullness > 1 else "yellow" if fullness == 1 else "green"
        row.highlight_words([bar], colour)
        row.append(self._wrap(", ".join(notes), indent=_HOLDERS_AT).plain[_HOLDERS_AT:])
        row.rstrip()
        return row

    def _wrap(self, text: str, *, indent: int = 0, style: str = "") -> Text:
        margin = " " * indent
        lines = textwrap.wrap(
            printable(text),
            self._width,
            initial_indent=margin,
            subsequent_indent=margin,
            break_on_hyphens=False,
        )
        return Text("\n".join(lines), style=style)


def _holders(held: Held) -> list[str]:
    unnamed = [f"{_plural(held.unnamed_holders, 'pod')} elsewhere"] if held.unnamed_holders else []
    return [*map(_holder, held.holders), *unnamed]


def _on_device(device: DeviceUsage, label: str) -> list[str]:
    return [f"{each} [{label}]" if label else each for each in _holders(device)]


def _taints(devices: Sequence[DeviceUsage]) -> list[str]:
    return list(dict.fromkeys(f"TAINTED ({taint})" for each in devices for taint in each.taints))


def _holder(holder: Holder) -> str:
    if holder.pod is None:
        return f"ResourceClaim {holder.namespace}/{holder.claim}"
    count = f" x{holder.count}" if holder.count and holder.count > 1 else ""
    scheduler = "" if holder.scheduler == names.SCHEDULER else f" ({holder.scheduler})"
    return f"{holder.namespace}/{holder.pod}{count}{scheduler}"


def _held_room(room: HeldRoom) -> str:
    gang = f"PodGroup {room.namespace}/{room.pod_group}" if room.pod_group else "a gang elsewhere"
    gpus = f"{room.gpus:g} {names.GPU}" if room.gpus else "room"
    return f"{gpus} held for {_plural(room.pods, 'pod')} to come of {gang}"


def _totals(usage: Usage) -> Iterator[str]:
    yield from (_total(resource, total) for resource, total in usage.totals.items())
    if usage.gpus_held:
        yield f"{usage.gpus_held:g} more {names.GPU} held for pods to come"


def _total(resource: str, total: Total) -> str:
    percent = f" ({100 * total.used / total.total:.0f}%)" if total.total else ""
    unhealthy = f", {total.unhealthy:,} unhealthy" if total.unhealthy else ""
    used = f"{total.used:,.2f}".rstrip("0").rstrip(".")
    return f"{resource}: {used} of {total.total:,} booked{percent}{unhealthy}"


def _gib(mib: int) -> str:
    return f"{mib / 1024:.1f}".removesuffix(".0")


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
