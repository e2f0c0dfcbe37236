"""Trying one ticket, and remembering why it was turned down."""

import math
from dataclasses import replace
from typing import NamedTuple

from berth.placement.attempt import AttemptOptions, NeedsEviction, attempt, slices_of
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.model import Pod
from berth.placement.model.queues import Queue
from berth.placement.pending.findings import Findings
from berth.placement.preemption.search import anyone_to_evict, without_leavers
from berth.placement.queues.effort import Effort
from berth.placement.queues.feasibility import Feasibility
from berth.placement.queues.planning import copies_by_sums, is_large, seats_for
from berth.placement.queues.sliced import InSlices
from berth.placement.queues.ticket import Ticket
from berth.placement.quotas.order import right_of_placed
from berth.placement.rejections import Reason, Rejection
from berth.placement.reservations.placeholders import Placeholders
from berth.placement.reservations.reservations import Reservations
from berth.placement.reservations.runtimes import runs_like
from berth.placement.reservations.windows import windows_met
from berth.placement.rooms.search import SeatSearch
from berth.placement.state.node_table import clamp


class Fits(NamedTuple):
    """The job's stand-ins are seated."""

    ticket: Ticket
    seated: list[Pod]
    # Whether it went ahead of a job that has a reservation.
    backfilled: bool


class MakeRoom(NamedTuple):
    ticket: Ticket
    gang: Gang
    need: NeedsEviction


_Result = list[Pod] | NeedsEviction | Rejection

MAKING_ROOM = Rejection(Reason.PREEMPTING, "room is held for it while other pods terminate")


class Trials:
    """For one review."""

    def __init__(
        self,
        finder: SeatFinder,
        feasibility: Feasibility,
        findings: Findings,
        given: AttemptOptions,
        effort: Effort,
    ) -> None:
        self._effort = effort
        self._finder = finder
        self._cluster = finder.cluster
        self._feasibility = feasibility
        self._placeholders = Placeholders(finder.cluster)
        self._reservations = finder.cluster.ledger(Reservations)
        self._findings = findings
        self._given = given
        self._now = given.now
        # A cause of its own, for each ticket that isn't simply waiting its turn.
        self.causes: dict[str, Rejection] = {}
        self.retry_at = math.inf
        # The ticket to blame if a rule raises an exception.
        self.at_hand = ""
        self._most_free: dict[str, int] = {}
        self._most_free_at = -1

    def never_fits(self, queue: Queue, ticket: Ticket) -> bool:
        self.at_hand = ticket.key
        self._effort.ask()
        why = self._feasibility.never(ticket, self._effort, needs_nodes=queue.needs_nodes)
        if why is not None:
            self.causes[ticket.key] = why
        return why is not None

    def try_first(self, queue: Queue, ticket: Ticket) -> Fits | InSlices | MakeRoom | None:
        """With evictions, and with a cause in full."""
        self._effort.ask()
        why = self._findings.first_in_line.get(ticket.key) or self._still_short(queue, ticket)
        if why is None or self._now >= (why.retry_at or math.inf):
            self._effort.before_trial()
            held = self._placeholders.lift(ticket.key)
            if not held and (in_slices := self._in_slices(queue, ticket, preempts=True)):
                return in_slices
            gang = ticket.gang(preempts=True)
            if queue.needs_nodes or held:
                given = replace(self._given, nominated={pod.uid: pod.node for pod in held})
                result = self._beside_reservations(ticket, gang, given) or attempt(self._finder, gang, given)
            else:
                result = self._on_quota_alone(ticket, gang)
            result = self._with_other_stages(queue, ticket, result)
            if isinstance(result, NeedsEviction):
                self._findings.first_in_line[ticket.key] = MAKING_ROOM
                return MakeRoom(ticket, gang, result)
            if isinstance(result, list):
                return self._fits(ticket, result)
            why = self._findings.first_in_line[ticket.key] = result
            if why.reason is Reason.UNSCHEDULABLE and why.retry_at is None:
                self._findings.short_of_room[ticket.key] = why
        self.causes[ticket.key] = why
        self.retry_at = min(self.retry_at, why.retry_at or math.inf)
        return None

    def try_plainly(self, queue: Queue, ticket: Ticket) -> Fits | InSlices | MakeRoom | None:
        if self._placeholders.of(ticket.key):
            return self.try_first(queue, ticket)
        if self.has_no_room(queue, ticket):
            return None
        end, sample = self._now + (ticket.runtime or math.inf), ticket.sample
        key = (
            ticket.signature,
            queue.needs_nodes,
            *(
                each
                for each in self._reservations.active
                if not (end <= each.start < math.inf or each.predicts_end_of(sample, self._now))
            ),
        )
        if met := windows_met(self._cluster.catalog, (pod for pod, _ in ticket.demand), self._now):
            key = (*key, met)
        if (why := self._findings.tickets.get(key)) is None:
            self._effort.before_trial()
            if in_slices := self._in_slices(queue, ticket, preempts=False):
                return in_slices
            result = seats_for(self._finder, ticket, self._now, needs_nodes=queue.needs_nodes)
            if isinstance(result, list):
                return self._fits(ticket, result)
            why = self._findings.tickets[key] = result
        self.retry_at = min(self.retry_at, why.retry_at or math.inf)
        return None

    def _in_slices(self, queue: Queue, ticket: Ticket, *, preempts: bool) -> InSlices | None:
        if not (is_large(ticket, needs_nodes=queue.needs_nodes) and self._given.may_slice(ticket.key)):
            return None
        if not self._may_fit(ticket) or not (
            slices := slices_of(self._finder, ticket.gang(preempts=preempts))
        ):
            return None
        return InSlices(
            self._finder, ticket, slices, self._now, lambda seated: self._fits(ticket, seated).backfilled
        )

    def has_no_room(self, queue: Queue, ticket: Ticket) -> bool:
        """Whether no ticket with its signature could start, however short."""
        if why := self._findings.tickets.get((ticket.signature, queue.needs_nodes)):
            self.retry_at = min(self.retry_at, why.retry_at or math.inf)
        return why is not None or (queue.needs_nodes and not self._may_fit(ticket))

    def _beside_reservations(
        self, ticket: Ticket, gang: Gang, given: AttemptOptions
    ) -> list[Pod] | NeedsEviction | None:
        """A job that holds room takes none that is reserved elsewhere, or its victims went for nothing."""
        reservations, before = self._reservations, self._reservations.active
        if not (given.nominated and reservations.kept):
            return None
        reservations.active = [each for each in reservations.kept.values() if each.key != ticket.key]
        try:
            with reservations.set_aside(set(given.nominated.values()), promised=False):
                result = attempt(self._finder, gang, replace(given, evicts=False))
        finally:
            reservations.active = before
        return None if isinstance(result, Rejection) else result

    def _with_other_stages(self, queue: Queue, ticket: Ticket, result: _Result) -> _Result:
        """Nothing is released or evicted for the largest stage unless the others find room too."""
        if len(ticket.stages) == 1 or isinstance(result, Rejection):
            return result
        search = SeatSearch(self._finder, self._now, needs_nodes=queue.needs_nodes)
        if isinstance(result, list):
            return search.for_all_stages(ticket.stages, result)
        with self._cluster.transaction():
            without_leavers(self._cluster)
            for pod in (pod for bundle in result.plan.victims for pod in bundle.pods):
                self._cluster.drop(pod.uid)
            seated = search.for_all_stages(ticket.stages, result.plan.seated)
        return seated if isinstance(seated, Rejection) else result

    def _still_short(self, queue: Queue, ticket: Ticket) -> Rejection | None:
        """Its last cause, if sums show that it is still short of room that it has no way to take."""
        why = self._findings.short_of_room.get(ticket.key)
        if why is None or not queue.needs_nodes or self._may_fit(ticket) or self._placeholders.of(ticket.key):
            return None
        return (
            None
            if anyone_to_evict(self._cluster, max(each.pod.priority for each in ticket.largest.pod_sets))
            else why
        )

    def _on_quota_alone(self, ticket: Ticket, gang: Gang) -> list[Pod] | NeedsEviction | Rejection:
        result = SeatSearch(self._finder, self._now, needs_nodes=False).anywhere(ticket.gang(preempts=False))
        if isinstance(result, Rejection) and result.evictions_may_help:
            # Its quota is full of borrowers. They are reclaimed only for a gang that then has nodes.
            reclaimed = attempt(self._finder, gang, self._given)
            return result if isinstance(reclaimed, Rejection) else reclaimed
        return result

    def _may_fit(self, ticket: Ticket) -> bool:
        """A quick no, for a ticket that has no choice of members."""
        room = self._findings.room
        for pod, _, least in ticket.kinds:
            if least and pod.shape not in room:
                room[pod.shape] = self._copies(pod)
            if least and room[pod.shape] < least:
                return False
        return True

    def _copies(self, pod: Pod) -> int:
        nodes = self._cluster.nodes
        if self._most_free_at != nodes.clock:
            nodes.refresh()
            self._most_free, self._most_free_at = {}, nodes.clock
        # On a full cluster this answers for thousands of shapes.
        for resource, amount in pod.shape.requests.items():
            if resource not in self._most_free:
                self._most_free[resource] = int(nodes.free(resource, nodes.rows()).max(initial=0))
            if clamp(amount) > self._most_free[resource]:
                return 0
        return int(copies_by_sums(nodes, pod).sum())

    def _fits(self, ticket: Ticket, seated: list[Pod]) -> Fits:
        ahead = self._reservations.active and self._reservations.ahead_of(
            right_of_placed(self._cluster, seated)
        )
        if ahead and ticket.runtime:
            self._findings.next_overrun = min(self._findings.next_overrun, self._now + ticket.runtime)
        if runs := runs_like(self._cluster.catalog, ticket.sample):
            for each in self._reservations.kept.values():
                if each.predicts and any(map(each.concerns, seated)):
                    each.revise_at = min(each.revise_at, runs.end_of(int(self._now), self._now))
        return Fits(ticket, seated, backfilled=bool(ahead))
