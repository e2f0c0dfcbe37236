"""Keeping a seat for each pod that a gang still needs, up to its minimum, whether or not the pod exists."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from msgspec import structs

from berth.api import names
from berth.api.allocation import Allocation
from berth.api.maintenance import Window
from berth.placement.changes import Changes
from berth.placement.devices.faults import faulty_cards
from berth.placement.fit.pod import SeatFinder
from berth.placement.gangs.census import by_role
from berth.placement.gangs.gang import SLICE, Place, fill, places, unmet
from berth.placement.gangs.groups import (
    ANY_ROLE,
    Group,
    Members,
    Needed,
    is_over,
    is_queued,
    needs_of,
    progress_of,
)
from berth.placement.gangs.to_come import pods_to_come
from berth.placement.model import GpuAsk, Pod, Shape
from berth.placement.model.outages import Refused
from berth.placement.model.queues import Queue
from berth.placement.pending.pods import WaitingPods
from berth.placement.preemption.placed import Placed
from berth.placement.rejections import Rejection
from berth.placement.reservations.placeholders import NOWHERE, HeldRoom, Placeholders, same_seats
from berth.placement.reservations.reservations import Reservations
from berth.placement.reservations.windows import is_closed
from berth.placement.rooms.pod_sets import resolved_pod_sets
from berth.placement.rooms.search import SeatSearch, Spot, spots_of
from berth.placement.rooms.stages import ConcurrentPods, in_sequence
from berth.placement.rules.agents import refusals_of
from berth.placement.tiers.order import nodes_open_to
from berth.placement.tiers.policies import policies_in, policy_of

_FREED_IN_A_STEP = 8 * SLICE


class Seats:
    def __init__(self, finder: SeatFinder, waiting: WaitingPods, changes: Changes) -> None:
        self._finder = finder
        self._cluster = finder.cluster
        self._catalog = finder.cluster.catalog
        self._waiting = waiting
        self._changes = changes
        self._placeholders = Placeholders(finder.cluster)
        self._serials = itertools.count()
        # Room that each gang has just left, or had before a restart.
        self._spots: dict[str, list[Spot]] = {}
        self._stored: dict[str, Sequence[HeldRoom]] = {}
        # Where room was being made for jobs that still wait. `RestoreNominations` empties it.
        self.promised: dict[str, Sequence[HeldRoom]] = {}
        # The gangs that lost a member while the operator was away, and don't know where its room is.
        self.untraced: set[str] = set()
        # Those whose status tells of more members than they have. The others may have lacked room before.
        self.lost_unseen: set[str] = set()
        # A gang that has no job expects the like of the members that it lost.
        self._lost: dict[str, list[Pod]] = {}
        # Those that have more seats to take up or free than one step affords. The action `Settle` empties it.
        self.unfinished: set[str] = set()
        # The stamp with which each gang's seats were last found good.
        self._checked: dict[str, Hashable] = {}

    def restore(self, key: str, rooms: Sequence[HeldRoom]) -> None:
        self._stored[key] = rooms
        if rooms:
            self._spots.setdefault(key, [])[:0] = [
                Spot(room.role, room.node, room.allocation) for room in rooms for _ in range(room.pods)
            ]

    def note_waiting(self, key: str) -> None:
        """It has a ticket, so any room that was stored for it is what its victims are leaving."""
        if rooms := self._stored.pop(key, None):
            self.promised[key] = rooms
            self._spots.pop(key, None)

    def give_back(self, pod: Pod, *, lost: bool) -> None:
        """The member is ending, and its seat returns to its gang."""
        self._spots.setdefault(pod.group, []).extend(spots_of([pod]))
        if lost:
            self._lost.setdefault(pod.group, []).insert(0, pod.as_template())

    def update(self, key: str, now: float, *, anywhere: bool = False) -> None:
        """Only with `anywhere` does it look beyond the gang's own room, which must be taken up first."""
        spots, checked = self._spots.pop(key, []), self._checked.pop(key, None)
        self.untraced.discard(key)
        restored, stages = key in self._stored, self._stages(key, had_room=bool(spots))
        if isinstance(stages, Rejection):
            return
        given_up, lacking = self._review(key, stages, checked, now)
        if not stages and len(given_up) > _FREED_IN_A_STEP:
            given_up = given_up[:_FREED_IN_A_STEP]
            self.unfinished.add(key)
        for pod in given_up:
            self._cluster.drop(pod.uid)
        found: list[Pod] = []
        strays = False
        if lacking or len(stages) > 1:
            spots = [*spots_of(given_up), *spots]
            wanted = lacking
            if (
                len(spots) > SLICE < lacking.total()
                and len(stages) == 1
                and not anywhere
                and (self._catalog.get(Needed, key) is not None or not restored)
            ):
                spots, wanted = self._first_slice(key, spots, lacking, restored=restored)
            missing = stages[0].without(self._accounted_for(key, stages[0]), wanted)
            found = self._find(stages, missing, spots, now, anywhere)
            if restored:
                # Any other room may be that of a gang which has yet to take it up.
                holders = self._cluster.ledger(Members).holders(key)
                own = {each.node for each in spots} | {pod.node for pod in holders}
                strays = any(pod.node not in own for pod in found)
                found = [pod for pod in found if pod.node in own]
            progress = progress_of(self._catalog, key)
            since = progress.admitted_at or progress.started_at or now
            self._placeholders.hold(structs.replace(pod, started=since) for pod in found)
            lacking = fill(lacking, (pod for pod in found if not _is_later(pod, stages)))[1]
        if len(given_up) != len(found) or not same_seats(given_up, found):
            self._changes.seats_changed(freed=bool(given_up))
        self._changes.seats_lacking(key, lacking=bool(lacking), searched=anywhere)
        if strays:
            self._changes.reseat_due.add(key)
        if restored and lacking.total() > len(spots):
            self.untraced.add(key)
        if len(stages) == 1 and self._cluster.ledger(Members).held(key):
            self._checked[key] = self._stamp(key, stages[0], now)

    def _first_slice(
        self, key: str, spots: list[Spot], lacking: Counter[Place], *, restored: bool
    ) -> tuple[list[Spot], Counter[Place]]:
        """The spots to take up now, and the needs that they are for. The others are left to the next step."""
        self._spots[key] = spots[SLICE:]
        self.unfinished.add(key)
        if restored:
            self._stored[key] = ()
        return spots[:SLICE], lacking - unmet(lacking, key, Counter(each.role for each in spots[:SLICE]))

    def _review(
        self, key: str, stages: Sequence[ConcurrentPods], checked: Hashable, now: float
    ) -> tuple[list[Pod], Counter[Place]]:
        """The seats that it gives up, and the needs that the others leave."""
        if not self._cluster.ledger(Members).held(key):
            return [], +stages[0].needs if stages else Counter()
        census = self._cluster.ledger(Members).census(key)
        needs = unmet(stages[0].needs, key, by_role(census.nominated)) if stages else Counter()
        if len(stages) == 1 and checked == self._stamp(key, stages[0], now):
            seats = by_role(census.placeholders)
            if (lacking := unmet(needs, key, seats)).total() + seats.total() == needs.total():
                return [], lacking
        before = self._placeholders.of(key)
        kept, lacking = fill(needs, self._still_good(before, stages[0], now)) if needs else ([], needs)
        kept_uids = {pod.uid for pod in kept}
        return [pod for pod in before if pod.uid not in kept_uids], lacking

    def _stamp(self, key: str, stage: ConcurrentPods, now: float) -> Hashable:
        """Stands for all that `_still_good` reads. While it is the same, the seats need only be counted."""
        catalog, census = self._catalog, self._cluster.ledger(Members).census(key)
        return (
            census,
            census.placeholders_added,
            self._cluster.nodes.last_edit,
            frozenset(self._cluster.ledger(Placed).overdue),
            tuple((each.pod.role, each.pod.shape, policy_of(catalog, each.pod)) for each in stage.pod_sets),
            catalog.version(Refused),
            frozenset(node for node in catalog.all(Window) if is_closed(catalog, node, now)),
        )

    def _stages(self, key: str, *, had_room: bool) -> list[ConcurrentPods] | Rejection:
        """Empty for a gang that has no claim to room."""
        catalog, members = self._catalog, self._cluster.ledger(Members)
        group, progress = catalog.get(Group, key), progress_of(catalog, key)
        stored, lost = self._stored.pop(key, None), self._lost.pop(key, [])
        if group is None or group.problem or is_queued(catalog, group) or is_over(catalog, group):
            return []
        templates: list[Pod] = []
        if catalog.get(Needed, key) is None:
            running = members.of(key) and (progress.started_at or progress.below_since)
            begun = group.announced and self._has_begun(key, restored=bool(stored))
            if not (running or begun or progress.restarting or group.queue):
                return []
            if not needs_of(self._cluster, group):
                return []
            if stored is not None:
                lost += [pod for room in stored for pod in [self._like(group, room)] * room.pods]
                lost += self._lost_unseen(group, lost) if running else ()
            self._lost[key] = lost = lost[: group.min_member]
            templates = self._templates(group, lost, starting=not running)
            if not templates:
                return []
        elif not (
            group.queue or (group.replica and (had_room or progress.restarting or members.holders(key)))
        ):
            return []
        pod_sets = resolved_pod_sets(self._cluster, group, templates)
        if isinstance(pod_sets, Rejection):
            return pod_sets
        return in_sequence(group, pod_sets, needs_of(self._cluster, group))

    def _has_begun(self, key: str, *, restored: bool) -> bool:
        """Whether one of its pods has a seat. After a restart a nominated pod has yet to get its own back."""
        return any(not pod.stand_in for pod in self._cluster.ledger(Members).holders(key)) or (
            restored and any(pod.nominated_node for pod in self._waiting.of(key).values())
        )

    def _templates(self, group: Group, lost: Sequence[Pod], *, starting: bool) -> list[Pod]:
        """Of the pods that a gang without a job lacks."""
        waiting = self._waiting.of(group.key).values()
        to_come = pods_to_come(self._cluster, group, waiting)
        covered = {pod.role for pod in (*to_come, *waiting)} & group.announced.keys()
        return [
            *(pod for pod in lost if pod.role not in covered),
            *(pod for pod in waiting if pod.role in covered or (group.queue and starting)),
            *to_come,
        ]

    def _lost_unseen(self, group: Group, known: Sequence[Pod]) -> list[Pod]:
        """Members that went while the operator was away left no trace, and are taken to be like the rest."""
        pods = (*self._waiting.of(group.key).values(), *self._cluster.ledger(Members).of(group.key).values())
        likes = {role: pod for pod in reversed(pods) for role in (pod.role, ANY_ROLE)}
        lacking = fill(places(group.key, needs_of(self._cluster, group)), known)[1]
        return [likes[role].as_template() for _, role in lacking.elements() if role in likes]

    def _accounted_for(self, key: str, stage: ConcurrentPods) -> list[tuple[Pod, int]]:
        """Those that use up a template. A gang without a job has templates only for what it lacks."""
        has_job, members = self._catalog.get(Needed, key) is not None, self._cluster.ledger(Members)
        if stage.has_one_set_a_role:
            return members.census(key).holders() if has_job else members.census(key).held()
        return [(pod, 1) for pod in members.holders(key) if has_job or pod.held]

    def _still_good(self, seats: Sequence[Pod], stage: ConcurrentPods, now: float) -> list[Pod]:
        """Those for a pod of this stage, on a node and cards that still take it, and under no overdue pod."""
        templates = {(each.pod.role, each.pod.shape): each.pod for each in stage.pod_sets}
        used = templates.keys() & {(seat.role, seat.shape) for seat in seats}
        open_to = {like: nodes_open_to(self._finder, templates[like]) for like in used}
        states = self._cluster.nodes.states
        seats = [
            seat
            for seat in seats
            if not faulty_cards(seat, states[seat.node].node)
            and seat.node not in refusals_of(self._cluster, seat).barred
            and not is_closed(self._catalog, seat.node, now)
        ]
        homes = {seat.node for seat in seats}
        in_doubt = {node for node in homes if any(pod.overdue for pod in states[node].pods.values())}
        return [
            seat
            for seat in seats
            if (nodes := open_to.get((seat.role, seat.shape))) is not None
            and (seat.node == NOWHERE.node or (nodes[states[seat.node].row] and seat.node not in in_doubt))
        ]

    def _find(
        self,
        stages: Sequence[ConcurrentPods],
        missing: ConcurrentPods,
        spots: Sequence[Spot],
        now: float,
        anywhere: bool,
    ) -> list[Pod]:
        """Leaves the cluster as it was. No reservation is in the way: the room was the gang's first."""
        cluster, key = self._cluster, missing.group.key
        queue = self._catalog.get(Queue, missing.group.queue)
        search = SeatSearch(self._finder, now, needs_nodes=queue is None or queue.needs_nodes)
        gang, members = missing.gang(prefix=f"seat{next(self._serials)}-"), cluster.ledger(Members)
        reservations = cluster.ledger(Reservations)
        own = {each.node for each in spots}
        # Of all that is set aside, only a maintenance window asks whose the room is.
        own.update(pod.node for pod in (members.holders(key) if self._catalog.all(Window) else ()))
        with cluster.transaction(), reservations.set_aside(), reservations.set_aside(own):
            for pod in list(members.leaving(key).values()) if anywhere or len(stages) > 1 else ():
                if not pod.overdue:
                    cluster.drop(pod.uid)
            found = search.on_spots(gang, spots) if gang.needs else []
            if anywhere and (lacking := fill(gang.needs, found)[1]):
                # New seats must lie in one tier and domain with the old ones, as they would with members.
                held = list(members.held(key).values())
                for pod in held if policies_in(self._catalog, missing.group.namespace) else ():
                    cluster.put(structs.replace(pod, held=False))
                rest = missing.without(((pod, 1) for pod in found), lacking).gang(
                    prefix=f"seat{next(self._serials)}-"
                )
                rest = replace(rest, beside={cluster.nodes.states[pod.node].row: None for pod in held})
                if not fill(lacking, rest.pods)[1] and isinstance(seated := search.anywhere(rest), list):
                    found += seated
            later = search.for_later_stages(stages, spots) if len(stages) > 1 else []
        return found if isinstance(later, Rejection) else found + later

    def _like(self, group: Group, room: HeldRoom) -> Pod:
        """What a seat from before a restart was for: the like of a member, or else what it took."""
        pods = (*self._cluster.ledger(Members).of(group.key).values(), *self._waiting.of(group.key).values())
        for pod in pods:
            # The size of a share is not among its requests.
            same_shares = not pod.shape.slots or _shares(pod.allocation) == _shares(room.allocation) != []
            like = pod.shape.requests == room.requests and same_shares
            if pod.role == room.role and (like or not room.requests):
                return pod.as_template()
        labels = {names.POD_GROUP: group.name, names.ROLE: room.role}
        priority = min((pod.priority for pod in pods), default=0)
        return Pod(
            uid="",
            name="",
            namespace=group.namespace,
            shape=_shape_in(room),
            labels=labels,
            priority=priority,
        )


def _shares(allocation: Allocation | None) -> list[tuple[str, int, int]]:
    containers = allocation.containers.items() if allocation else ()
    return sorted((name, card.memory_mib, card.percent) for name, each in containers for card in each.gpus)


def _shape_in(room: HeldRoom) -> Shape:
    requests = {name: n for name, n in room.requests.items() if n > 0} or {"pods": 1}
    gpus = [GpuAsk("main", requests[names.GPU])] if names.GPU in requests else []
    if names.GPU_SHARE in requests and room.allocation:
        granted = [(name, each.gpus) for name, each in room.allocation.containers.items() if each.gpus]
        gpus = [
            GpuAsk(name, len(cards))
            if names.GPU in requests and cards[0].percent == 100
            else GpuAsk(name, len(cards), cards[0].memory_mib, cards[0].percent)
            for name, cards in granted
        ]
    containers = tuple(ask.container for ask in gpus) or ("main",)
    shares = [ask.container for ask in gpus if not ask.whole]
    # Shares beyond the slots that it takes at once are init containers', whose grants come last.
    inits = shares[requests.get(names.GPU_SHARE, 0) :]
    phases = (tuple(each for each in containers if each not in inits), *((each,) for each in inits))
    return Shape(requests=requests, gpus=tuple(gpus), phases=phases, slots=frozenset(shares))


def _is_later(seat: Pod, stages: Sequence[ConcurrentPods]) -> bool:
    return all(each.pod.role != seat.role for each in stages[0].pod_sets)
