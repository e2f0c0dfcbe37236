"""What is done only when the backlog is empty."""

from collections.abc import Sequence
from functools import partial

from berth.placement.actions.base import Action, contained
from berth.placement.decisions import Decision, Fault


class WakeDeferred(Action):
    def step(self, now: float) -> Sequence[Decision] | None:
        return [] if self.core.changes.wake_deferred(now) else None

    def next_due(self) -> float | None:
        return self.core.changes.next_due()


class Retry(Action):
    """The retries that give way to new work: those that were put off, then a few to keep causes true."""

    def step(self, now: float) -> Sequence[Decision] | None:
        backlog = self.core.backlog
        if backlog.sleepers.errors:
            return [Fault(backlog.sleepers.errors.pop())]
        return [] if backlog.resume() or backlog.refresh(backlog.sleepers.to_refresh(now)) else None

    def next_due(self) -> float | None:
        return self.core.backlog.sleepers.next_refresh()


class Estimate(Action):
    """Works out the waiting jobs' positions and starts, a few at a time."""

    def step(self, now: float) -> Sequence[Decision] | None:
        due = self.next_due()
        return None if due is None or now < due else contained(partial(self._advance, now))

    def next_due(self) -> float | None:
        return self.core.queues.status.forecast.next_due()

    def _advance(self, now: float) -> list[Decision]:
        status = self.core.queues.status
        status.advance_forecast(self.core.finder, self.core.options(now))
        return [Fault(status.errors.pop()) for _ in list(status.errors)]
