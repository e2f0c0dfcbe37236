"""An explanation as lines of text."""

import json
import shlex
from collections.abc import Iterator
from datetime import datetime

from berth.api import names
from berth.api.quantity import MIB, format_bytes
from berth.api.text import LISTED, counted, hours_and_minutes, some
from berth.why.report import (
    HIDDEN,
    Action,
    Change,
    DeviceHolder,
    DeviceShortage,
    Ending,
    Explanation,
    HeldCard,
    HeldDevice,
    Holding,
    Obstacle,
    PastEviction,
    Protection,
    Standing,
    State,
    Suggestion,
)
from berth.why.subject import Subject

_ROWS = 8
_ENFORCEMENT = {True: "enforced", False: "not enforced", None: "enforced only if its node runs MPS"}


def lines_of(told: Explanation, now: float) -> Iterator[str]:
    yield f"{Subject(told.kind, told.namespace, told.name)} {told.summary}"
    if told.blockers:
        yield from ("", "Blocked by")
        yield from (f"  {each.stage + ':':<8} {each.message}" for each in told.blockers)
    if told.in_the_way:
        yield from ("", "In its way: it would fit without " + ("these" if told.in_the_way[1:] else "this"))
        yield from (*map(_obstacle, told.in_the_way[:_ROWS]), *_rest(len(told.in_the_way)))
    if told.devices:
        yield from ("", "Devices, on the nodes that it may use")
        for shortage in told.devices[:_ROWS]:
            yield from _shortage(shortage)
        yield from _rest(len(told.devices))
    if facts := list(_facts(told, now)):
        yield from ("", *facts)
    if told.moves:
        yield from ("", f"Moving {counted(len(told.moves), 'pod')} would start it")
        for move in told.moves[:_ROWS]:
            key = HIDDEN if move.namespace == HIDDEN else f"{move.namespace}/{move.name}"
            yield f"  {key} from {move.source} to {move.to}"
        yield from _rest(len(told.moves))
    if told.suggestions:
        yield from ("", "Any one of these would start it")
        for number, suggestion in enumerate(told.suggestions, 1):
            yield from _suggestion(number, suggestion)
    if told.holdings:
        yield from ("", "Holds")
        for holding in told.holdings[:_ROWS]:
            yield from _holding(holding)
        yield from _rest(len(told.holdings))
    if told.endings:
        title = "Failures" if all(each.failed for each in told.endings) else "Ended"
        yield from ("", title, *map(_ending, told.endings[:_ROWS]), *_rest(len(told.endings)))
    if told.evictions:
        yield from ("", "Evicted", *map(_eviction, told.evictions[-_ROWS:]), *_rest(len(told.evictions)))
    if told.notes:
        yield from ("", *told.notes)


def _rest(rows: int) -> list[str]:
    return [f"  and {rows - _ROWS} more; -o json has all"] * (rows > _ROWS)


def _obstacle(each: Obstacle) -> str:
    quota = f"ElasticQuota {each.quota}" if each.quota else "a namespace without a quota"
    until = _time(each.until) if each.until else ""
    standing = {
        Standing.RESERVED: "heads a queue, and has room reserved" + f" for {until}" * bool(until),
        Standing.TERMINATING: f"is terminating, with a grace period until {until}"
        if until
        else "is to be stopped",
        Standing.STUCK: f"is stuck terminating; its grace period ended at {until}",
        Standing.OTHER_SCHEDULER: "is another scheduler's",
        Standing.BORROWING: f"borrows in {quota}",
        Standing.GUARANTEED: f"is within the guarantee of {quota}",
        Standing.UNCOUNTED: "",
    }[each.standing]
    protection = {
        Protection.BUDGET: f"PodDisruptionBudget {some(each.budgets)} keeps it from being evicted",
        Protection.MIN_RUNTIME: f"minRuntimeSeconds keeps it from being reclaimed until {until}",
        Protection.NOT_PREEMPTIBLE: f"{names.PREEMPTIBLE}: false keeps it from being evicted",
        Protection.LAST_RUN: "it isn't evicted, as its job would not run it again",
        None: "",
    }[each.protection]
    held = f"holds room for {counted(each.held, 'pod')} to come" * bool(each.held)
    facts = "; ".join(filter(None, (standing, held, protection)))
    where = f" on {some(each.nodes)}" if each.nodes else ""
    return f"  {_holder(each)}{where}" + f": {facts}" * bool(facts)


def _ending(each: Ending) -> str:
    if each.exit_code is not None:
        what = f"container {each.container} exited with code {each.exit_code}"
    elif each.container:
        what = f"container {each.container} can't start"
    else:
        what = f"{'failed' if each.failed else 'succeeded'}, with no exit code on record"
    cause, when = f" ({each.cause})" if each.cause else "", f" at {_time(each.time)}" if each.time else ""
    restarts = f", and has had {counted(each.restarts, 'restart')}" * bool(each.restarts)
    return f"  {each.pod}{f' on {each.node}' if each.node else ''}: {what}{cause}{when}{restarts}"


def _shortage(short: DeviceShortage) -> Iterator[str]:
    title = f"claim {short.claim} ({short.source}), request {short.request}" if short.claim else short.request
    asked = "all of a node's" if short.count is None else short.count
    each = f" for each of {short.pods} pods" * (short.pods > 1)
    most = f", at most {short.most_on_a_node} on one node" * (short.most_on_a_node < short.free)
    yield f"  {title}: asks for {asked} of class {short.device_class}{each}"
    held = f"; held by {some(list(map(_holder, short.holders)))}" * bool(short.holders)
    verb = "is" if short.free == 1 else "are"
    yield f"    {short.free} of the {short.matching} that match {verb} free{most}{held}"


def _holder(holder: DeviceHolder | Obstacle) -> str:
    key = HIDDEN if holder.namespace == HIDDEN else f"{holder.namespace}/{holder.name}"
    return f"{'pod' if holder.kind == 'Pod' else holder.kind} {key}"


def _facts(told: Explanation, now: float) -> Iterator[str]:
    if told.fragmentation:
        yield f"Fragmentation: {told.fragmentation}"
    if told.nearest_miss:
        miss = told.nearest_miss
        domain = "".join(f", in {key}={value}" for key, value in miss.domain.items())
        yield f"Nearest miss{domain}: {miss.node} {', and '.join(miss.faults)}"
    if told.queue_position:
        yield f"Place in its queue: {told.queue_position}"
    if start := told.estimated_start:
        seconds = start.timestamp() - now
        left = f"in about {hours_and_minutes(seconds)}" if seconds > 30 else "any moment now"
        basis = " (predicted from past runs)" if told.estimate_is_prediction else ""
        yield f"Estimated start: {_time(start)}, {left}{basis}"
    elif told.state is State.WAITING:
        yield "Estimated start: unknown"


def _suggestion(number: int, suggestion: Suggestion) -> Iterator[str]:
    yield f"  {number}. {suggestion.summary[0].upper()}{suggestion.summary[1:]}"
    where = f"starts on {some(suggestion.nodes)}" if suggestion.nodes else "is released"
    evicts = f", and EVICTS {counted(len(suggestion.evicts), 'pod')}: {some(suggestion.evicts)}"
    restarts = f", and restarts {counted(suggestion.restarts, 'running pod')} of its own"
    where += f", and lets {counted(suggestion.also_starts, 'other pod')} start" * bool(suggestion.also_starts)
    yield f"     {where}{restarts * bool(suggestion.restarts)}{evicts * bool(suggestion.evicts)}"
    by_action = {action: [each for each in suggestion.changes if each.action is action] for action in Action}
    yield from (f"     {_command(each)}" for each in by_action[Action.PATCH][:LISTED])
    if (more := len(by_action[Action.PATCH]) - LISTED) > 0:
        yield f"     and the like for {more} more; -o json has all"
    if again := [each for each in by_action[Action.RECREATE] if each.patch]:
        yield f"     edit the manifest of {some(list(map(_named, again)))}, then delete and create it again"
    if same := [each for each in by_action[Action.RECREATE] if not each.patch]:
        yield f"     then delete {some(list(map(_named, same)))} and create it again, for a new claim"
    claims = [each for each in by_action[Action.DELETE] if each.kind == "ResourceClaim"]
    for namespace in dict.fromkeys(each.namespace or "" for each in claims):
        listed = (each.name for each in claims if each.namespace == namespace)
        command = shlex.join(["kubectl", "-n", namespace, "delete", "resourceclaim", *listed])
        yield f"     {'then ' * bool(again)}{command}"
    if going := [each for each in by_action[Action.DELETE] if each not in claims]:
        yield f"     then delete {some(list(map(_named, going)))}, which would not be replaced otherwise"


def _command(change: Change) -> str:
    # Other projects have a PodGroup and an ElasticQuota too.
    group = change.api_version.rpartition("/")[0]
    kind = change.kind.lower() + (f".{group}" if "." in group else "")
    where = ["-n", change.namespace] if change.namespace else []
    patch = json.dumps(change.patch, separators=(",", ":"))
    return shlex.join(["kubectl", *where, "patch", kind, change.name, "--type=json", "-p", patch])


def _named(change: Change) -> str:
    return f"{change.kind.lower()}/{change.name}"


def _holding(holding: Holding) -> Iterator[str]:
    parts = [
        *map(_card, holding.cards),
        *map(_device, holding.devices),
        *(f"CPUs {each}" for each in holding.cpus),
        *(f"{amount} {name}" for name, amount in holding.requests.items()),
    ]
    tier = f", tier {holding.tier}" if holding.tier else ""
    yield f"  {holding.pod} on {holding.node}{tier}: {', '.join(parts) or 'no resources'}"
    if holding.standing:
        yield f"    {holding.standing}"


def _card(card: HeldCard) -> str:
    percent = f"{card.percent}%" + f" {_ENFORCEMENT[card.compute_enforced]}" * (card.percent < 100)
    parts = [card.model, format_bytes(card.memory_mib * MIB), percent * bool(card.percent)]
    return f"card {card.index} ({', '.join(filter(None, parts))})"


def _device(held: HeldDevice) -> str:
    part = f"{held.cards:g} of a card" * (0 < held.cards < 1)
    facts = [held.model or held.driver, part, f"ResourceClaim {held.claim}" * bool(held.claim)]
    return f"device {held.device} ({', '.join(filter(None, facts))})"


def _eviction(past: PastEviction) -> str:
    quota = f", in ElasticQuota {past.for_quota}" if past.for_quota else ""
    known = (
        f" (the room went to {past.beneficiary}{quota})"
        if past.beneficiary and past.beneficiary not in past.cause
        else ""
    )
    return f"  {_time(past.time)}  {some(past.pods) or 'the whole gang'}, {past.cause}{known}"


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
