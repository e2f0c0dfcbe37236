"""Beginning and abandoning evictions, for whichever action decides on them."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from berth.placement.context import Context
from berth.placement.decisions import Decision, Evict, Release
from berth.placement.gangs.gang import SLICE, Gang
from berth.placement.gangs.groups import Members, Progress, edit_progress, note_in_history, progress_of
from berth.placement.model import Pod
from berth.placement.model.history import Event, Happening, Trigger
from berth.placement.preemption.outcome import evictions_for
from berth.placement.preemption.search import Plan


def begin(core: Context, evict: Evict, now: float) -> list[Decision]:
    """The victims count as leaving from here on, and room that they only held is free at once."""
    key, held = evict.victims[0].group, [pod for pod in evict.victims if core.only_holds(pod)]
    if held:
        evict = replace(evict, victims=tuple(pod for pod in evict.victims if not core.only_holds(pod)))
    decisions: list[Decision] = [evict] if evict.victims else []
    if evict.report_only:
        return decisions
    core.evictions.holds_taken(held, now)
    if evict.trigger is Trigger.IDLE:
        core.idleness.evicted(evict.victims, now)
    for pod in held:
        (core.vacate if pod.held else core.unbind)(pod.uid)
    if evict.whole_gang and evict.victims:
        core.evictions.progress_before.setdefault(key, progress_of(core.catalog, key))
    if evict.restart:
        edit_progress(core.catalog, key, restarting=True, below_since=now)
        note_in_history(
            core.catalog, key, Happening(now, Event.RESTARTED, evict.trigger, f"stopped {evict.cause}")
        )
        for pod in core.cluster.ledger(Members).of(key).values():
            core.seats.give_back(pod, lost=True)
    elif evict.whole_gang:
        decisions += core.queues.send_back(key, evict.trigger, f"stopped {evict.cause}", now)
    core.evictions.begin(evict, now)
    core.changes.pods_changed(*evict.victims[:SLICE])
    core.changes.room_freed()
    return decisions


def evict_gang(
    core: Context, key: str, trigger: Trigger, cause: str, beneficiary: str, now: float
) -> list[Decision]:
    members = tuple(core.cluster.ledger(Members).of(key).values())
    evict = Evict(members, cause, beneficiary, whole_gang=True, report_only=not core.evicts, trigger=trigger)
    return begin(core, evict, now) if members else []


def make_room(core: Context, gang: Gang, plan: Plan, now: float) -> list[Decision]:
    """The caller holds the plan's seats."""
    evicts = evictions_for(core.catalog, gang, plan, report_only=not core.evicts)
    return [decision for evict in evicts for decision in begin(core, evict, now)]


def abandon(core: Context, victims: Sequence[Pod], now: float) -> list[Decision]:
    """They stay, and are left alone for a while. Whoever counted on their room looks again."""
    key = victims[0].group
    core.evictions.abandon(victims, now)
    core.changes.pods_changed(*victims)
    core.changes.room_freed()
    if (before := core.evictions.progress_before.pop(key, None)) is None:
        return []
    core.catalog.set(Progress, key, structs.replace(before, below_since=None))
    return [] if before.admitted_at is None else [Release(key)]
