"""No longer counting on the room of a pod that is long past its grace period."""

from collections.abc import Sequence

from msgspec import structs

from berth.placement.actions.base import Action
from berth.placement.decisions import Decision

# How long past its grace period a pod's room is still counted on.
PATIENCE_SECONDS = 30.0


class GiveUp(Action):
    def step(self, now: float) -> Sequence[Decision] | None:
        core = self.core
        if core.starting:
            core.claims.note_unseen_ends()
        core.claims.start_timers(now)
        while uid := core.grace_periods.pop_due(now):
            core.cluster.put(pod := structs.replace(core.cluster.pods[uid], overdue=True))
            core.changes.pod_overdue(pod)
        return None

    def next_due(self) -> float | None:
        return self.core.grace_periods.next_due()
