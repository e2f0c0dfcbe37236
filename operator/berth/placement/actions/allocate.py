"""The next unit's turn: it is bound, holds room while its victims end, or waits."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from berth.placement import evicting
from berth.placement.actions.base import Action
from berth.placement.actions.slices import bind_in_slices
from berth.placement.attempt import attempt, promised_seats, signature
from berth.placement.context import Context
from berth.placement.decisions import Bind, Decision, Fault
from berth.placement.gangs.gang import Gang, fill
from berth.placement.gangs.groups import Group, Members, Needed, at_minimum
from berth.placement.model import Pod, Seat
from berth.placement.pending import turns
from berth.placement.pending.backlog import Unit
from berth.placement.pending.pods import Assembly
from berth.placement.preemption.options import AttemptOptions, NeedsEviction
from berth.placement.preemption.outcome import as_reported
from berth.placement.quotas.tree import Quota
from berth.placement.rejections import Rejection, fault
from berth.placement.reservations.placeholders import NOWHERE, same_seats
from berth.placement.reservations.reservations import Reservations
from berth.placement.rules.agents import awaited_agent

_SEATS_PER_TRY = 4
_PODS_PER_TRY = 4096

_Result = list[Pod] | NeedsEviction | Rejection


class Allocate(Action):
    def __init__(self, core: Context) -> None:
        super().__init__(core)
        self._serials = itertools.count()

    def step(self, now: float) -> Sequence[Decision] | None:
        core = self.core
        if (unit := core.backlog.pop()) is None:
            return None
        if unit.key == turns.QUEUES:
            # The lanes were ranked anew since `ReleaseJobs` looked. It takes this turn in the next step.
            core.backlog.add(unit)
            return []
        try:
            core.ranking.check(unit.key)
            assembly = self._assemble(unit, now)
            return self._take_turn(unit, assembly, now) if assembly else []
        except Exception as error:
            why = fault(error, now)
            return [
                Fault(error),
                *core.waits.turn_down(unit, Assembly(why, core.waiting.in_unit(unit), []), why),
            ]

    def next_due(self) -> float | None:
        return self.core.backlog.next_due()

    def _assemble(self, unit: Unit, now: float) -> Assembly | None:
        core = self.core
        if not unit.is_group:
            pod = core.waiting.pods[unit.key]
            if pod.group and not at_minimum(core.cluster, pod.group):
                core.waiting.census(pod.group).without_turn[pod.uid] = pod
                core.changes.groups_changed([pod.group])
                return None
            return core.waiting.alone(pod, now)
        if not at_minimum(core.cluster, unit.key):
            return core.waiting.in_its_turn(unit.key, now, core.waits.rejections.get(unit.key))
        core.waits.forget(unit.key)
        without_turn = core.waiting.census(unit.key).without_turn
        for pod in without_turn.values():
            if pod.uid not in core.backlog:
                core.backlog.add(turns.lone_unit(pod, core.catalog.get(Group, unit.key)))
        without_turn.clear()
        return None

    def _take_turn(self, unit: Unit, assembly: Assembly, now: float) -> Sequence[Decision]:
        core, placed = self.core, self.core.cluster.pods
        members = [*assembly.pods, *(pod for pod, _ in assembly.unable)] if assembly.unable else assembly.pods
        held = {pod.uid: placed[pod.uid] for pod in members if pod.uid in placed}
        if (
            unit.is_group
            and not held
            and isinstance(assembly.outcome, Gang)
            and bind_in_slices(core, unit.key, assembly.outcome)
        ):
            return []
        may_have_room = isinstance(assembly.outcome, Gang) and (held or unit.is_group)
        had = self._room_of(unit, held) if may_have_room else []
        for uid in held:
            core.cluster.drop(uid)
        if isinstance(gang := assembly.outcome, Rejection):
            decisions: Sequence[Decision] = core.waits.turn_down(unit, assembly, gang)
        else:
            clock = core.cluster.nodes.clock
            match self._in_held_room(gang, held, now):
                case Rejection() as why:
                    alike = None if held else signature(core.finder, gang)
                    cost = 0 if had or core.moves.seat_for(gang) else self._cost_since(clock)
                    decisions = core.waits.turn_down(unit, assembly, why, alike, cost)
                case NeedsEviction() as need:
                    decisions = self._make_room(
                        unit, assembly, gang, need, now, 0 if had else self._cost_since(clock)
                    )
                    # Room that is only held again is no news, or the unit would wake itself for ever.
                    if not same_seats(had, self._room_of(unit, (pod.uid for pod in members))):
                        core.changes.room_taken()
                case seated if awaited := awaited_agent(core.cluster, seated):
                    seated = self._hold_for_agent(gang, seated, held)
                    awaited = awaited_agent(core.cluster, seated) or awaited
                    decisions = core.waits.await_agent(unit, assembly, awaited, seated)
                case seated:
                    decisions = self._bind(seated, now)
        if held and not same_seats(held.values(), filter(None, map(placed.get, held))):
            for pod in held.values():
                if pod.group and pod.uid not in placed:
                    core.seats.give_back(pod, lost=False)
                    core.changes.groups_changed([pod.group])
            core.changes.room_freed()
        return decisions

    def _cost_since(self, clock: int) -> int:
        """In tries at a plain pod on a small cluster. The core has no clock, so it counts trial seats."""
        cluster = self.core.cluster
        return 1 + (cluster.nodes.clock - clock) // _SEATS_PER_TRY + len(cluster.pods) // _PODS_PER_TRY

    def _room_of(self, unit: Unit, uids: Iterable[str]) -> list[Pod]:
        own = filter(None, map(self.core.cluster.pods.get, uids))
        return [*own, *self.core.queues.placeholders.of(unit.key)]

    def _hold_for_agent(self, gang: Gang, seated: list[Pod], held: Mapping[str, Pod]) -> list[Pod]:
        """A lone pod stays where it was, or two could go on changing places. A gang does so by itself."""
        if held and not gang.groups:
            self.core.cluster.drop(seated[0].uid)
            if plan := promised_seats(self.core.finder, gang, {uid: pod.node for uid, pod in held.items()}):
                seated = list(plan.seated)
        self.core.hold(seated)
        return seated

    def _in_held_room(self, gang: Gang, held: Mapping[str, Pod], now: float) -> _Result:
        """Arriving pods take the seats that were kept for them."""
        core, placeholders = self.core, self.core.queues.placeholders
        if not held and (seat := core.moves.seat_for(gang)):
            return self._on_seat_of_move(gang, seat, now)
        if not (held or gang.groups):
            return self._place(gang, {}, now)
        needed = ((key, core.catalog.get(Needed, key)) for key in gang.groups)
        to_come = {(key, each.pod.role) for key, job in needed if job for each in job.pod_sets if each.later}
        to_come -= {(pod.group, pod.role) for pod in gang.pods if pod.stand_in}
        # One that holds room already has had its seat. Any other is for a pod that is still to come.
        has_seats = gang.groups and any(map(core.cluster.ledger(Members).held, gang.groups))
        arrivals = [pod for pod in fill(gang.needs, gang.pods)[0] if pod.uid not in held] if has_seats else []
        lifted = placeholders.lift_for(arrivals, to_come) if arrivals else {}
        nodes = {uid: pod.node for uid, pod in (*lifted.items(), *held.items()) if pod.node != NOWHERE.node}
        result = (
            self._on_own_seats(
                replace(gang, seats=nodes, moved_to=core.moves.node_for(gang)), now, promised=bool(lifted)
            )
            if nodes
            else self._place(gang, {}, now)
        )
        if not lifted:
            return result
        if isinstance(result, Rejection):
            placeholders.hold(lifted.values())
            return result
        seated = result.plan.seated if isinstance(result, NeedsEviction) else result
        if not same_seats(lifted.values(), (pod for pod in seated if pod.uid not in held)):
            core.changes.room_freed()
        return result

    def _on_seat_of_move(self, gang: Gang, seat: Pod, now: float) -> _Result:
        """A pod that is turned down leaves the seat for another of its workload."""
        core, pod = self.core, gang.pods[0]
        core.cluster.drop(seat.uid)
        moved = replace(gang, seats={pod.uid: seat.node}, moved_to=seat.node)
        result = self._on_own_seats(moved, now, promised=False)
        if isinstance(result, Rejection):
            core.cluster.put(seat)
            return result
        core.moves.taken(seat, pod)
        if not same_seats([seat], result.plan.seated if isinstance(result, NeedsEviction) else result):
            core.changes.room_freed()
        return result

    def _on_own_seats(self, gang: Gang, now: float, *, promised: bool) -> _Result:
        """They come before any later reservation. For a gang that was `promised` its room, all give way."""
        reservations = self.core.cluster.ledger(Reservations)
        with reservations.set_aside(set(gang.seats.values()), promised=promised):
            result = self._place(gang, gang.seats, now)
            if promised and isinstance(result, NeedsEviction) and not result.plan.victims:
                return self._beside_others_holds(result.plan.seated) or result
        if isinstance(result, Rejection) and reservations.active and promised:
            with reservations.set_aside(), reservations.set_aside(set(gang.seats.values())):
                return self._place(gang, gang.seats, now)
        return result

    def _beside_others_holds(self, seated: Sequence[Pod]) -> list[Pod]:
        """Room that is held over a terminating pod counts twice, which must not keep a gang from its own."""
        cluster, members = self.core.cluster, self.core.cluster.ledger(Members)
        if members.leaving(seated[0].group):
            return []
        nodes = {pod.node for pod in seated}
        overlapping = [
            *(pod for key in members.holding() if members.leaving(key) for pod in members.held(key).values()),
            *(
                pod
                for node in nodes
                for pod in cluster.nodes.states[node].pods.values()
                if pod.held and not pod.stand_in
            ),
        ]
        with cluster.transaction() as trial:
            for pod in overlapping:
                cluster.drop(pod.uid)
            for pod in seated:
                assert pod.allocation is not None
                finder, seat = self.core.finder, Seat(pod.node, pod.allocation)
                same_cards = not (pod.allocation.containers or pod.allocation.claims) or (
                    finder.still_fits(pod, seat) and not pod.shape.pinning
                )
                if not (same_cards and finder.seat_on(pod, pod.node)):
                    return []
                cluster.put(pod)
            for pod in overlapping:
                cluster.put(pod)
            trial.commit()
        return list(seated)

    def _place(self, gang: Gang, nominated: Mapping[str, str], now: float) -> _Result:
        core, rejected = self.core, self.core.changes.findings.pods
        known = rejected.get(signature(core.finder, gang)) if rejected and not nominated else None
        if known is not None and (known.retry_at is None or now < known.retry_at):
            return known
        result = attempt(core.finder, gang, AttemptOptions(now, core.restraints(now), nominated))
        if (
            isinstance(result, Rejection)
            and not nominated
            and (key := signature(core.finder, gang)) is not None
        ):
            rejected[key] = result
        return result

    def _bind(self, seated: list[Pod], now: float) -> list[Bind]:
        core = self.core
        if stand_ins := [pod for pod in seated if pod.stand_in]:
            core.hold(structs.replace(pod, started=now) for pod in stand_ins)
            seated = [pod for pod in seated if not pod.stand_in]
        core.assume(seated)
        core.changes.room_taken()
        if not (
            core.unsent
            or (core.evicts and core.catalog.all(Quota) and (core.waiting.pods or core.queues.tickets))
        ):
            return [Bind(tuple(seated))]
        # Between quotas, a unit that comes later in this pass may have a right to evict it.
        kept = next(self._serials), now
        for pod in seated:
            core.unsent[pod.uid] = kept
        return []

    def _make_room(
        self, unit: Unit, assembly: Assembly, gang: Gang, need: NeedsEviction, now: float, cost: int
    ) -> list[Decision]:
        core = self.core
        free_at_once = any(core.only_holds(pod) for bundle in need.plan.victims for pod in bundle.pods)
        evicts = evicting.make_room(core, gang, need.plan, now)
        if not core.evicts:
            waits = core.waits.turn_down(unit, assembly, as_reported(need.why, evicts), None, cost)
            return [*waits, *evicts] if waits else []
        core.queues.placeholders.hold(need.plan.seated)
        waits = core.waits.nominate(unit, assembly, need.why, need.plan.seated)
        if free_at_once:
            core.backlog.add(unit)
        return [*waits, *evicts]
