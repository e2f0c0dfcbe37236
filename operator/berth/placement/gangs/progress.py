"""How far each gang has come, and when one that stays below its minimum is rolled back."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from berth.placement.gangs.gang import places, unmet
from berth.placement.gangs.groups import (
    Group,
    Members,
    Needed,
    Progress,
    at_minimum,
    edit_progress,
    minimum_of,
    needs_of,
    progress_of,
    shortfall,
    starting_with,
)
from berth.placement.model import Pod
from berth.placement.model.history import Trigger
from berth.placement.model.timers import Timers
from berth.placement.model.workloads import Workload
from berth.placement.state.cluster import Cluster

# How long room is kept empty for a controller that creates nothing, or for a start that has lost a seat.
CREATION_SECONDS = 45.0
# The Job controller's delay before it replaces a pod, which doubles with each failure.
_FIRST_RETRY_DELAY = 10.0
_LONGEST_RETRY_DELAY = 600.0
# The least time in which to bind members that exist and have seats, such as after an outage of Berth's own.
_BINDING_SECONDS = 5.0


class Deadline(NamedTuple):
    time: float
    trigger: Trigger


class GangClocks:
    def __init__(self, cluster: Cluster, is_bound: Callable[[Pod], bool], binding: Mapping[str, int]) -> None:
        """`binding` has the number of each group's pods whose bind is not confirmed."""
        self._binding = binding
        self._cluster = cluster
        self._catalog = cluster.catalog
        self._is_bound = is_bound
        self.deadlines: dict[str, Deadline] = {}
        self._timers = Timers()
        # For each gang, the uids of the lost members that have yet to end.
        self._ending: dict[str, frozenset[str]] = {}
        # For each gang that lacks pods: how many it has, and since when.
        self._quiet: dict[str, tuple[Hashable, float]] = {}
        # Since when each released gang that has yet to start has lacked a seat.
        self._unseated: dict[str, float] = {}
        # For each gang below its minimum: since when it first lacked nothing but binds.
        self._bindable: dict[str, float] = {}
        # When a starting job last got a pod, and when that job was released.
        self._last_created = (0.0, 0.0)

    def note_losses(self, key: str, count: int, now: float) -> None:
        self._ending[key] = frozenset(self._cluster.ledger(Members).leaving(key))
        edit_progress(self._catalog, key, losses=progress_of(self._catalog, key).losses + count, lost_at=now)

    def _replacement_due(self, key: str, now: float) -> float:
        """A controller may count its delay from the end of a deleted pod, however late that is."""
        progress, leaving = progress_of(self._catalog, key), self._cluster.ledger(Members).leaving(key)
        if (last := progress.lost_at) is None:
            return 0
        if key not in self._ending:
            self._ending[key] = frozenset(leaving)
        elif not self._ending[key] <= leaving.keys():
            self._ending[key], last = self._ending[key].intersection(leaving), now
            edit_progress(self._catalog, key, lost_at=now)
        return last + min(_LONGEST_RETRY_DELAY, _FIRST_RETRY_DELAY * 2.0 ** min(progress.losses - 1, 16))

    def update(self, key: str, now: float, unbound: Mapping[str, int], *, seated: bool) -> None:
        """`unbound` counts its pods that have no node, by role. `seated`: each missing member has a seat."""
        catalog, progress = self._catalog, progress_of(self._catalog, key)
        group, members = catalog.get(Group, key), self._cluster.ledger(Members).of(key)
        quiet, due = self._quiet.pop(key, None), self._replacement_due(key, now)
        unseated_since, bindable_since = self._unseated.pop(key, now), self._bindable.pop(key, None)
        self._set(key, None)
        if group is None:
            self._ending.pop(key, None)
            catalog.set(Progress, key, None)
            return
        kept = group.replica and self._cluster.ledger(Members).census(key).placeholders
        has_room = progress.admitted_at is not None or bool(kept)
        released = has_room and catalog.get(Needed, key) is not None
        if group.replica and has_room and not (seated or members):
            # Its leader is not bound without room for the rest, and nothing runs that would wait for it.
            self._set(key, Deadline(now, Trigger.ROOM_LOST))
        elif progress.admitted_at is not None and not (
            seated or members or progress.has_run or progress.restarting
        ):
            self._unseated[key] = unseated_since
            self._set(key, Deadline(unseated_since + CREATION_SECONDS, Trigger.ROOM_LOST))
        if group.problem or not members:
            edit_progress(catalog, key, started_at=None)
        ended = (workload := catalog.get(Workload, key)) is not None and workload.outcome
        if group.problem or ended or not (members or released or progress.restarting):
            edit_progress(catalog, key, below_since=None, restarting=False)
        elif at_minimum(self._cluster, key):
            edit_progress(catalog, key, below_since=None, restarting=False)
            together = starting_with(catalog, key)
            if members and progress.started_at is None and all(map(self.is_bound_whole, together)):
                for each in together:
                    edit_progress(catalog, each, started_at=now, not_before=None)
        else:
            uncreated = bool(unmet(places(key, needs_of(self._cluster, group)), key, unbound))
            due = due if released and (seated or uncreated) else 0
            if bindable_since is not None or (seated and not uncreated):
                self._bindable[key] = bindable_since or now
            deadlines = [self.deadlines.get(key), self._time_out(group, now, due, seated=seated)]
            if released and unbound and not progress.has_run:
                self._last_created = now, progress.admitted_at or now
            if uncreated and (released or progress.restarting) and not (members and group.spared):
                deadlines.append(self._creation_deadline(key, now, due, sum(unbound.values()), quiet))
            self._set(key, min(filter(None, deadlines), default=None))

    def _time_out(self, group: Group, now: float, due: float, *, seated: bool) -> Deadline | None:
        progress, members = progress_of(self._catalog, group.key), self._cluster.ledger(Members).of(group.key)
        if not (members or progress.has_run or progress.restarting) or (members and group.spared):
            return None
        since = progress.below_since or now
        if seated:
            # With many short pods one is always missing, but never the same one for long.
            since = max(since, self._cluster.ledger(Members).census(group.key).latest_start)
        edit_progress(self._catalog, group.key, below_since=since)
        bound_by = self._bindable.get(group.key, 0) + min(_BINDING_SECONDS, group.timeout)
        return Deadline(max(max(since, due) + group.timeout, bound_by), Trigger.BELOW_MINIMUM)

    def _creation_deadline(
        self, key: str, now: float, due: float, unbound: int, quiet: tuple[Hashable, float] | None
    ) -> Deadline | None:
        """Only for a gang that does no work meanwhile, and whose controller waits for no old pod."""
        members, needed = self._cluster.ledger(Members), self._catalog.get(Needed, key)
        starting_in_turn = needed and needed.in_turn and not progress_of(self._catalog, key).has_run
        if members.leaving(key) or (members.of(key) and not starting_in_turn):
            return None
        pods = unbound + len(members.of(key))
        self._quiet[key] = quiet = quiet if quiet and quiet[0] == pods else (pods, now)
        return Deadline(max(quiet[1], due) + CREATION_SECONDS, Trigger.PODS_NOT_CREATED)

    def is_bound_whole(self, key: str) -> bool:
        """Whether the group is at its minimum by confirmed binds and successes alone."""
        group, members = self._catalog.get(Group, key), self._cluster.ledger(Members)
        if group is None or group.problem:
            return False
        minimum, roles = minimum_of(self._catalog, group), members.roles(key)
        if binding := self._binding.get(key):
            if roles.total() - max(0, binding - len(members.leaving(key))) < minimum.min_member:
                return False
            roles -= Counter(pod.role for pod in members.of(key).values() if not self._is_bound(pod))
        return not shortfall(minimum, roles)

    def next_due(self) -> float | None:
        return self._timers.next_due()

    def pop_overdue(self, now: float) -> tuple[str, Trigger] | None:
        while (key := self._timers.pop_due(now)) is not None:
            trigger, (created, its_release) = self.deadlines.pop(key).trigger, self._last_created
            # A controller that is still at work on an earlier job has not come to this one.
            behind = its_release <= (progress_of(self._catalog, key).admitted_at or 0)
            if trigger is not Trigger.PODS_NOT_CREATED or not behind or now >= created + CREATION_SECONDS:
                return key, trigger
            self._set(key, Deadline(created + CREATION_SECONDS, trigger))
        return None

    def _set(self, key: str, deadline: Deadline | None) -> None:
        self._timers.set(key, deadline.time if deadline else None)
        if deadline:
            self.deadlines[key] = deadline
        else:
            self.deadlines.pop(key, None)
