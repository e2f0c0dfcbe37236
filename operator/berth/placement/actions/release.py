"""The queues' turn: release the next job, make room for it, or send back those that overran."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from berth.placement import evicting
from berth.placement.actions.base import Action, contained
from berth.placement.actions.slices import Releasing, may_slice
from berth.placement.context import Context
from berth.placement.decisions import Decision, Evict, Fault
from berth.placement.gangs.groups import Group
from berth.placement.model.history import Trigger
from berth.placement.pending import turns
from berth.placement.preemption.options import AttemptOptions
from berth.placement.preemption.outcome import as_reported, named_for
from berth.placement.queues.effort import Effort, Unfinished
from berth.placement.queues.lookout import Lookout
from berth.placement.queues.review import Outcome, Overrun, Review
from berth.placement.queues.sliced import InSlices
from berth.placement.queues.trials import MAKING_ROOM, Fits, MakeRoom
from berth.placement.rejections import fault
from berth.placement.reservations.placeholders import same_seats
from berth.placement.reservations.reservations import Reservations

_SLICES_FOR_HEADS = 3
_TURNS_BETWEEN_SLICES = 32


class ReleaseJobs(Action):
    def __init__(self, core: Context) -> None:
        super().__init__(core)
        self._retry_at = math.inf
        self._has_reviewed = False
        self._reported: set[str] = set()
        self._lookout = Lookout(core.finder, core.queues, core.changes)
        self._effort = Effort(core.cluster)
        # The slices that have started nothing since the backlog last had a turn, and how many it is owed now.
        self._fruitless, self._turns_owed = 0.0, 0

    def step(self, now: float) -> Sequence[Decision] | None:
        core = self.core
        if now >= self._retry_at:
            self._retry_at = math.inf
            core.changes.review_afresh()
        faults = contained(partial(self._look_out, now))
        if faults:
            core.changes.review_afresh()
            return faults
        if self._gives_way():
            return None
        if core.changes.review_due and turns.QUEUES not in core.backlog and not self._ask_for_turn(now):
            return self._review(now)
        # Pods beyond a job's minimum wait behind the heads, which must have reserved their room by then.
        unit = core.backlog.first() if turns.QUEUES in core.backlog else None
        if unit is None or not (unit.key == turns.QUEUES or unit.elastic):
            self._fruitless = 0
            return None
        core.backlog.discard(turns.QUEUES)
        return self._review(now)

    def _look_out(self, now: float) -> list[Decision]:
        self._lookout.look(now)
        return []

    def _gives_way(self) -> bool:
        unit = self.core.backlog.first() if self._turns_owed else None
        self._turns_owed = self._turns_owed - 1 if unit and not unit.elastic else 0
        return bool(unit and not unit.elastic)

    def _ask_for_turn(self, now: float) -> bool:
        """False if no job stands for the queues. A review then finds out whether one of them is at fault."""
        with suppress(Exception):
            if (first := self.core.queues.first_ticket(now)) is not None:
                self.core.ranking.for_queues, sample = first.demand, first.demand[0][0]
                self.core.backlog.add(
                    turns.queues_unit(first.priority, sample, first_ever=not self._has_reviewed)
                )
                return True
        return False

    def next_due(self) -> float | None:
        due = min(self._retry_at, self._lookout.catch_up_at)
        return due if due < math.inf else None

    def _review(self, now: float) -> list[Decision]:
        core, queues = self.core, self.core.queues
        reservations = core.cluster.ledger(Reservations)
        before = list(reservations.active)
        seats_of = queues.placeholders.of
        holding = {key: seats_of(key) for key in queues.placeholders.groups() if key in queues.tickets}
        given = AttemptOptions(now, core.restraints(now), may_slice=partial(may_slice, core, Releasing))
        review = Review(core.finder, core.feasibility, core.changes.findings, given, self._effort)
        try:
            outcome = review.run(queues.lines, map(queues.tickets.__getitem__, holding))
            core.changes.review_due = outcome is not None
            if outcome is None:
                self._note_fruitless(review)
            self._effort = Effort(core.cluster)
            decisions = self._conclude(review) if outcome is None else self._carry_out(outcome, now)
        except Unfinished:
            self._note_fruitless(review)
            core.changes.review_due, decisions = True, []
        except Exception as error:
            why, decisions = fault(error, now), [Fault(error)]
            core.changes.review_due, self._retry_at = False, why.retry_at or math.inf
            queues.set_aside(review.trials.at_hand, why)
        queues.status.forecast.note_news()
        # A job that waits for its victims may have moved to other cards, with the same cause as before.
        moved = (key for key, seats in holding.items() if not same_seats(seats, seats_of(key)))
        core.changes.stale_status.update((Group, key) for key in moved)
        core.changes.reviewed(reservation_ended=any(each not in reservations.active for each in before))
        if any(not seats_of(key) for key in holding) and core.evicts:
            core.changes.room_freed()
        return decisions if core.evicts else self._unreported(decisions)

    def _note_fruitless(self, review: Review) -> None:
        """Reviews must not starve the pods that are in no queue. But after a restart heads reserve first."""
        self._fruitless += self._effort.slices
        if self._fruitless >= (1 if review.is_past_heads else _SLICES_FOR_HEADS) and (
            self._has_reviewed or review.is_past_heads
        ):
            self._fruitless, self._turns_owed = 0, _TURNS_BETWEEN_SLICES

    def _conclude(self, review: Review) -> list[Decision]:
        self._retry_at = review.trials.retry_at
        self._has_reviewed |= bool(self.core.queues.tickets)
        self.core.queues.status.set_causes(review.trials.causes)
        return []

    def _carry_out(self, outcome: Outcome, now: float) -> list[Decision]:
        core, key = self.core, outcome.ticket.key
        decisions: list[Decision] = []
        match outcome:
            case Fits(ticket, seated, backfilled):
                if ticket.group.job:
                    core.finished.start_over(key)
                decisions += core.queues.release(ticket, seated, now, backfilled=backfilled)
            case InSlices():
                core.next_slice = Releasing(core, outcome, self._carry_out).step
            case MakeRoom(_, gang, need):
                decisions += evicting.make_room(core, gang, need.plan, now)
                why = MAKING_ROOM if core.evicts else as_reported(need.why, decisions)
                core.queues.status.set_cause(key, why)
                if core.evicts:
                    core.queues.placeholders.hold(need.plan.seated)
                else:
                    core.changes.findings.first_in_line[key] = why
            case Overrun(_, groups, seated):
                for late in groups:
                    head = named_for(late.partition("/")[0], "PodGroup", key)
                    cause = f"for {head}, as it went ahead of it and ran past its declared time"
                    decisions += evicting.evict_gang(core, late, Trigger.OVERRAN, cause, key, now)
                if core.evicts:
                    core.queues.placeholders.hold(seated)
        return decisions

    def _unreported(self, decisions: list[Decision]) -> list[Decision]:
        """A queue is reviewed again and again, and each eviction that it would make is reported once."""
        self._reported = {uid for uid in self._reported if uid in self.core.cluster.pods}
        fresh = [
            each
            for each in decisions
            if not isinstance(each, Evict) or each.victims[0].uid not in self._reported
        ]
        self._reported.update(each.victims[0].uid for each in fresh if isinstance(each, Evict))
        return fresh
