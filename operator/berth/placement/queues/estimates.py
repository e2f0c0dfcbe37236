"""When waiting jobs should start: the queues' own review runs on a copy of the cluster, as work ends."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.groups import Group, Members, edit_progress
from berth.placement.model import Node, Pod
from berth.placement.pending.findings import Findings
from berth.placement.preemption.options import AttemptOptions
from berth.placement.queues.effort import Effort, Unfinished
from berth.placement.queues.feasibility import Feasibility
from berth.placement.queues.learning import note_turn
from berth.placement.queues.line import Line
from berth.placement.queues.past_use import rates_of_many
from berth.placement.queues.review import Overrun, Review
from berth.placement.queues.sliced import InSlices
from berth.placement.queues.ticket import Ticket
from berth.placement.queues.trials import Fits, MakeRoom
from berth.placement.quotas.borrowing import PastBorrowing
from berth.placement.reservations.placeholders import Placeholders
from berth.placement.reservations.reservations import Reservations
from berth.placement.reservations.runtimes import (
    LATE_SECONDS,
    Ending,
    expected_end,
    foreseen_endings,
    predicted_end,
)
from berth.placement.state.cluster import Cluster

# A unit of work is one review of a small cluster, or so many nodes or pods copied. A job takes about three.
_MOST_WORK = 1500
_COPIED_IN_A_STEP = 64
# Each of these many placed pods makes a review cost one unit more.
_PODS_IN_A_UNIT = 2000
_EFFORT_IN_A_UNIT = 100
_FEWEST_STARTS = 4


class Start(NamedTuple):
    time: float
    predicted: bool


class Estimator:
    """It is of the moment when it was made: the scheduler may go on between its `steps`, and is not changed.

    A job has no start if it hangs on work whose end is unknown, or lies beyond the work that is afforded.
    """

    def __init__(
        self,
        finder: SeatFinder,
        lines: Mapping[str, Line],
        findings: Findings,
        given: AttemptOptions,
        errors: list[Exception],
    ) -> None:
        """A ticket that raises gets no start, and its exception is added to `errors`."""
        self.starts: dict[str, Start] = {}
        self.work = self.work_to_copy = 0.0
        # The time that it had reached, if it stopped for having done `enough` work.
        self.stopped_at: float | None = None
        # By then some of the work that it counts on has either ended or proved it wrong.
        self.expires = math.inf
        live, self._given, self._errors = finder.cluster, given, errors
        self._time, self._predicted = given.now, False
        self._endings = foreseen_endings(live, given.now) if any(lines.values()) else []
        refusals = (*findings.first_in_line.values(), *findings.tickets.values())
        self._tickets: dict[str, Ticket] = {}
        if not (self._endings or any(why.retry_at for why in refusals)):
            return
        self._cluster = cluster = Cluster()
        # Only read, to pack as the scheduler does.
        cluster.catalog, cluster.demand = live.catalog.copy(), live.demand
        self._nodes, self._pods = [state.node for state in live.nodes if state.node], list(live.pods.values())
        self._borrowing = live.ledger(PastBorrowing).copy_to(cluster)
        self._lines = {name: line.copy(self._borrowing) for name, line in lines.items()}
        self._tickets = {each.key: each for line in lines.values() for each in line.tickets()}
        self._reservations = [each for each in live.ledger(Reservations).kept.values() if each.is_intact()]
        self._findings = Findings(never=dict(findings.never))
        self._finder = SeatFinder(cluster, finder.rules)
        self._feasibility = Feasibility(self._finder, self._findings.never)
        self._placeholders = Placeholders(cluster)
        # The large jobs for which slices have failed.
        self._unsliced: set[str] = set()

    def steps(self, enough: float = math.inf) -> Iterator[None]:
        """Each step is one slice of a review at most. `starts` fills in the order of time."""
        if not self._tickets:
            return
        yield from self._copy()
        self.work_to_copy, limit = self.work, self.work + _MOST_WORK
        self._endings = [each for each in self._endings if each.key not in self._tickets]
        self._go_to(self._time)
        effort = Effort(self._cluster)
        while self._tickets and self.work < limit and self._time < math.inf:
            if self.work - self.work_to_copy >= enough and len(self.starts) >= _FEWEST_STARTS:
                self.stopped_at = self._time
                return
            given = replace(self._given, now=self._time, may_slice=self._may_slice)
            review = Review(self._finder, self._feasibility, self._findings, given, current := effort)
            try:
                yield from self._play(review)
                effort = Effort(self._cluster)
            except Unfinished:
                pass
            except Exception as error:
                self._errors.append(error)
                if (ticket := self._tickets.get(review.trials.at_hand)) is None:
                    return
                self._leave_line(ticket)
                self._remove([each for each in self._cluster.pods.values() if each.group == ticket.key])
            self.work += max(1 + len(self._cluster.pods) / _PODS_IN_A_UNIT, current.spent / _EFFORT_IN_A_UNIT)
            yield

    def still_waits(self, key: str) -> bool:
        return key in self._tickets

    def _copy(self) -> Iterator[None]:
        cluster = self._cluster
        objects: list[Node | Pod] = [*self._nodes, *self._pods]
        for count, each in enumerate(objects, 1):
            if isinstance(each, Pod):
                cluster.put(each)
            else:
                cluster.set_node(each.name, each)
            if count % _COPIED_IN_A_STEP == 0:
                self.work += 1
                yield
        # A fresh plan might reserve other nodes, and let a job by that really waits.
        reservations = cluster.ledger(Reservations)
        reservations.now = self._time
        for reservation in self._reservations:
            reservations.keep(reservation.copy_for(cluster))
            self._findings.planned.add(reservation.key)

    def _play(self, review: Review) -> Iterator[None]:
        holders = [self._tickets[key] for key in self._placeholders.groups() if key in self._tickets]
        match review.run(self._lines, holders):
            case Fits(ticket, seated, backfilled):
                self._release(ticket, seated, backfilled=backfilled)
            case InSlices() as job:
                yield from self._release_in_slices(job)
            case MakeRoom(_, _, need):
                self._evict([pod for bundle in need.plan.victims for pod in bundle.pods])
                self._placeholders.hold(need.plan.seated)
            case Overrun(_, groups, seated) if self._given.evicts:
                self._evict([pod for key in groups for pod in self._cluster.ledger(Members).holders(key)])
                self._placeholders.hold(seated)
            case None:
                retry_at = review.trials.retry_at if review.trials.retry_at > self._time else math.inf
                self._findings.room_changed()
                self._go_to(min(retry_at, self._endings[0].end if self._endings else math.inf))

    def _go_to(self, time: float) -> None:
        self._time = time
        if time == math.inf:
            return
        while self._endings and self._endings[0].end <= time:
            ending = heapq.heappop(self._endings)
            self._predicted |= ending.predicted
            self.expires = min(self.expires, ending.end + LATE_SECONDS)
            self._remove(ending.pods.values())
        self._cluster.ledger(Reservations).now = time
        if self._borrowing.settings.lending:
            self._borrowing.advance(time)

    def _release(self, ticket: Ticket, seated: Sequence[Pod], *, backfilled: bool) -> None:
        key, line, now = ticket.key, self._lines[ticket.group.queue], self._time
        self.starts.setdefault(key, Start(now, self._predicted))
        self._leave_line(ticket)
        line.released.add(key)
        line.last_ticket[key] = ticket
        edit_progress(self._cluster.catalog, key, admitted_at=now, backfilled=backfilled)
        if not backfilled:
            note_turn(self._cluster.catalog, ticket.group.queue, now)
        pods = {pod.uid: structs.replace(pod, started=now) for pod in seated}
        self._placeholders.hold(pod for pod in pods.values() if not pod.held)
        line.past_use.set_rates(key, rates_of_many(self._cluster.ledger(Members).census(key).holders()), now)
        declared = expected_end(self._cluster, seated[0], now)
        likely = predicted_end(self._cluster.catalog, seated[0], now)
        if (end := min(declared, likely)) < math.inf:
            heapq.heappush(self._endings, Ending(end, now, key, pods, likely < declared))

    def _may_slice(self, key: str) -> bool:
        return key not in self._unsliced

    def _release_in_slices(self, job: InSlices) -> Iterator[None]:
        held: list[Pod] = []
        for part in job.slices:
            yield
            if not isinstance(seated := job.hold(part), list):
                self._unsliced.add(job.ticket.key)
                self._placeholders.lift(job.ticket.key)
                self._findings.forget_ticket(job.ticket.key)
                return
            held += seated
        self._release(job.ticket, held, backfilled=job.is_backfilled(held))

    def _leave_line(self, ticket: Ticket) -> None:
        del self._tickets[ticket.key]
        self._lines[ticket.group.queue].remove(ticket)
        self._lines[ticket.group.queue].waiting.discard(ticket.key)
        self._cluster.ledger(Reservations).kept.pop(ticket.key, None)
        self._findings.forget_ticket(ticket.key)

    def _evict(self, victims: Sequence[Pod]) -> None:
        """A queued job that goes whole waits again in its old place."""
        for ticket in self._remove(victims):
            self._endings = sorted(each for each in self._endings if each.key != ticket.key)
            edit_progress(self._cluster.catalog, ticket.key, admitted_at=None, backfilled=False)
            self._tickets[ticket.key] = ticket
            self._lines[ticket.group.queue].add(ticket)
            self._lines[ticket.group.queue].waiting.add(ticket.key)

    def _remove(self, pods: Iterable[Pod]) -> list[Ticket]:
        """Returns the tickets, where they are known, of the released jobs that have no room left."""
        cluster, keys, tickets = self._cluster, {}, []
        for pod in pods:
            cluster.drop(pod.uid)
            keys[pod.group] = cluster.catalog.get(Group, pod.group)
        for key, group in keys.items():
            line = self._lines.get(group.queue) if group else None
            if line is not None and key in line.released and not cluster.ledger(Members).holders(key):
                line.released.remove(key)
                line.past_use.set_rates(key, {}, self._time)
                tickets += [line.last_ticket.pop(key)] if key in line.last_ticket else []
        if keys:
            self._findings.room_changed()
        return tickets
