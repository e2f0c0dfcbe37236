"""Cutting a long review into slices. The core has no clock, so they are counted in work."""

from berth.placement.reservations.reservations import Reservations
from berth.placement.state.cluster import Cluster

# The unit is one pod put on the cluster or taken off it. A slice takes some tens of milliseconds.
SLICE = 1000
_A_TRIAL = 40
_TICKETS_IN_A_UNIT = 4
# So many reservations that count quota, and so every pod, make all work cost as much again.
_RESERVATIONS_THAT_DOUBLE = 10


class Unfinished(Exception):
    """The slice is used up. The next starts from the top, and gets past what the findings now answer."""


class Effort:
    """The work of one review, over all its slices."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._nodes = cluster, cluster.nodes
        self._allowed = SLICE
        self._furthest = -1
        self.begin_slice()

    def begin_slice(self) -> None:
        self._clock, self._on_trials, self._questions = self._nodes.clock, 0, 0

    @property
    def spent(self) -> int:
        """In this slice."""
        return self._on_new_answers + self._questions // _TICKETS_IN_A_UNIT

    @property
    def slices(self) -> float:
        return self.spent / SLICE

    @property
    def _on_new_answers(self) -> int:
        counting = sum(each.needs_quota for each in self._cluster.ledger(Reservations).kept.values())
        work = self._on_trials + self._nodes.clock - self._clock
        return work + work * counting // _RESERVATIONS_THAT_DOUBLE

    def ask(self) -> None:
        """Call it for each question about a ticket, whether or not the answer is known."""
        self._questions += 1

    def before_trial(self, unseen_pods: int = 0) -> None:
        """Call it only where the review may stop. `unseen_pods` are tried on another cluster."""
        if self._on_new_answers >= self._allowed:
            if self._questions <= self._furthest:
                # News keeps dropping the findings, and the last in line must have their turn too.
                self._allowed += SLICE // 2
            self._furthest = self._questions
            raise Unfinished
        self._on_trials += _A_TRIAL + 2 * unseen_pods
