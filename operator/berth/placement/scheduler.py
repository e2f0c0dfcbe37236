"""The core's one door: it is told what the cluster holds, and answers with decisions."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from msgspec import structs

from berth.api.maintenance import Window
from berth.placement import evicting
from berth.placement.actions.allocate import Allocate
from berth.placement.actions.defragment import Defragment
from berth.placement.actions.follow_agents import FollowAgents
from berth.placement.actions.follow_idleness import FollowIdleness
from berth.placement.actions.follow_moves import FollowMoves
from berth.placement.actions.give_up import PATIENCE_SECONDS, GiveUp
from berth.placement.actions.idle import Estimate, Retry, WakeDeferred
from berth.placement.actions.limit_runs import LimitRuns
from berth.placement.actions.maintain import Maintain
from berth.placement.actions.rebalance import Rebalance
from berth.placement.actions.recover import RestoreNominations, ResumeEvictions
from berth.placement.actions.release import ReleaseJobs
from berth.placement.actions.reseat import Reseat
from berth.placement.actions.restart import RestartAll
from berth.placement.actions.roll_back import RollBack
from berth.placement.actions.send import SendBinds
from berth.placement.actions.settle import Settle
from berth.placement.actions.slices import NextSlice
from berth.placement.context import Context
from berth.placement.decisions import Decision
from berth.placement.devices.dra.supply import Supply
from berth.placement.devices.granted import with_cards_seen
from berth.placement.gangs.groups import Group, linked, note_partners, progress_of
from berth.placement.model import Node, Phase, Pod
from berth.placement.model.dra import DeviceClass, DeviceSlice, ResourceClaim, TaintRule
from berth.placement.queues.forecast import Outlook
from berth.placement.reservations.reservations import Reservations
from berth.placement.rules.registry import Rules

T = TypeVar("T")

# In a pass that takes longer, binds are sent before its end.
_LONGEST_PASS_SECONDS = 0.25


class Scheduler:
    def __init__(self, rules: Rules | None = None, *, evict: bool = True) -> None:
        """Without `evict` it only reports the evictions that it would make."""
        self._core = core = Context(rules or Rules(), evicts=evict)
        self._changes = core.changes
        self._supply = Supply(core.catalog)
        self.rebalancer = Rebalance(core)
        self.maintenance = Maintain(core)
        self.defragmenter = Defragment(core)
        self._catching_up = (
            NextSlice(core),
            FollowAgents(core),
            ResumeEvictions(core),
            FollowIdleness(core),
            GiveUp(core),
            FollowMoves(core),
            Settle(core),
        )
        self._actions = (
            *self._catching_up,
            RestartAll(core),
            RestoreNominations(core),
            Reseat(core),
            RollBack(core),
            LimitRuns(core),
            self.maintenance,
            SendBinds(core, after=_LONGEST_PASS_SECONDS),
            ReleaseJobs(core),
            Allocate(core),
            WakeDeferred(core),
            SendBinds(core, after=-math.inf),
            Retry(core),
            Estimate(core),
            self.rebalancer,
            self.defragmenter,
        )
        # For those who restore and report status.
        self.cluster, self.finder, self.waiting, self.queues = (
            core.cluster,
            core.finder,
            core.waiting,
            core.queues,
        )
        self.finished, self.evictions, self.clocks = core.finished, core.evictions, core.clocks
        self.seats, self.stored_members, self.outages = core.seats, core.stored_members, core.outages
        self.idleness, self.prospects = core.idleness, core.prospects
        self.assumed, self.is_bound, self.rejections = core.assumed, core.is_bound, core.waits.rejections
        self.moves = core.moves
        self.changed, self.pod_observers = core.changes.stale_status, core.changes.pod_observers
        # Called after an object of the catalog changed, and with (Pod, uid) when an assumed pod has gone.
        self.observers: list[Callable[[type, str], None]] = []

    def step(self, now: float, *, only_catch_up: bool = False) -> Sequence[Decision] | None:
        """The first action that has work does one piece of it. None if no action has any.

        With `only_catch_up`, gangs take up their own seats and no other room is given out.
        """
        self.cluster.ledger(Reservations).now = now
        self._core.borrowing.advance(now)
        self._core.backlog.wake_due(now)
        for action in self._catching_up if only_catch_up else self._actions:
            if (decisions := action.step(now)) is not None:
                return decisions
        return None

    def run(self, now: float) -> Iterator[Decision]:
        """A whole pass."""
        while (decisions := self.step(now)) is not None:
            yield from decisions

    def next_due(self) -> float | None:
        """When a pass is needed even if nothing changes."""
        times = (action.next_due() for action in self._actions)
        return min((time for time in times if time is not None), default=None)

    def refresh_causes(self) -> bool:
        """Has the next pass bring every waiter's cause up to date. Says whether any may be out of date."""
        backlog = self._core.backlog
        return backlog.refresh(backlog.sleepers.stale())

    def outlooks(self, keys: Collection[str], now: float) -> dict[str, Outlook]:
        """The position and estimated start of each of these jobs."""
        found = self.queues.status.outlooks(set(keys), self.finder, self._core.options(now))
        return {key: found.get(key, Outlook()) for key in keys}

    def set_node(self, name: str, node: Node | None) -> None:
        self._set_node(name, self.idleness.take_report(name, node))

    def _set_node(self, name: str, node: Node | None) -> None:
        node = node and self._supply.with_devices(node)
        before, window = self._core.outages.as_read.get(name), node.maintenance if node else None
        if window != (before.maintenance if before else None):
            self.cluster.catalog.set(Window, name, window)
            self._core.windows.set(name, -math.inf)
        if node is None or node != before:
            self._core.outages.set_node(name, node)
            self._core.claims.node_changed(name)
            self.moves.set_node(name, node)

    def set_object(self, kind: type[T], key: str, value: T | None) -> None:
        """Store a claim, a group or anything else of the catalog, or remove it for None."""
        catalog = self.cluster.catalog
        partners = linked(catalog, key) if kind is Group else ()
        if not catalog.set(kind, key, value):
            return
        if kind is Group:
            note_partners(catalog, key)
        elif kind is ResourceClaim:
            self._core.claims.claim_changed(key)
        elif kind in (DeviceSlice, DeviceClass, TaintRule):
            self._devices_changed(kind, key)
        self._changes.groups_changed(partners)
        self._changes.object_changed(kind, key)
        if value is None:
            self.evictions.forget((kind, key))
        for observer in self.observers:
            observer(kind, key)

    def set_pod(self, pod: Pod) -> None:
        uid = pod.uid
        self._core.outages.set_pod(uid, pod)
        self._core.refusals.set_pod(uid, pod)
        self.moves.set_pod(uid, pod)
        self._follow_rollout(uid, pod)
        if pod.group and pod.node and (pod.finished or pod.leaving):
            self._member_ends(pod)
        if pod.finished or (not pod.node and (pod.leaving or pod.gated or not pod.ours)):
            # A pod that ends while it is being deleted is neither a success nor a failure.
            counts = pod.finished and pod.group and (not pod.leaving or uid in self.finished)
            self._forget(uid, deleted=False, ended=pod if pod.finished or pod.leaving else None)
            if counts:
                self.finished.add(pod, this_run=not self._is_from_an_earlier_run(pod))
            elif pod.group and pod.gated and not (pod.leaving or pod.finished):
                self.waiting.set_gated(uid, pod)
            if pod.group:
                self._changes.pods_changed(pod)
            return
        self.waiting.set_gated(uid, None)
        self.cluster.demand.note(pod)
        if pod.node:
            self._set_bound(pod)
        elif uid in self.assumed:
            self._core.binding.set(pod)
        else:
            before = self.waiting.pods.get(uid)
            self.waiting.add(pod)
            if uid in self._core.claims.extended:
                self._core.claims.pods_changed(pod)
            if before is None and pod.nominated_node:
                self._core.nominees.add(uid)
            if before is None or structs.replace(before, nominated_node=pod.nominated_node) != pod:
                self._changes.pods_changed(before)
                self._core.enqueue(pod)

    def remove_pod(self, uid: str) -> None:
        self._core.outages.set_pod(uid, None)
        self._core.refusals.set_pod(uid, None)
        self.moves.set_pod(uid, None)
        self._follow_rollout(uid, None)
        if (pod := self.cluster.pods.get(uid)) and pod.group:
            self._member_ends(structs.replace(pod, leaving=True))
        self._forget(uid, deleted=True, ended=self.assumed.get(uid) or pod or self.waiting.pods.get(uid))

    def bind_refused(self, uid: str, message: str, now: float) -> None:
        """Call it only when the pod is known not to be bound."""
        if uid in self.assumed:
            self.waiting.note_refusal(self.cluster.pods[uid], message, now)
            self.evictions.end(uid)
            self._core.unbind(uid)

    def eviction_refused(self, victims: Sequence[Pod], now: float) -> list[Decision]:
        return evicting.abandon(self._core, victims, now)

    def _devices_changed(self, kind: type, key: str) -> None:
        nodes, changed = self._core.outages.as_read, self._supply.changed(kind, key)
        for name in list(nodes) if changed is None else changed:
            if name in nodes:
                self._set_node(name, nodes[name])

    def _follow_rollout(self, uid: str, pod: Pod | None) -> None:
        core, before = self._core, self.cluster.pods.get(uid)
        changed = core.rollouts.set_pod(uid, pod)
        self._changes.groups_changed(changed)
        ends = changed and (pod is None or pod.leaving or pod.finished)
        if ends and before and core.is_bound(before) and (heir := core.rollouts.as_heir(before)):
            core.seats.give_back(heir, lost=True)

    def _member_ends(self, pod: Pod) -> None:
        core, before = self._core, self.cluster.pods.get(pod.uid)
        if (
            core.starting
            if before is None
            else not (before.held or before.leaving or pod.uid in core.evictions)
        ):
            lost = pod.phase is Phase.FAILED or (pod.leaving and (before is not None or not pod.finished))
            core.seats.give_back(pod, lost=lost)
            if lost:
                core.lost.setdefault(pod.group, []).append(pod)

    def _is_from_an_earlier_run(self, pod: Pod) -> bool:
        group = self.cluster.catalog.get(Group, pod.group)
        released = progress_of(self.cluster.catalog, pod.group).admitted_at if group and group.job else None
        return released is not None and 0 < pod.started < int(released)

    def _set_bound(self, pod: Pod) -> None:
        if pod.leaving:
            self._changes.pods_changed(self.evictions.end(pod.uid))
        elif pod.uid in self.evictions:
            pod = structs.replace(pod, leaving=True)
        before = self.cluster.pods.get(pod.uid)
        state = self.cluster.nodes.states.get(pod.node)
        seen = before.cards_seen if before and not before.held and before.node == pod.node else None
        pod = with_cards_seen(pod, state.node if state else None, seen)
        if pod.resource_claims or (pod.allocation and pod.allocation.claims):
            pod = self._core.claims.with_devices(pod)
        if before and before.overdue:
            pod = structs.replace(pod, overdue=True)
        elif pod.grace_ends:
            self._core.grace_periods.set(pod.uid, pod.grace_ends + PATIENCE_SECONDS)
        if before != pod or pod.uid in self.assumed:
            self._stop_waiting(pod.uid)
            if before and structs.replace(before, started=pod.started) == pod:
                # The API server confirms a bind.
                self.cluster.start(pod.uid, pod.started)
            else:
                self.cluster.put(pod)
            self._changes.placed_pod_changed(before, pod)
            if pod.resource_claims:
                self._core.claims.pods_changed(pod)

    def _forget(self, uid: str, *, deleted: bool, ended: Pod | None) -> None:
        was_assumed, placed = uid in self.assumed, self.cluster.pods.get(uid)
        self.cluster.demand.forget(uid)
        self._core.grace_periods.set(uid, None)
        self.waiting.set_gated(uid, None)
        self.evictions.end(uid)
        self._stop_waiting(uid)
        self._core.vacate(uid)
        if ended and (ended.resource_claims or uid in self._core.claims.extended):
            self._core.claims.pod_ended(ended, placed)
        if group := self.finished.remove(uid, deleted=deleted):
            self._changes.groups_changed([group])
        for observer in self.observers if was_assumed else ():
            observer(Pod, uid)

    def _stop_waiting(self, uid: str) -> None:
        self._changes.pods_changed(self.waiting.remove(uid))
        self.waiting.forget_refusals(uid)
        self._core.binding.pop(uid)
        self._core.unsent.pop(uid, None)
        self._core.waits.forget(uid)
