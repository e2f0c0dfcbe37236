"""Seating a large gang a slice at a step. No other action runs meanwhile, and only the whole gang starts."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from berth.placement.actions.base import Action
from berth.placement.attempt import attempt_slice, slices_of
from berth.placement.context import Context
from berth.placement.decisions import Bind, Decision, Fault
from berth.placement.devices.faults import faulty_cards
from berth.placement.gangs.gang import SLICE, Gang
from berth.placement.gangs.groups import Group, Members, Needed
from berth.placement.model import Pod, Shape
from berth.placement.model.queues import Queue
from berth.placement.model.workloads import Workload
from berth.placement.queues.sliced import InSlices
from berth.placement.queues.trials import Fits
from berth.placement.quotas.tree import Quota
from berth.placement.rejections import Rejection
from berth.placement.reservations.placeholders import NOWHERE
from berth.placement.reservations.reservations import Reservations
from berth.placement.rules.agents import awaited_agent
from berth.placement.tiers.policies import Policy

# After so many tries that changes have spoilt, the gang is attempted in one step, which none can.
_TRIES = 3


class NextSlice(Action):
    def step(self, now: float) -> Sequence[Decision] | None:
        if (marked := self.core.evictions.mark_some()) is not None:
            self.core.changes.pods_changed(*marked)
            self.core.changes.room_freed()
            return []
        return self.core.next_slice(now) if self.core.next_slice else None


def may_slice(core: Context, kind: type["Seating"], key: str) -> bool:
    """Once slices have failed it is attempted whole until it starts. That finds a cause, or victims."""
    return core.spoilt_slices.get(key, Counter())[kind] < _TRIES


class Seating(ABC):
    """Between two steps the cluster may change. So the seats are checked at the end, and kept or undone."""

    def __init__(self, core: Context, key: str, groups: Mapping[str, Group], slices: Iterator[Gang]) -> None:
        self.core = core
        self._key = key
        self._groups = groups
        self._slices = slices
        self._terms = self._read_terms()
        self._last_edit = core.cluster.nodes.last_edit
        self._seated: list[Pod] = []
        self._rows: dict[int, None] = {}
        self._examples: dict[Shape, Pod] = {}
        self._undoing = False

    @abstractmethod
    def _seat(self, part: Gang) -> list[Pod] | Rejection | None:
        """None if a change has spoilt it."""

    @abstractmethod
    def _unseat(self, pods: Sequence[Pod]) -> None: ...

    @abstractmethod
    def _start(self, now: float) -> Sequence[Decision]: ...

    def step(self, now: float) -> Sequence[Decision]:
        if self._undoing:
            return self._undo()
        try:
            return self._go_on(now)
        except Exception as error:
            self._give_up(_TRIES)
            return [Fault(error)]

    def _go_on(self, now: float) -> Sequence[Decision]:
        if self._terms != self._read_terms():
            return self._give_up(1)
        if (part := next(self._slices, None)) is None:
            if not self._still_holds():
                return self._give_up(1)
            decisions = self._start(now)
            self.core.next_slice = None
            self.core.spoilt_slices.pop(self._key, None)
            return decisions
        if not isinstance(seated := self._seat(part), list):
            return self._give_up(1 if seated is None else _TRIES)
        self._seated += seated
        self._rows.update({self.core.cluster.nodes.states[pod.node].row: None for pod in seated})
        self._examples.update({pod.shape: pod for pod in seated})
        return []

    def _read_terms(self) -> list[Hashable]:
        catalog, groups = self.core.catalog, self._groups
        return [
            *(catalog.get(kind, key) for key in groups for kind in (Group, Workload)),
            *(catalog.get(Queue, group.queue) for group in groups.values()),
            catalog.version(Quota),
            catalog.version(Policy),
        ]

    def _still_holds(self) -> bool:
        """Whether the nodes still take the seated pods, beside any that others have bound there."""
        nodes, rows = self.core.cluster.nodes, np.fromiter(self._rows, np.intp)
        nodes.refresh()
        resources = {resource for shape in self._examples for resource in shape.requests}
        if not nodes.present[rows].all():
            return False
        tight = np.any([nodes.free(resource, rows) < 0 for resource in resources], axis=0)
        doubtful = {nodes.at(row).name for row in rows[tight | (nodes.edited_at[rows] > self._last_edit)]}
        return all(self._is_sound(pod) for pod in self._seated if pod.node in doubtful)

    def _is_sound(self, pod: Pod) -> bool:
        state = self.core.cluster.nodes.states[pod.node]
        # Room that is held over a terminating pod counts twice.
        overlaps = any(each.leaving for each in state.pods.values())
        fits = overlaps or all(state.free(resource) >= 0 for resource in pod.shape.requests)
        return fits and bool(self.core.finder.suitable(pod)[state.row]) and not faulty_cards(pod, state.node)

    def _give_up(self, tries: int) -> list[Decision]:
        self.core.spoilt_slices.setdefault(self._key, Counter())[type(self)] += tries
        self._undoing = True
        return []

    def _undo(self) -> list[Decision]:
        pods = self._seated[-SLICE:]
        del self._seated[-SLICE:]
        if not self._seated:
            self.core.next_slice = None
            self.core.changes.groups_changed(self._groups)
            self.core.changes.room_freed()
        self._unseat(pods)
        return []


class _Binding(Seating):
    """Its pods count as being bound from their slice on, and their binds are decided together."""

    def __init__(self, core: Context, key: str, gang: Gang, slices: Iterator[Gang]) -> None:
        super().__init__(core, key, gang.groups, slices)
        self._as_read = {uid: pod for each in gang.groups for uid, pod in core.waiting.of(each).items()}
        needed = ((each, core.catalog.get(Needed, each)) for each in gang.groups)
        self._to_come = {
            (each, pods.pod.role) for each, job in needed if job for pods in job.pod_sets if pods.later
        }
        # By uid, the placeholder whose seat each has taken.
        self._lifted: dict[str, Pod] = {}

    def _seat(self, part: Gang) -> list[Pod] | Rejection | None:
        core = self.core
        if not all(pod.uid in core.waiting.pods for pod in part.pods):
            return None
        with core.cluster.transaction() as trial:
            lifted = core.queues.placeholders.lift_for(part.pods, self._to_come)
            seats = {uid: pod.node for uid, pod in lifted.items() if pod.node != NOWHERE.node}
            with core.cluster.ledger(Reservations).set_aside(set(seats.values())) if seats else nullcontext():
                seated = attempt_slice(core.finder, replace(part, seats=seats))
            if isinstance(seated, Rejection):
                return seated
            if awaited := awaited_agent(core.cluster, seated):
                return awaited
            trial.commit()
        self._lifted |= lifted
        core.assume(seated)
        return seated

    def _still_holds(self) -> bool:
        assumed, as_read = self.core.assumed, self._as_read
        same = (
            (pod := assumed.get(each.uid)) is as_read[each.uid] or pod == as_read[each.uid]
            for each in self._seated
        )
        return all(same) and not awaited_agent(self.core.cluster, self._seated) and super()._still_holds()

    def _start(self, now: float) -> Sequence[Decision]:
        self.core.changes.room_taken()
        if self._lifted:
            # A pod may have taken other cards than were kept for it, or another node.
            self.core.changes.room_freed()
        return [Bind(tuple(self._seated))]

    def _unseat(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            if pod.uid in self.core.assumed:
                self.core.unbind(pod.uid)
        self.core.queues.placeholders.hold(self._lifted[pod.uid] for pod in pods if pod.uid in self._lifted)


class Releasing(Seating):
    """The job's seats are held as they are found, and it is released once it has them all."""

    def __init__(
        self, core: Context, job: InSlices, release: Callable[[Fits, float], Sequence[Decision]]
    ) -> None:
        super().__init__(core, job.ticket.key, {job.ticket.key: job.ticket.group}, job.slices)
        self._job = job
        self._release = release

    def _seat(self, part: Gang) -> list[Pod] | Rejection:
        return self._job.hold(part)

    def _start(self, now: float) -> Sequence[Decision]:
        return self._release(Fits(self._job.ticket, self._seated, self._job.is_backfilled(self._seated)), now)

    def _unseat(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self.core.cluster.drop(pod.uid)


def bind_in_slices(core: Context, key: str, gang: Gang) -> bool:
    """Begins that, unless the gang is to be attempted whole."""
    if gang.size <= SLICE or not may_slice(core, _Binding, key) or any(pod.stand_in for pod in gang.pods):
        return False
    has_seats = any(core.cluster.ledger(Members).held(each) for each in gang.groups)
    if (slices := slices_of(core.finder, gang, has_seats=has_seats)) is None:
        return False
    core.next_slice = _Binding(core, key, gang, slices).step
    return True
