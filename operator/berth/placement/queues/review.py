"""One look along the queues: it finds the next job to release, and reserves room for the blocked heads."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from berth.placement.attempt import AttemptOptions
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.groups import Deleted, Members
from berth.placement.model import Pod
from berth.placement.model.queues import Queue, WhenBlocked
from berth.placement.pending.findings import Findings
from berth.placement.preemption.placed import Placed
from berth.placement.preemption.search import without_leavers
from berth.placement.queues.effort import Effort
from berth.placement.queues.endings import Endings
from berth.placement.queues.feasibility import Feasibility
from berth.placement.queues.line import Line
from berth.placement.queues.overruns import overrunners
from berth.placement.queues.planning import Planner
from berth.placement.queues.sliced import InSlices
from berth.placement.queues.ticket import Ticket
from berth.placement.queues.trials import Fits, MakeRoom, Trials
from berth.placement.quotas.order import Right, right_of_placed, right_of_waiting
from berth.placement.quotas.tree import tree_of
from berth.placement.rejections import Reason, Rejection
from berth.placement.reservations.placeholders import Placeholders
from berth.placement.reservations.reservations import Reservation, Reservations, passes_in_queue


class Overrun(NamedTuple):
    """These jobs went ahead and are past their declared time, and now keep the head from starting."""

    ticket: Ticket
    groups: list[str]
    # The head's seats once they have gone.
    seated: list[Pod]


Outcome = Fits | InSlices | MakeRoom | Overrun


_HEADS_TRIED = 8


class Review:
    def __init__(
        self,
        finder: SeatFinder,
        feasibility: Feasibility,
        findings: Findings,
        given: AttemptOptions,
        effort: Effort,
    ) -> None:
        effort.begin_slice()
        self._effort = effort
        self._finder = finder
        self._cluster = finder.cluster
        self.trials = Trials(finder, feasibility, findings, given, effort)
        self._placeholders = Placeholders(finder.cluster)
        self._findings = findings
        self._given = given
        self._now = given.now
        self._reservations = finder.cluster.ledger(Reservations)
        self._tree = tree_of(finder.cluster.catalog)
        self._lines: Mapping[str, Line] = {}
        self._rights: dict[Hashable, Right] = {}
        # By queue: the jobs for which others are being evicted. Each has a place under maxRunningJobs.
        self._holding: defaultdict[str, list[Ticket]] = defaultdict(list)
        # By queue: the signatures of which no more need be looked at.
        self._passed: defaultdict[str, set[Hashable]] = defaultdict(set)
        self._to_end = Endings(finder.cluster, given.now)
        # Whether every head has had its turn, and has its reservation.
        self.is_past_heads = False

    def run(self, lines: Mapping[str, Line], holding: Iterable[Ticket]) -> Outcome | None:
        """Stops at the first thing to do. Queues of one priority all reserve before any of them backfills.

        Raises `Unfinished` when its slice is used up.
        """
        reservations = self._reservations
        reservations.active, self._lines = [], lines
        for ticket in holding:
            self._holding[ticket.group.queue].append(ticket)
        try:
            outcome = self._for_holders() or self._within_guarantees() or self._look(lines)
            if isinstance(outcome, Fits | InSlices):
                reservations.kept.pop(outcome.ticket.key, None)
                # With sums from before this release, all like jobs behind it would be looked at.
                self._findings.room.clear()
            if outcome is None or isinstance(outcome, Fits | InSlices):
                ahead = {each.key: each for each in reservations.active}
                self._findings.planned -= reservations.kept.keys() - ahead.keys()
                if outcome is None:
                    reservations.kept = ahead
                    self._explain_closed(lines)
            return outcome
        finally:
            reservations.active = list(reservations.kept.values())

    def _for_holders(self) -> Outcome | None:
        """Pods were evicted for them, so nothing that has come since is in their way."""
        for name, tickets in self._holding.items():
            queue = self._cluster.catalog.all(Queue)[name]
            for ticket in list(tickets) if is_open(queue, self._lines[name]) else ():
                self.trials.at_hand = ticket.key
                if outcome := self.trials.try_first(queue, ticket):
                    return outcome
                if not self._placeholders.of(ticket.key):
                    tickets.remove(ticket)
        return None

    def _within_guarantees(self) -> Outcome | None:
        """Free room goes to each quota's first job, if that is within its guarantee, before any borrower."""
        if not self._tree.governed:
            return None
        queues, seen = self._cluster.catalog.all(Queue), set()
        waiting = [(queues[name], line) for name, line in self._lines.items() if line]
        for queue, line in sorted(waiting, key=self._turn):
            passed: set[Hashable] = set()
            for ticket in (
                line.in_order(self._cluster.nodes, self._now, passed) if self._has_a_place(queue) else ()
            ):
                passed.add(ticket.signature)
                if (quota := self._tree.leaf(ticket.namespace).name) in seen or self.trials.never_fits(
                    queue, ticket
                ):
                    continue
                seen.add(quota)
                if self._right(ticket).guaranteed:
                    with self._cluster.transaction() as trial:
                        outcome = (
                            None
                            if self._placeholders.of(ticket.key)
                            else self.trials.try_plainly(queue, ticket)
                        )
                        if isinstance(outcome, InSlices) or (
                            isinstance(outcome, Fits)
                            and right_of_placed(self._cluster, outcome.seated).guaranteed
                        ):
                            trial.commit()
                            return outcome
                    # Those behind it must keep out of the room that it is about to reserve.
                    return None
        return None

    def _right(self, ticket: Ticket) -> Right:
        key = ticket.likeness_to(self._tree.governed)
        if key not in self._rights:
            self._rights[key] = right_of_waiting(self._cluster, ticket.demand)
        return self._rights[key]

    def _has_a_place(self, queue: Queue) -> bool:
        return is_open(queue, self._lines[queue.name], len(self._holding[queue.name]))

    def _look(self, lines: Mapping[str, Line]) -> Outcome | None:
        queues = self._cluster.catalog.all(Queue)
        waiting = ((queues[name], line) for name, line in lines.items() if line)
        ranked = [(queue, line) for queue, line in waiting if not queue.paused]
        if len(ranked) > 1:
            ranked.sort(key=self._turn)
        for priority, peers in groupby(ranked, lambda each: each[0].priority):
            rests = []
            for queue, line in peers:
                if not self._has_a_place(queue):
                    self._keep_reservations(line)
                    continue
                rest = line.in_order(self._cluster.nodes, self._now, self._passed[queue.name])
                outcome, head = self._head(queue, rest)
                if outcome is not None:
                    return outcome
                if head is not None:
                    rests.append((queue, line, head, rest))
            self.is_past_heads = priority == ranked[-1][0].priority
            for queue, line, head, rest in rests:
                if outcome := self._behind(queue, line, head, rest):
                    return outcome
        return None

    def _explain_closed(self, lines: Mapping[str, Line]) -> None:
        self.is_past_heads = True
        for name, line in lines.items():
            if not line or self._has_a_place(queue := self._cluster.catalog.all(Queue)[name]):
                continue
            text = f"JobQueue {name} runs its maxRunningJobs of {queue.max_running}"
            full = None if queue.paused else Rejection(Reason.QUEUED, text)
            for ticket in line.in_order(self._cluster.nodes, 0):
                if is_open(queue, line) and ticket in self._holding[name]:
                    continue
                self._placeholders.lift(ticket.key)
                if not self.trials.never_fits(queue, ticket) and full:
                    self.trials.causes[ticket.key], full = full, None

    def _keep_reservations(self, line: Line) -> None:
        """A job that went ahead may have filled the queue, and ends before its head is due."""
        for key, reservation in self._reservations.kept.items():
            if key in line.waiting and self._now < reservation.start < math.inf:
                self._reservations.active.append(reservation)
                self.trials.retry_at = min(self.trials.retry_at, reservation.start)

    def _turn(self, entry: tuple[Queue, Line]) -> tuple[Any, ...]:
        """Among queues of one priority: a quota that is owed, the smallest borrower, then the oldest."""
        queue, line = entry
        head = next(line.in_order(self._cluster.nodes, self._now))
        self.trials.at_hand = head.key
        return -queue.priority, *self._right(head)._replace(priority=0).rank, head.created, queue.name

    def _head(self, queue: Queue, tickets: Iterator[Ticket]) -> tuple[Outcome | None, Ticket | None]:
        """The head is the first that could ever fit; under Backfill, the first with a start in sight."""
        stuck: set[Hashable] = set()
        outcome: Outcome | None
        for ticket in tickets:
            if self.trials.never_fits(queue, ticket) or ticket.signature in stuck:
                if outcome := self.trials.try_plainly(queue, ticket):
                    return outcome, None
                continue
            outcome = self.trials.try_first(queue, ticket)
            if outcome is None and queue.when_blocked is not WhenBlocked.SKIP:
                outcome = self._reserve(queue, ticket)
            provided_for = ticket.key in self._reservations.kept or self._placeholders.of(ticket.key)
            stuck.add(ticket.signature)
            if (
                outcome
                or provided_for
                or queue.when_blocked is not WhenBlocked.BACKFILL
                or len(stuck) == _HEADS_TRIED
            ):
                return outcome, ticket
        return None, None

    def _behind(self, queue: Queue, line: Line, head: Ticket, tickets: Iterator[Ticket]) -> Outcome | None:
        """A job within its guarantee may evict wherever it stands in line, and so may each quota's first."""
        firsts, tried = {self._tree.leaf(head.namespace).name: head}, {head.signature}
        # Nothing goes ahead that would still be running at this time, unless it has the better right.
        limit = (
            -math.inf if queue.when_blocked is WhenBlocked.BLOCK else self._last_slot_until(queue, line, head)
        )
        reservation = self._reservations.kept.get(head.key)
        for ticket in tickets:
            never = self.trials.never_fits(queue, ticket)
            if not (never or self._tree.governed or self._holding[queue.name]) and self.trials.has_no_room(
                queue, ticket
            ):
                # The usual fate in a long line, and without quotas no right could alter it.
                self._passed[queue.name].add(ticket.signature)
                continue
            right = self._right(ticket)
            ahead = reservation.right_against(right.quota) if reservation else self._right(head)
            first, outcome = firsts.get(right.quota), None
            # Block keeps a team's order, and no other team from its guarantee.
            own_right = (
                right.guaranteed and right.quota != ahead.quota and queue.when_blocked is WhenBlocked.BLOCK
            )
            passes = own_right or passes_in_queue(right, ahead)
            too_long = self._now + (ticket.runtime or math.inf) > limit and not passes
            if too_long or (first and right.guaranteed and self._is_about_to_be_guaranteed(first)):
                pass
            elif never or ticket.signature in tried or (first and not right.guaranteed):
                outcome = self.trials.try_plainly(queue, ticket)
            else:
                firsts.setdefault(right.quota, ticket)
                tried.add(ticket.signature)
                outcome = self.trials.try_first(queue, ticket)
            if outcome is not None:
                return outcome
            if not never and (limit == -math.inf or self.trials.has_no_room(queue, ticket)):
                self._passed[queue.name].add(ticket.signature)
        return None

    def _is_about_to_be_guaranteed(self, ticket: Ticket) -> bool:
        """Pods go one by one, and the first to go must not let a smaller job take its team's guarantee."""
        deleted = [key for key, each in self._cluster.catalog.all(Deleted).items() if each.until]
        if self._right(ticket).guaranteed or not (deleted or self._cluster.ledger(Placed).leaving):
            return False
        with self._cluster.transaction():
            without_leavers(self._cluster)
            for pod in [pod for key in deleted for pod in self._cluster.ledger(Members).holders(key)]:
                self._cluster.drop(pod.uid)
            return right_of_waiting(self._cluster, ticket.demand).guaranteed

    def _last_slot_until(self, queue: Queue, line: Line, head: Ticket) -> float:
        """Until when the last place under maxRunningJobs may be had, if the head will need it."""
        reservation = self._reservations.kept.get(head.key)
        if (
            reservation is None
            or queue.max_running != len(line.released) + len(self._holding[queue.name]) + 1
        ):
            return math.inf
        members = self._cluster.ledger(Members)
        pods = (pod for key in line.released for pod in members.holders(key))
        if not all(reservation.outlasts(pod, self._now) for pod in pods):
            return math.inf
        return reservation.start if reservation.start < math.inf else -math.inf

    def _reserve(self, queue: Queue, ticket: Ticket) -> Outcome | None:
        reservations = self._reservations
        if self._placeholders.of(ticket.key):
            return None
        known: Reservation | None = reservations.kept.get(ticket.key)
        self._effort.ask()
        if ticket.key not in self._findings.planned or (known and not known.is_intact()):
            self._effort.before_trial()
            self._findings.planned.add(ticket.key)
            # A job that holds room may have given it up since the last plan.
            to_end = Endings(self._cluster, self._now) if any(self._holding.values()) else self._to_end
            planner = Planner(self._finder, ticket, to_end, needs_nodes=queue.needs_nodes)
            cause = self.trials.causes.get(ticket.key)
            reservation = planner.reserve(known, cause.retry_at if cause else None)
            if reservation is not known:
                reservations.kept.pop(ticket.key, None)
                if reservation is not None:
                    reservations.keep(reservation)
            self._findings.next_overrun = planner.next_overrun
            if found := overrunners(self._cluster, planner, ticket, self._lines, self._given):
                return Overrun(ticket, *found)
        if self._findings.next_overrun > self._now:
            self.trials.retry_at = min(self.trials.retry_at, self._findings.next_overrun)
        if reservation := reservations.kept.get(ticket.key):
            reservations.active.append(reservation)
            self.trials.retry_at = min(self.trials.retry_at, reservation.revise_at)
            if reservation.start > self._now:
                self.trials.retry_at = min(self.trials.retry_at, reservation.start)
        return None


def is_open(queue: Queue, line: Line, promised: int = 0) -> bool:
    return not queue.paused and (
        queue.max_running is None or len(line.released) + promised < queue.max_running
    )
