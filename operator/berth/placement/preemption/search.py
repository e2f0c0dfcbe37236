"""The search for victims: the fewest and least important with which the whole gang really fits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from berth.api import names
from berth.placement.devices.gpus import whole_cards_at_once
from berth.placement.fit.counting import amounts, copies_if_empty, kinds_of, least_sums, open_to_any
from berth.placement.fit.domains import domain_of, in_one_clique
from berth.placement.fit.gang import place_gang
from berth.placement.fit.pod import Favour, SeatFinder
from berth.placement.fit.relink import redeal
from berth.placement.gangs.gang import SLICE, Gang, fill
from berth.placement.gangs.groups import Members, is_spare
from berth.placement.model import Pod, Seat, Shape
from berth.placement.preemption.budgets import Budget
from berth.placement.preemption.costs import Cost, but_for_share, cost_of, least_cost
from berth.placement.preemption.far_members import AllMustGo
from berth.placement.preemption.idle import REPLACES_IDLE
from berth.placement.preemption.placed import Placed
from berth.placement.preemption.rights import Rights
from berth.placement.preemption.shortfall import Shortfall
from berth.placement.preemption.victims import Bundle, Restraints, Victims
from berth.placement.quotas.forfeits import replaces_idle
from berth.placement.quotas.limits import breach_by_sums, gang_breach, passes_a_limit
from berth.placement.quotas.order import Ground
from berth.placement.quotas.tree import Quota
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Change, Rejection
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import NodeState, card_charges
from berth.placement.state.node_table import Mask

# Nodes are weighed in the order of their least important victims, until this many would do.
_NODES_COMPARED = 24
_NODES_COMPARED_FOR_GANGS = 4
_LARGE_GANG = 8
_DOMAINS_COMPARED = 4
# How often the search starts over because a victim, or one that it needs next, lies within its guarantee.
_CORRECTIONS = 12
_FEW_LEAVERS = 64


@dataclass(frozen=True)
class Plan:
    """Seats that are free once the victims, and the pods that are leaving already, have gone."""

    seated: Sequence[Pod]
    victims: Sequence[Bundle] = ()


class _Option(NamedTuple):
    cost: Cost
    state: NodeState
    # Empty until it is tried. Its cost is till then the least that it could be.
    victims: Sequence[Bundle]
    # Whether they are off the cluster already.
    taken: bool = False


def without_leavers(cluster: Cluster) -> None:
    for uid in list(cluster.ledger(Placed).leaving):
        cluster.drop(uid)


def without_leavers_on(finder: SeatFinder, gang: Gang, nodes: Iterable[str]) -> None:
    """For seats on these nodes. Many leavers elsewhere are left alone, if they can't be in the way."""
    cluster, leaving = finder.cluster, finder.cluster.ledger(Placed).leaving
    if len(leaving) > _FEW_LEAVERS:
        for state in filter(None, map(cluster.nodes.states.get, nodes)):
            for uid in [uid for uid in state.pods if uid in leaving]:
                cluster.drop(uid)
    if (
        len(leaving) <= _FEW_LEAVERS
        or gang_breach(cluster, gang)
        or any(
            pod.shape.charge_varies or pod.resource_claims or finder.tells_nodes_apart(pod)
            for pod in gang.pods
        )
    ):
        without_leavers(cluster)


def keep_nomination(finder: SeatFinder, gang: Gang, nominated: Mapping[str, str]) -> Plan | None:
    """The gang on the nodes that it was promised, by pod uid, if they will still have room for it."""
    pods, lacking = fill(gang.needs, (pod for pod in gang.pods if nominated.get(pod.uid)))
    if lacking:
        return None
    with finder.cluster.transaction() as trial:
        without_leavers_on(finder, gang, {nominated[pod.uid] for pod in pods})
        seated = []
        for pod in pods:
            if (seat := finder.seat_on(pod, nominated[pod.uid])) is None:
                return None
            seated.append(trial.assign(pod, seat))
        return Plan(redeal(finder, seated))


def plan_evictions(
    finder: SeatFinder,
    gang: Gang,
    why: Rejection,
    now: float,
    restraints: Restraints,
    within: Mask | None = None,
) -> Plan | Rejection:
    """Leaves the cluster as it was. The rejection is `why`, with what could yet make a plan possible."""
    cluster = finder.cluster
    why = replace(why, wakes=why.wakes | {Change.VICTIMS, Quota})
    if not anyone_to_evict(cluster, gang.priority):
        return why
    if any(replaces_idle(cluster.catalog, pod) for pod in gang.pods):
        return replace(why, note=REPLACES_IDLE)
    with cluster.transaction():
        without_leavers(cluster)
        rights = Rights(cluster, gang, why, now)
        victims = Victims(cluster, gang, rights, restraints)
        hopeful = victims and (gang.size <= SLICE or _enough_in_sum(finder, gang, victims))
        if hopeful and (plan := _Search(finder, gang, rights, victims).best_plan(within)):
            return plan
    times = [time for time in (why.retry_at, rights.ripe_at, *restraints.spared.values()) if time is not None]
    why = replace(why, retry_at=min(times, default=None))
    if victims.over_budget:
        note = "a PodDisruptionBudget protects pods that it could evict"
        return replace(why, note=note, wakes=why.wakes | {Budget})
    return replace(why, note=rights.delay or why.note)


def _enough_in_sum(finder: SeatFinder, gang: Gang, victims: Victims) -> bool:
    """False if the gang asks for more than is free with every candidate gone."""
    nodes, kinds = finder.cluster.nodes, kinds_of(gang.pods, gang.size)
    nodes.refresh()
    rows, freed = open_to_any(finder, kinds, nodes.present), victims.by_shape()
    return all(
        copies_if_empty(nodes, pod.shape)[finder.suitable(pod)].sum() >= least for pod, _, least in kinds
    ) and all(
        amounts(nodes, resource)[rows].sum()
        + sum(n * each.requests.get(resource, 0) for each, n in freed.items())
        >= least
        for resource, least in least_sums(kinds, gang.size).items()
    )


def anyone_to_evict(cluster: Cluster, priority: int) -> bool:
    """Spares the common case, one priority and no quotas, any trial at all."""
    classes = cluster.ledger(Placed).staying
    return bool(cluster.catalog.all(Quota)) or any(other < priority for _, other in classes)


class _Search:
    def __init__(self, finder: SeatFinder, gang: Gang, rights: Rights, victims: Victims) -> None:
        self._finder = finder
        self._cluster = finder.cluster
        self._gang = in_one_clique(finder.cluster.nodes, gang)
        self._rights = rights
        self._victims = victims
        self._compared = _NODES_COMPARED if gang.size < _LARGE_GANG else _NODES_COMPARED_FOR_GANGS
        # The victims of the last plan that failed, without one of which another might succeed.
        self._regretted: list[Bundle] = []
        # Asked with all victims in place, since their own anti-affinity may be what tells nodes apart.
        self._told_apart = {pod.uid for pod in gang.pods if finder.tells_nodes_apart(pod)}
        self._shortfalls: dict[tuple[NodeState, Shape], tuple[int, Shortfall]] = {}
        # The shapes for which free room has run out once.
        self._short: set[Shape] = set()

    def best_plan(self, within: Mask | None) -> Plan | None:
        return self._run(within) or self._as_last_resort(within)

    def _run(self, within: Mask | None) -> Plan | None:
        if not self._told_apart:
            with suppress(AllMustGo), self._victims.leaving_far_members():
                return self._in_best_domain(within)
        return self._in_best_domain(within)

    def _in_best_domain(self, within: Mask | None) -> Plan | None:
        """The first member's seat settles a required domain, so a few are planned whole and compared."""
        plans: list[Plan] = []
        while len(plans) < _DOMAINS_COMPARED:
            with self._cluster.transaction():
                plan = self._plan(within)
            if plan is None and self._rights.is_last_resort and self._cluster.ledger(Usage).tree.keepers:
                # A lending limit may bind only once a node's victims have gone, and call for some elsewhere.
                with self._cluster.transaction():
                    plan = self._plan(within, by_sums=True)
            if plan is None:
                break
            plans.append(plan)
            first = plan.seated[0]
            group = self._gang.groups.get(first.group)
            if not (group and group.required_domains and plan.victims):
                break
            elsewhere = ~domain_of(self._cluster.nodes, group.required_domains, first.node)
            within = elsewhere if within is None else within & elsewhere
        return min(plans, key=lambda plan: cost_of(plan.victims), default=None)

    def _as_last_resort(self, within: Mask | None) -> Plan | None:
        """With the borrowers that straddle their `min`. Which those are depends on who else goes."""
        untried: list[frozenset[str]] = [frozenset()] if self._rights.turn_to_straddlers() else []
        tried: set[frozenset[str]] = set()
        while untried and len(tried) < _CORRECTIONS:
            if (protected := untried.pop()) not in tried:
                tried.add(protected)
                self._victims.protected, self._regretted = protected, []
                if plan := self._run(within):
                    return plan
                largest_first = sorted(self._regretted, key=_size)[::-1]
                untried += [protected | {pod.uid for pod in each.pods} for each in largest_first]
        return None

    def _note_dead_end(self) -> None:
        """Earlier victims may have used up the borrowing without which another would have to go."""
        if self._rights.is_last_resort:
            spent = [each for each in self._victims.taken() if self._rights.ends_borrowing(each.pods)]
            self._regretted = spent if len(spent) < _CORRECTIONS else []

    def _plan(self, within: Mask | None, *, by_sums: bool = False) -> Plan | None:
        if not self._make_room_in_quota(by_sums=by_sums):
            return None
        seated = place_gang(self._finder, self._gang, within, self._seat)
        if isinstance(seated, Rejection):
            return None
        # One member's victims, or the quota's, may have become needless through another's.
        taken = self._victims.taken()
        for bundle in reversed(taken) if len(taken) > 1 or len(seated) > 1 else ():
            seated = self._reprieve(bundle, seated)
        taken = self._victims.taken()
        if owed := self._victims.owed_again(taken, self._rights.charge_of(seated)):
            self._regretted = owed
            return None
        at_work = (each for each in taken if each.ground is not Ground.IDLE)
        if any(self._rights.could_claim_seats(each.pods, seated) for each in at_work):
            return None
        needs_guarantee = any(
            each.straddles or (each.ground is Ground.GUARANTEE and each.rank.priority >= self._gang.priority)
            for each in taken
        )
        if needs_guarantee and not self._rights.within_guarantee(seated):
            return None
        return Plan(redeal(self._finder, seated), taken)

    def _make_room_in_quota(self, *, by_sums: bool) -> bool:
        usage, nodes = self._cluster.ledger(Usage), self._cluster.nodes
        while breach := (breach_by_sums if by_sums else gang_breach)(self._cluster, self._gang):
            if not breach.curable:
                return False
            self._victims.before_another()
            self._rights.contested.add(breach.resource)
            useful = (
                pod
                for pod in self._victims.candidates()
                if breach.resource in usage.charges.get(pod.uid, ())
                and breach.counts(usage.tree, pod.namespace)
            )
            bundles = (self._victims.bundle_for(pod, nodes.states[pod.node].node) for pod in useful)
            if (bundle := next(filter(None, bundles), None)) is None:
                self._note_dead_end()
                return False
            self._victims.take(bundle, "")
        return True

    def _seat(self, pod: Pod, within: Mask | None, favour: Favour | None) -> Seat | Rejection:
        # A rejection costs more than a count, and a large gang would get the same for each member.
        if pod.shape not in self._short or self._finder.room(pod)[... if within is None else within].any():
            seat = self._finder.best_seat(pod, within, favour)
            if isinstance(seat, Seat) or not seat.evictions_may_help:
                return seat
            self._short.add(pod.shape)
        if (best := self._best_option(pod, within, favour)) is None:
            self._note_dead_end()
            return self._finder.best_seat(pod, within, favour)
        for bundle in () if best.taken else best.victims:
            self._victims.take(bundle, best.state.name)
        return self._finder.seat_on(pod, best.state.name) or self._finder.explain(pod, within)

    def _best_option(self, pod: Pod, within: Mask | None, favour: Favour | None) -> _Option | None:
        """A node is tried only while, at the least that it could cost, it would be the one chosen."""
        members, victims = self._cluster.ledger(Members), self._victims
        victims.before_another()
        untried = (
            _Option(least_cost(members, victims, state, pod.shape), state, ())
            for state in self._promising_nodes(pod, within)
        )
        options = list(islice(untried, self._compared))
        while options:
            best = self._choose(pod, options, favour)
            if best.victims:
                return best
            options = [each for each in options if each is not best]
            if option := self._cheapest_on(pod, best.state, best.cost) or next(untried, None):
                if option.taken:
                    return option
                options.append(option)
        return None

    def _choose(self, pod: Pod, options: list[_Option], favour: Favour | None) -> _Option:
        """A gang's closeness or a replica's spread outweighs the victims' age, and nothing else."""
        harm = min(option.cost[:-2] for option in options)
        options = [option for option in options if option.cost[:-2] == harm]
        if (favour or self._finder.spreads(pod)) and len(options) > 1:
            self._cluster.nodes.refresh()
            among = np.array([option.state.row for option in options])
            rows = self._finder.least_crowded(pod, favour(among) if favour else among).tolist()
            options = [option for option in options if option.state.row in rows]
        return min(options, key=lambda option: (option.cost, option.state.name))

    def _promising_nodes(self, pod: Pod, within: Mask | None) -> Iterator[NodeState]:
        """Each node as soon as its candidates, taken in order, add up to what the pod lacks there."""
        allowed = self._finder.suitable(pod) if within is None else self._finder.suitable(pod) & within
        states = self._cluster.nodes.states
        shortfalls: dict[str, Shortfall | None] = {}
        for victim in self._victims.candidates():
            if victim.node not in shortfalls:
                state = states[victim.node]
                shortfalls[victim.node] = self._shortfall(state, pod.shape) if allowed[state.row] else None
            if (shortfall := shortfalls[victim.node]) and shortfall.is_met_with(victim):
                shortfalls[victim.node] = None
                yield states[victim.node]

    def _shortfall(self, state: NodeState, shape: Shape) -> Shortfall:
        """Each member goes through much the same nodes."""
        stamp, known = self._cluster.nodes.changed_at[state.row], self._shortfalls.get((state, shape))
        if known is None or known[0] != stamp:
            known = self._shortfalls[state, shape] = stamp, Shortfall(state, shape, self._victims.cards_of)
        return known[1].anew()

    def _cheapest_on(self, pod: Pod, state: NodeState, least: Cost = ()) -> _Option | None:
        """Victims that cost no more than the `least` can't be bettered, and stay off the cluster."""
        candidates = self._victims.among(state.pods.values())
        first = self._evict_until_it_fits(pod, state, candidates, self._victims.rank, least=least)
        if first and first.taken:
            return first
        if first is None and not self._victims.over_budget and not self._cluster.catalog.all(Quota):
            # Without limits on the whole set, no other order can do better than taking them all.
            return None
        options = [first]
        if first is None or (_may_do_with_fewer(pod, first) and not _are_one_gang(first, candidates)):
            options += [
                self._evict_until_it_fits(pod, state, candidates, key) for key in self._orders(pod, state)
            ]
        if self._rights.is_last_resort and not any(options) and any(map(self._victims.is_member, candidates)):
            # A spare member may lie within the guarantee, in a gang that straddles it.
            return self._evict_until_it_fits(pod, state, candidates, self._victims.rank, whole=True)
        return min(filter(None, options), key=lambda option: option.cost, default=None)

    def _orders(self, pod: Pod, state: NodeState) -> Iterator[Callable[[Pod], Any]]:
        """Other orders that may need fewer victims: the most useful first, and for a share, card by card."""
        rank, wanted = self._victims.rank, pod.shape.requests
        short = {name: n - state.free(name) for name, n in wanted.items() if n > state.free(name)}

        def use(victim: Pod) -> float:
            freed = sum(min(1, victim.shape.requests.get(name, 0) / n) for name, n in short.items())
            return freed / len(self._cluster.ledger(Members).of(victim.group) or [victim])

        yield lambda victim: (rank(victim)[:4], -use(victim), rank(victim))
        if self._rights.is_last_resort:
            # One large borrower may do, where the smaller ones would lie within the guarantee without it.
            yield lambda victim: (-self._size_with_gang(victim), rank(victim))
            yield lambda victim: (self._size_with_gang(victim), rank(victim))
        if pod.shape.gpus and not _takes_every_card(pod, state):
            charges = {victim.uid: card_charges(victim) for victim in state.pods.values()}
            shared = {
                uuid for each in charges.values() for uuid, (_, percent) in each.items() if percent < 100
            }
            for uuid in sorted(shared):
                on_card = {uid: each[uuid][0] for uid, each in charges.items() if uuid in each}

                def card_first(victim: Pod, on_card: Mapping[str, int] = on_card) -> Any:
                    return (
                        victim.uid not in on_card,
                        rank(victim)[:4],
                        -on_card.get(victim.uid, 0),
                        rank(victim),
                    )

                yield card_first

    def _size_with_gang(self, victim: Pod) -> int:
        alone = is_spare(self._cluster, victim)
        charge = self._rights.charge_of(
            [victim] if alone else self._cluster.ledger(Members).holders(victim.group)
        )
        return charge.get(names.GPU, 0) or sum(charge.values())

    def _evict_until_it_fits(
        self,
        pod: Pod,
        state: NodeState,
        candidates: Sequence[Pod],
        order: Callable[[Pod], Any],
        *,
        whole: bool = False,
        least: Cost = (),
    ) -> _Option | None:
        bundles = self._victims.bundles_on(state, candidates, order, whole=whole)
        mine: list[Bundle] = []
        with self._cluster.transaction() as eviction:
            while not mine or self._finder.seat_on(pod, state.name) is None:
                if (bundle := next(bundles, None)) is None:
                    return None
                self._victims.take(bundle, state.name)
                mine.append(bundle)
            for bundle in mine[-2::-1]:
                if _takes_every_card(pod, state) and _on_cards(bundle, state):
                    continue
                with self._cluster.transaction() as trial:
                    if self._victims.put_back(bundle) and self._finder.seat_on(pod, state.name):
                        mine.remove(bundle)
                        trial.commit()
            if self._rights.is_last_resort and self._victims.owed_again(
                mine, self._rights.ask_on(state.node)
            ):
                return None
            cost = cost_of(mine)
            # A quota's share falls with each victim. A large gang goes by it as it was before the node's.
            if cost == least or (
                self._gang.size >= _LARGE_GANG and but_for_share(cost) == but_for_share(least)
            ):
                eviction.commit()
                return _Option(cost, state, mine, taken=True)
        return _Option(cost, state, mine)

    def _reprieve(self, bundle: Bundle, seated: list[Pod]) -> list[Pod]:
        """Put the victims back if the gang keeps its nodes without them. Returns the gang's seats."""
        nodes = {pod.node for pod in bundle.pods}
        states = self._cluster.nodes.states
        with self._cluster.transaction() as trial:
            beside = [pod for pod in seated if pod.node in nodes]
            for pod in beside:
                self._cluster.drop(pod.uid)
            if not self._victims.put_back(bundle):
                return seated
            if not all(states[pod.node].might_take(pod.shape) for pod in beside):
                return seated
            moved = {pod.uid: pod for pod in seated if pod.node in nodes or pod.uid in self._told_apart}
            for uid in moved:
                self._cluster.drop(uid)
            for uid, pod in moved.items():
                if (seat := self._finder.seat_on(pod, pod.node)) is None:
                    return seated
                moved[uid] = trial.assign(pod, seat)
            again = [moved.get(pod.uid, pod) for pod in seated]
            if passes_a_limit(self._cluster, again):
                return seated
            trial.commit()
            return again


def _takes_every_card(pod: Pod, state: NodeState) -> bool:
    return 0 < len(state.layout.cards) <= whole_cards_at_once(pod.shape)


def _on_cards(bundle: Bundle, state: NodeState) -> bool:
    return any(each.node == state.name and card_charges(each) for each in bundle.pods)


def _may_do_with_fewer(pod: Pod, option: _Option) -> bool:
    if _takes_every_card(pod, option.state) and all(_on_cards(each, option.state) for each in option.victims):
        return False
    return sum(len(bundle.pods) for bundle in option.victims) > 1


def _are_one_gang(option: _Option, candidates: Sequence[Pod]) -> bool:
    """Then every order takes the same."""
    alone = len(option.victims) == 1 and option.victims[0].whole_gang
    return alone and len({(each.group, each.role, each.held) for each in candidates}) == 1


def _size(bundle: Bundle) -> int:
    return bundle.charge.get(names.GPU, 0) or sum(bundle.charge.values())
