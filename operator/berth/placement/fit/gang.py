"""Placing a gang: all the members that it needs, or none."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from berth.placement.fit import hopeless
from berth.placement.fit.counting import (
    Kind,
    Run,
    amounts,
    describe_need,
    kinds_of,
    largest_first,
    least_sums,
    open_to_any,
    runs_in,
    short_by_count,
    size_of,
)
from berth.placement.fit.domains import Closeness, in_one_clique
from berth.placement.fit.one_model import ModelSearch
from berth.placement.fit.pod import Seater, SeatFinder
from berth.placement.fit.relink import redeal
from berth.placement.gangs.gang import SLICE, Gang, Place, fill, place_for
from berth.placement.gangs.groups import ANY_ROLE
from berth.placement.model import Pod, Seat, Shape
from berth.placement.rejections import Change, Reason, Rejection
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import Mask, Rows

# Members of different sizes are bin packing, so the search is bounded: by gang size, and by seats tried.
_SEARCH_MEMBERS = 128
_SEARCH_STEPS = 1500
_DOMAINS_TRIED = 64


def place_gang(
    finder: SeatFinder, gang: Gang, within: Mask | None = None, seater: Seater | None = None
) -> list[Pod] | Rejection:
    """Put the members that the gang needs on the cluster and return them, or leave the cluster as it was."""
    if gang.within is not None:
        within = gang.within if within is None else within & gang.within
    if not gang.groups and not gang.shunned:
        [pod] = gang.pods
        with finder.cluster.transaction() as trial:
            kept = _seat_of_move(finder, gang, within) if gang.moved_to else None
            seat = kept or (seater or finder.best_seat)(pod, within, None)
            if isinstance(seat, Rejection):
                return seat
            trial.commit()
            return [trial.assign(pod, seat)]

    if gang.size > SLICE and seater is None and (why := short_by_count(finder, gang, within)):
        return why
    gang = in_one_clique(finder.cluster.nodes, gang)

    def place(gang: Gang, seat: Seater) -> list[Pod] | Rejection:
        return _Placer(finder, gang, within, seat, evicting=seater is not None).run()

    if len(finder.models.present()) > 1:
        return ModelSearch(finder, gang, within, seater, place).run()
    return place(gang, seater or finder.best_seat)


def _seat_of_move(finder: SeatFinder, gang: Gang, within: Mask | None) -> Seat | None:
    seat = finder.seat_on(gang.pods[0], gang.moved_to)
    return seat if seat and (within is None or within[finder.cluster.nodes.states[seat.node].row]) else None


class _Placer:
    def __init__(
        self, finder: SeatFinder, gang: Gang, within: Mask | None, seater: Seater, *, evicting: bool
    ) -> None:
        finder.cluster.nodes.refresh()
        self._finder = finder
        self._nodes = finder.cluster.nodes
        self._gang = gang
        self._within = self._nodes.present if within is None else within
        self._seater = seater
        # With evictions to come, what is free now says nothing about what can fit.
        self._evicting = evicting
        self._closeness = {key: Closeness(finder, group, gang.beside) for key, group in gang.groups.items()}
        self._kind = {pod.uid: (pod.group, pod.role, finder.signature(pod)) for pod in gang.pods}
        self._one_role = len({kind[:2] for kind in self._kind.values()}) == 1
        self._seated: list[Pod] = []
        self._steps = _SEARCH_STEPS
        # Of the attempt that came furthest: how many were seated, who found no seat, and why.
        self._failure: tuple[int, Pod, Rejection] | None = None
        # The first required domain in which this round failed, by its code.
        self._last_domain: tuple[Closeness, int] | None = None
        # By group, once it has failed in one: the domains that are like each.
        self._twins: dict[str, dict[int, list[int]]] = {}
        # The kind of the last member and its node, while that is one which it opened.
        self._filling: tuple[Hashable, NodeState] | None = None
        self._runs: tuple[Sequence[Pod], list[Run]] = (), []
        # The kinds with preferences of their own, which come before all that is the gang's.
        self._choosy: set[Hashable] = set()
        # The latest rejection of each kind of member, and one of each kind that got a seat.
        self._turned_down: dict[Hashable, Rejection] = {}
        self._fitted: dict[Hashable, Pod] = {}

    def run(self) -> list[Pod] | Rejection:
        orders = self._orders()
        if not self._evicting and (rejection := self._rule_out_domains()):
            return rejection
        for _ in range(_DOMAINS_TRIED):
            self._last_domain = None
            if any(self._greedy(order) for order in orders) or self._search(orders[0]):
                return redeal(self._finder, self._seated)
            if self._last_domain is None:
                break
            closeness, code = self._last_domain
            self._rule_out_hopeless(closeness)
            closeness.rule_out(self._twins[closeness.group.key].get(code, [code]))
        return self._rejection()

    def _rule_out_hopeless(self, closeness: Closeness) -> None:
        """Only after a failure, which has the cause in full."""
        key, codes = closeness.group.key, closeness.required
        if key in self._twins or codes is None:
            return
        finder, within, (kinds, needed) = self._finder, self._within, self._kinds_in(key)
        closeness.rule_out(hopeless.too_small(finder, codes, kinds, needed, within, if_empty=self._evicting))
        alone = len(self._gang.groups) == 1 and not (self._evicting or self._gang.next_within)
        self._twins[key] = hopeless.twins(finder, codes, kinds, within) if alone else {}

    def _kinds_in(self, key: str) -> tuple[list[Kind], int]:
        """With how many members the group needs."""
        needed = sum(count for (group, _), count in self._gang.needs.items() if group == key)
        return kinds_of([pod for pod in self._gang.pods if pod.group == key], needed), needed

    def _orders(self) -> list[list[Pod]]:
        """Largest first; for unlike members also fewest choices first, and smallest first."""
        largest = largest_first(self._nodes, self._gang.pods)
        examples = {pod.shape: pod for pod in self._gang.pods}
        if len(examples) == 1:
            return [largest]
        choices = {shape: int((self._finder.room(pod) > 0).sum()) for shape, pod in examples.items()}
        orders = [largest]
        for order in (sorted(largest, key=lambda pod: choices[pod.shape]), largest[::-1]):
            if order not in orders:
                orders.append(order)
        return orders

    def _rule_out_domains(self) -> Rejection | None:
        """Spare the search the required domains that are too small even by count."""
        for key, closeness in self._closeness.items():
            if closeness.required is None or closeness.has_members:
                continue
            kinds = sorted(self._kinds_in(key)[0], key=lambda kind: -size_of(self._nodes, kind.pod.shape))
            for pod, _, least in kinds:
                if (self._finder.room(pod) * self._within).sum() < least:
                    # It is not the topology that stops it, and trying will say what does.
                    return None
                if (most := closeness.rule_out_small_domains(pod, least, self._within)) < least:
                    keys = " and ".join(closeness.group.required_domains)
                    text = f"{closeness.group.title} needs {least} like pods in one {keys}"
                    text += self._on_one_model([each for each in self._gang.pods if each.group == key])
                    detail = (
                        f"the roomiest takes {most}" if closeness.required.any() else "no node has the label"
                    )
                    wakes = frozenset({Change.ROOM})
                    return Rejection(Reason.UNSCHEDULABLE, text, detail, wakes=wakes, evictions_may_help=True)
        return None

    def _greedy(self, order: Sequence[Pod]) -> bool:
        needs = self._gang.needs.copy()
        with self._finder.cluster.transaction() as trial:
            waiting = list(order)
            # A member may need another beside it, so those passed over get a turn while any gets a seat.
            while needs.total() and len(passed := self._seat_each(waiting, needs)) < len(waiting):
                waiting = passed
            if needs.total():
                self._unseat_to(0)
                return False
            trial.commit()
            return True

    def _seat_each(self, pods: Sequence[Pod], needs: Counter[Place]) -> list[Pod]:
        """Returns the pods that got no seat."""
        passed = []
        stuck: set[Hashable] = set()
        for position, pod in enumerate(pods):
            place = place_for(pod, needs)
            if place and self._kind[pod.uid] not in stuck and self._seat(pods, position, needs, self._within):
                needs[place] -= 1
            else:
                stuck.add(self._kind[pod.uid])
                passed.append(pod)
        return passed

    def _seat(self, pods: Sequence[Pod], position: int, needs: Counter[Place], within: Mask) -> bool:
        pod = pods[position]
        closeness, kind = self._closeness.get(pod.group), self._kind[pod.uid]
        seat = closeness and self._obvious_seat(pod, closeness, within)
        if not seat:
            self._filling = None
            allowed = closeness.allowed() if closeness else None
            favour = partial(self._favour, pods, position, needs)
            if next_within := self._gang.next_within:
                allowed = next_within(pod) if allowed is None else allowed & next_within(pod)
            found = self._seater(pod, within if allowed is None else within & allowed, favour)
            if isinstance(found, Rejection):
                if within is self._within:
                    self._note_failure(pod, found, closeness)
                return False
            seat = found
        self._fitted[kind] = pod
        self._seated.append(pod.seated(seat))
        self._finder.cluster.put(self._seated[-1])
        state = self._nodes.states[seat.node]
        if closeness and closeness.take(state.row) and pod.uid not in self._gang.seats:
            self._filling = None if self._finder.spreads(pod) else (kind, state)
        return True

    def _obvious_seat(self, pod: Pod, closeness: Closeness, within: Mask) -> Seat | None:
        """One that ranking all nodes would only confirm: its own, or on the node that is being filled."""
        gang, kind = self._gang, self._kind[pod.uid]
        if own := gang.seats.get(pod.uid):
            state = self._nodes.states.get(own)
            if state and (allowed := closeness.allowed()) is not None and not allowed[state.row]:
                return None
        else:
            state = self._filling[1] if self._filling and self._filling[0] == kind else None
        if (
            state is None
            or not within[state.row]
            or self._evicting
            or gang.next_within
            or pod.uid in gang.shunned
        ):
            return None
        if kind in self._choosy or self._finder.best_liked(pod, None) is not None:
            self._choosy.add(kind)
            return None
        if (seat := self._finder.seat_on(pod, state.name)) is None:
            closeness.note_full(pod, state.row)
        return seat

    def _favour(self, pods: Sequence[Pod], position: int, needs: Counter[Place], rows: Rows) -> Rows:
        pod = pods[position]
        if shunned := self._gang.shunned.get(pod.uid):
            others = ~np.isin(
                rows, [self._nodes.states[name].row for name in shunned if name in self._nodes.states]
            )
            rows = rows[others] if others.any() else rows
        if (own := self._nodes.states.get(self._gang.seats.get(pod.uid, ""))) and own.row in rows:
            return np.array([own.row])
        if (closeness := self._closeness.get(pod.group)) and not self._finder.spreads(pod):
            if self._evicting and pod.shape.takes_cards and not closeness.group.preferred_domains:
                rows = self._finder.models.favour(pod, rows)
            return closeness.favour(pod, partial(self._remaining, pods, position, needs), rows)
        return rows

    def _remaining(self, pods: Sequence[Pod], position: int, needs: Counter[Place]) -> Counter[Shape]:
        """The members of this one's group that are yet to be seated, with itself."""
        if self._runs[0] is not pods:
            self._runs = pods, runs_in(pods)
        group, runs, left, shapes = pods[position].group, self._runs[1], needs.copy(), Counter[Shape]()
        for run in islice(runs, bisect_right(runs, position, key=lambda run: run.end), None):
            count, position = run.end - position, run.end
            for place in (run.place, (group, ANY_ROLE)) if run.place[0] == group else ():
                if taken := min(count, left[place]):
                    shapes[run.pod.shape] += taken
                    left[place] -= taken
                    count -= taken
        for pod, count in self._gang.to_follow:
            if pod.group == group:
                shapes[pod.shape] += count
        return shapes

    def _unseat_to(self, count: int) -> None:
        """Forget the latest seats; the caller's transaction takes them off the cluster."""
        while len(self._seated) > count:
            if closeness := self._closeness.get(self._seated.pop().group):
                closeness.give_back()
        self._filling = None

    def _note_failure(self, pod: Pod, why: Rejection, closeness: Closeness | None) -> None:
        self._turned_down[self._kind[pod.uid]] = why
        if self._failure is None or len(self._seated) > self._failure[0]:
            self._failure = (len(self._seated), pod, why)
        if closeness and closeness.chosen:
            self._last_domain = self._last_domain or (closeness, closeness.chosen)

    def _search(self, order: Sequence[Pod]) -> bool:
        """Backtrack over the nodes. For like members no order is better than another, so it can't help."""
        unlike = len({self._kind[pod.uid][1:] for pod in order}) > 1 or len(self._gang.groups) > 1
        if self._evicting or not unlike or len(order) > _SEARCH_MEMBERS or self._short_in_total():
            return False
        if self._last_domain:
            self._rule_out_hopeless(self._last_domain[0])
        return self._descend(order, 0, self._gang.needs.copy(), self._within.copy())

    def _short_in_total(self) -> bool:
        """Whether even the smallest members that would do ask for more than all nodes have free."""
        kinds = kinds_of(self._gang.pods, self._gang.size)
        rows, least = open_to_any(self._finder, kinds, self._within), least_sums(kinds, self._gang.size)
        return any(amounts(self._nodes, each)[rows].sum() < float(n) for each, n in least.items())

    def _descend(self, order: Sequence[Pod], position: int, needs: Counter[Place], untried: Mask) -> bool:
        if not needs.total():
            return True
        if self._steps <= 0 or fill(needs, order[position:])[1]:
            return False
        pod = order[position]
        if position and self._kind[pod.uid] != self._kind[order[position - 1].uid]:
            untried = self._within
            if self._short_of_room(order, position, needs):
                return False
        # What failed for this member would fail for its twins, so they inherit what is left untried.
        untried = untried.copy()
        while (place := place_for(pod, needs)) and self._steps > 0:
            self._steps -= 1
            with self._finder.cluster.transaction() as trial:
                if not self._seat(order, position, needs, untried):
                    break
                if self._descend(order, position + 1, needs - Counter([place]), untried):
                    trial.commit()
                    return True
                row = self._nodes.states[self._seated[-1].node].row
                self._unseat_to(len(self._seated) - 1)
            untried &= ~self._interchangeable(row, order)
        return self._descend(order, position + 1, needs, untried)

    def _short_of_room(self, order: Sequence[Pod], position: int, needs: Counter[Place]) -> bool:
        """Whether the seats so far leave too little for one kind of the members that are to come."""
        for pod, _, least in kinds_of(order[position:], needs.total()):
            alone = len(self._closeness) == 1 and self._closeness[pod.group].has_members
            allowed = self._closeness[pod.group].allowed() if alone else None
            within = self._within if allowed is None else self._within & allowed
            if least and self._finder.room(pod)[within].sum() < least:
                return True
        return False

    def _interchangeable(self, row: int, order: Sequence[Pod]) -> Mask:
        """The nodes on which a member would fare exactly as on this one."""
        self._nodes.refresh()
        same = self._nodes.alike(row)
        for pod in {pod.shape: pod for pod in order}.values():
            if self._finder.tells_nodes_apart(pod):
                return np.isin(np.arange(self._nodes.size), row)
            same &= self._finder.suitable(pod) == self._finder.suitable(pod)[row]
        for closeness in self._closeness.values():
            if closeness.required is not None:
                same &= closeness.required == closeness.required[row]
        return same

    def _rejection(self) -> Rejection:
        assert self._failure is not None
        fitted, pod, why = self._failure
        why = self._for_all_members(why)
        group = self._gang.groups.get(pod.group)
        where = f" in one {' and '.join(group.required_domains)}" if group and group.required_domains else ""
        where += self._on_one_model(self._gang.pods)
        if group is None or (self._gang.size == 1 and not where):
            return why
        text = f"{describe_need(self._gang)}{where}"
        if why.text:
            return replace(why, text=f"{text}; {why.text}")
        return replace(why, text=text, detail=f"{fitted} would fit", beside_members=bool(fitted))

    def _on_one_model(self, pods: Sequence[Pod]) -> str:
        models = self._finder.models
        roles = {(pod.group, pod.role) for pod in pods if models.must_match(pod)}
        if not roles or len(models.present()) < 2:
            return ""
        return " on one GPU model" if self._one_role else " with one GPU model for each role"

    def _for_all_members(self, why: Rejection) -> Rejection:
        """Whatever opens a node to any member may help, even to one that had a seat: it could move aside."""
        if len(self._gang.pods) == 1:
            return why
        causes = [why, *self._turned_down.values()]
        wakes = {topic for cause in causes for topic in cause.wakes}
        for pod in self._fitted.values():
            wakes.add(Change.ROOM)
            if not self._evicting and self._finder.tells_nodes_apart(pod):
                wakes |= self._finder.explain(pod, self._within).wakes
        return replace(
            why,
            wakes=frozenset(wakes),
            retry_at=min((cause.retry_at for cause in causes if cause.retry_at is not None), default=None),
            evictions_may_help=bool(self._twins) or any(cause.evictions_may_help for cause in causes),
        )
