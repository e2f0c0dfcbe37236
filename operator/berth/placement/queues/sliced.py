"""A large job whose turn has come, and whose seats are yet to be found a slice at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from msgspec import structs

from berth.placement.attempt import attempt_slice
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.gang import Gang
from berth.placement.model import Pod
from berth.placement.queues.ticket import Ticket
from berth.placement.rejections import Rejection
from berth.placement.reservations.reservations import Reservations


class InSlices:
    """Make it during the review: it keeps out of the reservations that are ahead of the job then."""

    def __init__(
        self,
        finder: SeatFinder,
        ticket: Ticket,
        slices: Iterator[Gang],
        now: float,
        goes_ahead: Callable[[list[Pod]], bool],
    ) -> None:
        self.ticket = ticket
        self.slices = slices
        self._finder = finder
        self._now = now
        self._goes_ahead = goes_ahead
        self._reservations = finder.cluster.ledger(Reservations)
        self._ahead = list(self._reservations.active)
        self._rows: dict[int, None] = {}

    def hold(self, part: Gang) -> list[Pod] | Rejection:
        cluster = self._finder.cluster
        with self._in_its_turn():
            seated = attempt_slice(self._finder, replace(part, beside=self._rows))
        if isinstance(seated, Rejection):
            return seated
        held = [structs.replace(pod, held=True, started=self._now) for pod in seated]
        for pod in held:
            cluster.put(pod)
            self._rows[cluster.nodes.states[pod.node].row] = None
        return held

    def is_backfilled(self, seated: list[Pod]) -> bool:
        """Call it once, when all are held."""
        with self._in_its_turn():
            return self._goes_ahead(seated)

    @contextmanager
    def _in_its_turn(self) -> Iterator[None]:
        before, self._reservations.active = self._reservations.active, self._ahead
        try:
            yield
        finally:
            self._reservations.active = before
