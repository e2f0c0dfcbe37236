"""Finding a blocked job's earliest start, by letting running work end in the order that it should."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berth.placement.attempt import foresee
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import SLICE
from berth.placement.model import Pod
from berth.placement.queues.endings import Endings
from berth.placement.queues.ticket import Ticket
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Rejection
from berth.placement.reservations.past_runs import PastRuns
from berth.placement.reservations.reservations import Reservation, Reservations
from berth.placement.reservations.runtimes import Ending
from berth.placement.rooms.search import SeatSearch
from berth.placement.state.node_table import Ints, NodeTable, clamp


def is_large(ticket: Ticket, *, needs_nodes: bool) -> bool:
    return needs_nodes and len(ticket.stages) == 1 and ticket.largest.needs.total() > SLICE


def seats_for(finder: SeatFinder, ticket: Ticket, now: float, *, needs_nodes: bool) -> list[Pod] | Rejection:
    """Place all of the job's stages in free room. Without `needs_nodes` it takes quota alone."""
    search = SeatSearch(finder, now, needs_nodes=needs_nodes)
    seated = search.anywhere(ticket.gang(preempts=False))
    return seated if isinstance(seated, Rejection) else search.for_all_stages(ticket.stages, seated)


def nodes_for(finder: SeatFinder, ticket: Ticket, now: float, *, needs_nodes: bool) -> list[Pod] | Rejection:
    """As `seats_for` in a trial that is rolled back. A large job may get no cards, and be put nowhere."""
    if is_large(ticket, needs_nodes=needs_nodes) and (seated := foresee(finder, ticket.gang(preempts=False))):
        return seated
    return seats_for(finder, ticket, now, needs_nodes=needs_nodes)


def copies_by_sums(nodes: NodeTable, pod: Pod) -> Ints:
    """At most how many such pods each row takes, whatever its taints: a tier may tolerate more."""
    nodes.refresh()
    rows = np.arange(nodes.size)
    copies = np.minimum.reduce([nodes.free(each, rows) // clamp(n) for each, n in pod.shape.requests.items()])
    bounded: Ints = np.clip(copies, 0, 1 << 20)
    return bounded


class Start(NamedTuple):
    # Infinite where it waits for jobs that declare no time.
    time: float
    seated: list[Pod]
    awaited: Sequence[Ending]


class Planner:
    def __init__(self, finder: SeatFinder, ticket: Ticket, to_end: Endings, *, needs_nodes: bool) -> None:
        self._to_end, now = to_end, to_end.now
        self._finder = finder
        self._cluster = finder.cluster
        self._ticket = ticket
        self._now = now
        self._needs_nodes = needs_nodes
        past = self._cluster.catalog.get(PastRuns, ticket.group.queue)
        self._predicts_until = past.trusted_until(int(ticket.created)) if past else -math.inf
        self._predicts = now < self._predicts_until
        self.endings = to_end.of_others(ticket.key, predicts=self._predicts)
        self.next_overrun = to_end.next_overrun(predicts=self._predicts)

    def reserve(self, known: Reservation | None, retry_at: float | None) -> Reservation | None:
        """None if the job wouldn't fit even with all that is expected to end gone.

        At `retry_at` it may fit although nothing has ended, as when its wait for a tier is over.
        """
        if known and known.predicts != self._predicts:
            known = None
        elif known and known.predicts:
            # Predictions move, so what was counted against it may be out of date.
            self._cluster.ledger(Reservations).keep(known)
        if reservation := self._reservation(known, retry_at):
            self._bar_further_pods(reservation)
            if self._predicts:
                awaited = (
                    each for each in self.endings if any(map(reservation.concerns, each.pods.values()))
                )
                first = next((each.end for each in awaited if each.predicted), math.inf)
                reservation.predicts, reservation.revise_at = True, min(first, self._predicts_until)
        return reservation

    def _bar_further_pods(self, reservation: Reservation) -> None:
        """Pods beyond a job's minimum come and go, and would never leave the head its room by themselves."""
        spare = dict(self._to_end.spare(predicts=self._predicts))
        spare.pop(self._ticket.key, None)
        sooner = self.try_without(list(spare.values()), self._now) if spare else None
        awaited = [each for each in self.endings if each.key in reservation.awaited] if spare else []
        # Where it needs all of such a job's room, that job's further pods only bring its end nearer.
        indispensable = [
            key
            for key in spare.keys() & reservation.awaited
            if not sooner
            and not self.try_without(
                [spare[key] if each.key == key else each for each in awaited], reservation.start
            )
        ]
        reservation.bar_further_pods(sooner or (), but_of=indispensable)

    def _reservation(self, known: Reservation | None, retry_at: float | None) -> Reservation | None:
        fewest = self._fewest_by_count()
        if fewest is None:
            return None
        if (
            known is not None
            and known.is_intact()
            and known.start == self._time_after(fewest)
            and (known.start < math.inf or (known.predicts and self._awaits_the_first(known, fewest)))
        ):
            return known
        start = self._earliest(fewest, None if retry_at else known)
        if isinstance(start, Reservation):
            return start
        if retry_at is not None and (start is None or retry_at < start.time):
            due = [each for each in self.endings if each.end <= retry_at]
            if seated := self.try_without(due, retry_at):
                start = Start(retry_at, seated, due)
        if start is None:
            return None
        reservation = Reservation(
            self._cluster, start.seated, start.time, (each.key for each in start.awaited)
        )
        reservation.behind.update(self._cluster.ledger(Reservations).active)
        usage = self._cluster.ledger(Usage)
        own = (
            pod
            for each in (start.awaited if usage.tree.governed else ())
            for pod in each.pods.values()
            if usage.tree.leaf(pod.namespace).name == reservation.quota
        )
        ended = usage.charged(own)
        judged = usage.judged(reservation.quota, reservation.charge)
        reservation.guaranteed_at_start = bool(judged) and all(
            usage.surplus(reservation.quota, each) + reservation.charge[each] <= ended.get(each, 0)
            for each in judged
        )
        return reservation

    def _awaits_the_first(self, known: Reservation, count: int) -> bool:
        """Whether, of the work that is in its way, it waits for the first `count` endings and no other."""
        return all(
            (each.key in known.awaited) == (at < count)
            for at, each in enumerate(self.endings)
            if any(map(known.concerns, each.pods.values()))
        )

    def try_without(
        self, endings: Sequence[Ending], time: float, *, to_hold: bool = False
    ) -> list[Pod] | None:
        """Only seats that are asked for `to_hold` are sure to have their cards."""
        reservations = self._cluster.ledger(Reservations)
        with self._cluster.transaction():
            for uid in [uid for each in endings for uid in each.pods]:
                self._cluster.drop(uid)
            reservations.now = time
            try:
                result = (seats_for if to_hold else nodes_for)(
                    self._finder, self._ticket, max(time, self._now), needs_nodes=self._needs_nodes
                )
            finally:
                reservations.now = self._now
        return result if isinstance(result, list) else None

    def _earliest(self, fewest: int, known: Reservation | None) -> Start | Reservation | None:
        """Each trial takes all that it awaits off the cluster, so the likeliest counts are tried first."""
        ahead, last = self._cluster.ledger(Reservations).active, len(self.endings)
        guess = (self._fewest_by_count(ahead) or fewest) if ahead else fewest
        if guess > fewest and not self._may_pass(ahead, fewest):
            fewest = guess
        hints = [fewest, guess - 1, guess]
        if known:
            before = sum(each.key in known.awaited for each in self.endings)
            hints += [before - 1, before]
        standing = known if ahead and known and known.is_intact() and known.is_clear_of(ahead) else None
        # Too few to start, and enough.
        low, high, start, stride = fewest - 1, last + 1, None, 1
        while high - low > 1:
            count = next((each for each in hints if low < each < high), None)
            if count is None:
                count, stride = (low + high) // 2 if start else min(last, low + stride), 4 * stride
            if standing and count == low + 1 and self._starts_after(standing, count):
                return standing
            if sooner := self._after(count):
                start, high = sooner, count
            else:
                low = count
        return start

    def _may_pass(self, ahead: Sequence[Reservation], count: int) -> bool:
        """Whether it might use reserved room then: by a guarantee, or by ending in time."""
        end = self._time_after(count) + (self._ticket.runtime or math.inf)
        in_time = any(each.predicts or end <= each.start < math.inf for each in ahead)
        return in_time or self._predicts or bool(self._cluster.ledger(Usage).tree.governed)

    def _starts_after(self, known: Reservation, count: int) -> bool:
        return known.start == self._time_after(count) and (
            known.start < math.inf or self._awaits_the_first(known, count)
        )

    def _after(self, count: int) -> Start | None:
        awaited, time = self.endings[:count], self._time_after(count)
        seated = self.try_without(awaited, time)
        return Start(time, seated, awaited) if seated else None

    def _time_after(self, count: int) -> float:
        return self.endings[count - 1].end if count else self._now

    def _fewest_by_count(self, ahead: Sequence[Reservation] = ()) -> int | None:
        """How many must end, from sums alone: a lower bound, or beside the reservations `ahead` a guess."""
        if not self._needs_nodes:
            return 0
        pod, count = max(self._ticket.demand, key=lambda each: (each[0].shape.takes_cards, each[1]))
        nodes, requests = self._cluster.nodes, pod.shape.requests.items()
        on_row = copies_by_sums(nodes, pod).tolist()
        reserved = {node: each for each in ahead for node in each.on_nodes if node in nodes.states}

        def beside(node: str, free: Mapping[str, int]) -> int:
            left, seats = reserved[node].on_nodes[node], reserved[node].asked_on(node)
            return max(0, min(max(left[r], free.get(r, 0) - seats[r]) // n for r, n in requests))

        for node in reserved:
            row = nodes.states[node].row
            on_row[row] = on_row[row] and min(on_row[row], beside(node, {}))
        room, ended = sum(on_row), 0
        for opening in self._to_end.openings(predicts=self._predicts, but_for=self._ticket.key):
            if room >= count:
                break
            ended, state, free = opening
            fit = max(0, min([free.get(r, 0) // n for r, n in requests]))
            fit = min(fit, beside(state.name, free)) if fit and state.name in reserved else fit
            room += fit - on_row[state.row]
            on_row[state.row] = fit
        return ended if room >= count else None
