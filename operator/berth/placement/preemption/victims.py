"""Taking victims off the cluster inside a trial: in what order, and who must go with whom."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

from berth.placement.gangs.gang import SLICE, Gang
from berth.placement.gangs.groups import Group, Members, is_spare
from berth.placement.model import Node, Pod, Shape, key_of
from berth.placement.preemption.budgets import affordable
from berth.placement.preemption.far_members import AllMustGo, FarMembers
from berth.placement.preemption.idle import idle_victims
from berth.placement.preemption.placed import Placed
from berth.placement.preemption.rights import Rights
from berth.placement.preemption.shields import Shields
from berth.placement.quotas.charges import total
from berth.placement.quotas.order import Ground
from berth.placement.quotas.units import Amounts
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import NodeState, card_charges

# Memory and percent by card.
CardCharges = Mapping[str, tuple[int, int]]


class Rank(NamedTuple):
    """Lower goes first."""

    # Giving up room that is only held costs nothing.
    running: bool
    # Infinitely low for idle work.
    inverse_share: float
    priority: int
    # False for a gang's member beyond its minimum.
    essential: bool
    inverse_start: float
    inverse_creation: float


class Bundle(NamedTuple):
    """One pod, or a whole gang."""

    pods: tuple[Pod, ...]
    whole_gang: bool
    ground: Ground
    rank: Rank
    charge: Amounts
    # It takes its quota below the `min`, and so is the last to be chosen.
    straddles: bool


class Restraints(NamedTuple):
    # Evictions that are under way, which the budgets may not show yet.
    in_flight: Sequence[Pod] = ()
    # Pods whose eviction was refused, by uid, and when to try again.
    spared: Mapping[str, float] = {}
    # Pods that have a seat and whose bind has not been sent, so that it costs nothing to take it back.
    unsent: Container[str] = ()


class Victims:
    def __init__(self, cluster: Cluster, gang: Gang, rights: Rights, restraints: Restraints) -> None:
        self._cluster = cluster
        self._rights = rights
        self._restraints = restraints
        self._own = {pod.uid for pod in gang.pods}
        self._own_groups = gang.groups.keys()
        # By first pod, in order of eviction. A rollback is unseen, so the cluster says which are still out.
        self._stack: dict[str, Bundle] = {}
        self._classes = {
            key: list(pods.values())
            for key, pods in cluster.ledger(Placed).staying.items()
            if rights.may_touch(*key)
        }
        self._idle = idle_victims(cluster, gang)
        self._sorted: set[tuple[str, int]] = set()
        self._cards: dict[str, CardCharges] = {}
        self._shields = Shields(cluster)
        self._elastic: dict[Hashable, bool] = {}
        self._elastic_as_of = -1
        self._leaves_far_members = False
        # The first pod of each gang that has been taken without its far members.
        self._in_part: set[str] = set()
        self.over_budget = False
        # Those that turned out to lie within their guarantee once the others had gone.
        self.protected = frozenset[str]()

    def __bool__(self) -> bool:
        return bool(self._classes or self._idle)

    def by_shape(self) -> Counter[Shape]:
        """All that may be candidates."""
        return Counter([pod.shape for pods in (self._idle.values(), *self._classes.values()) for pod in pods])

    def cards_of(self, pod: Pod) -> CardCharges:
        if pod.uid in self._own:
            return card_charges(pod)
        if (cards := self._cards.get(pod.uid)) is None:
            cards = self._cards[pod.uid] = card_charges(pod)
        return cards

    def taken(self) -> list[Bundle]:
        return [bundle for uid, bundle in self._stack.items() if uid not in self._cluster.pods]

    def candidates(self) -> Iterator[Pod]:
        """Every pod that may be a victim, lowest rank first."""

        def standing(key: tuple[str, int]) -> tuple[float, int]:
            return -self._rights.share_of(key[0]), key[1]

        yield from (
            pod for pod in sorted(self._idle.values(), key=self.rank) if pod.uid in self._cluster.pods
        )
        for _, keys in groupby(sorted(self._classes, key=standing), standing):
            for pod in heapq.merge(*map(self._in_order, keys), key=self._order_in_class):
                if pod.uid in self._cluster.pods and pod.uid not in self._idle:
                    yield pod

    def _in_order(self, key: tuple[str, int]) -> list[Pod]:
        if key not in self._sorted:
            self._sorted.add(key)
            self._classes[key].sort(key=self._order_in_class)
        return self._classes[key]

    def _order_in_class(self, pod: Pod) -> tuple[bool, bool, float, float, str]:
        if pod.held or self._restraints.unsent:
            return self._is_running(pod), not self._is_elastic(pod), -pod.started, -pod.created, pod.name
        return True, not self._is_elastic(pod), -pod.started, -pod.created, pod.name

    def _is_running(self, pod: Pod) -> bool:
        """A seat of a gang that has members goes only together with them."""
        if pod.uid in self._restraints.unsent:
            return False
        return not pod.held or (
            bool(self._cluster.ledger(Members).of(pod.group)) and not self._is_elastic(pod)
        )

    def _is_tentative(self, pod: Pod) -> bool:
        """A further pod that is only about to get its room makes no straddler of its gang."""
        return (pod.held or pod.uid in self._restraints.unsent) and self._is_elastic(pod)

    def _is_elastic(self, pod: Pod) -> bool:
        if not (group := pod.group):
            return False
        # A large gang's members are ranked all at once, and those of a role are all spare or none.
        if self._elastic_as_of != self._cluster.nodes.clock:
            self._elastic, self._elastic_as_of = {}, self._cluster.nodes.clock
        if (like := (group, pod.role, pod.held, pod.stand_in, pod.leaving)) not in self._elastic:
            self._elastic[like] = is_spare(self._cluster, pod)
        return self._elastic[like]

    def is_member(self, pod: Pod) -> bool:
        return self._cluster.catalog.get(Group, pod.group) is not None

    def among(self, pods: Iterable[Pod]) -> list[Pod]:
        touchable = (
            pod for pod in pods if (pod.namespace, pod.priority) in self._classes or pod.uid in self._idle
        )
        return list(filter(self._may_go, touchable))

    def _may_go(self, pod: Pod) -> bool:
        if pod.uid in self._own or pod.group in self._own_groups or pod.uid in self._restraints.spared:
            return False
        return pod.uid not in self.protected and not self._shields.cover(pod)

    def _all_may_go(self, pods: Sequence[Pod]) -> bool:
        """For one pod or one gang, whose members differ only in their marks and in being spared."""
        spared, protected = self._restraints.spared, self.protected
        special = [pod for pod in pods if pod.uid in spared or pod.uid in protected or not pod.preemptible]
        return all(map(self._may_go, (pods[0], *special)))

    def rank(self, pod: Pod) -> Rank:
        share = math.inf if pod.uid in self._idle else self._rights.share_of(pod.namespace)
        return Rank(
            self._is_running(pod), -share, pod.priority, not self._is_elastic(pod), -pod.started, -pod.created
        )

    def bundles_on(
        self, state: NodeState, candidates: Sequence[Pod], order: Callable[[Pod], Any], *, whole: bool
    ) -> Iterator[Bundle]:
        """The caller takes each before it asks for the next. `order` reads `rank`, which that may change."""
        left = list(candidates)
        namespaces = {pod.namespace for pod in left}
        sorted_for: list[int] | None = None
        while left:
            shares = [self._rights.share_of(namespace) for namespace in namespaces]
            if (places := list(map(sorted(shares).index, shares))) != sorted_for:
                left.sort(key=order, reverse=True)
                sorted_for = places
            pod = left.pop()
            if pod.uid in state.pods and (bundle := self.bundle_for(pod, state.node, whole=whole)):
                yield bundle
                if pod.group:
                    # The rest of its gang may no longer be spare.
                    sorted_for = None

    def bundle_for(self, pod: Pod, node: Node | None, *, whole: bool = False) -> Bundle | None:
        """What evicting this pod comes to, if it is allowed. With `whole` no member goes alone."""
        whole = (whole and self.is_member(pod)) or not is_spare(self._cluster, pod)
        pods = tuple(self._cluster.ledger(Members).holders(pod.group)) if whole else (pod,)
        if whole and self._rights.is_last_resort and any(map(self._is_tentative, pods)):
            return None
        if not self._all_may_go(pods) or (ground := self._ground(pods, node)) is None:
            return None
        if not affordable(self._cluster.catalog, pods, self._gone_before()):
            self.over_budget = True
            return None
        charge = self._rights.charge_of(pods)
        running = not all(each.held or each.uid in self._restraints.unsent for each in pods)
        rank = self.rank(pod)._replace(running=running, priority=max(each.priority for each in pods))
        if ground is Ground.IDLE:
            return Bundle(pods, whole, ground, rank, charge, straddles=False)
        rank = rank._replace(inverse_share=-self._rights.share_of(pod.namespace))
        return Bundle(pods, whole, ground, rank, charge, self._rights.straddles(pods, charge))

    def _ground(self, pods: Sequence[Pod], node: Node | None) -> Ground | None:
        """A pod that has joined a claim is charged nothing for it, and yet keeps its devices from others."""
        if self._idle and self._are_idle(pods):
            return self._rights.ground_against_idle(pods) or self._rights.ground(pods, node)
        ground, claims = self._rights.ground(pods, node), self._cluster.claims
        if ground is not None or not any(pod.joined for pod in pods):
            return ground
        keys = {key_of(pod.namespace, claim) for pod in pods for claim in pod.joined}
        together = {pod.uid: pod for pod in pods}
        together |= {uid: self._cluster.pods[uid] for key in sorted(keys) for uid in claims.of(key)}
        staying = [pod for pod in together.values() if not pod.leaving]
        return self._rights.ground(staying, node) if all(map(self._may_go, staying)) else None

    def _are_idle(self, pods: Sequence[Pod]) -> bool:
        at_work = [pod for pod in pods if pod.uid not in self._idle]
        return len(at_work) < len(pods) and not any(pod.has_cards for pod in at_work)

    def owed_again(self, bundles: Sequence[Bundle], ask: Amounts) -> list[Bundle]:
        """Those of the taken that could claim their room back. A gang's spare members count with it."""
        whole = {each.pods[0].group: each for each in self.taken() if each.whole_gang}
        # Room that a further pod was only about to get makes no borrower of those that run.
        counted = [each for each in self.taken() if each.whole_gang or each.rank.running]
        charges = {
            group: total(each.charge for each in counted if each.pods[0].group == group) for group in whole
        }
        return [
            whole.get(each.pods[0].group, each)
            for each in bundles
            if each.ground is not Ground.IDLE
            and self._rights.would_be_owed(
                each.pods[0].namespace, charges.get(each.pods[0].group, each.charge), ask
            )
        ]

    def _gone_before(self) -> Iterator[Pod]:
        yield from self._restraints.in_flight
        for bundle in self.taken():
            yield from bundle.pods

    @contextmanager
    def leaving_far_members(self) -> Iterator[None]:
        """Around trials that are all rolled back. They raise `AllMustGo` where that isn't enough."""
        self._leaves_far_members = True
        try:
            yield
        finally:
            self._leaves_far_members = False
            if self._in_part:
                self._in_part.clear()
                self._cluster.ledger(FarMembers).of.clear()

    def before_another(self) -> None:
        """Call it before looking for victims on other nodes than those so far."""
        if any(uid not in self._cluster.pods for uid in self._in_part):
            raise AllMustGo

    def _near(self, bundle: Bundle, node: str) -> list[Pod]:
        """The first, and those on this node and on one of the next for each of the claimant's pods."""
        nodes = list(dict.fromkeys([pod.node for pod in bundle.pods]))
        at, first = nodes.index(node) if node in nodes else 0, bundle.pods[0]
        wanted = {first.node, *[*nodes[at:], *nodes[:at]][: len(self._own) + 1]}
        self._in_part.add(first.uid)
        self._cluster.ledger(FarMembers).of[first.uid] = [
            pod for pod in bundle.pods if pod.node not in wanted
        ]
        return [pod for pod in bundle.pods if pod.node in wanted]

    def take(self, bundle: Bundle, node: str) -> None:
        """For a seat on that node."""
        in_part = self._leaves_far_members and len(bundle.pods) > SLICE
        # Who bears a shared claim changes with each pod that goes.
        in_part = in_part and not any(pod.resource_claims for pod in bundle.pods)
        for pod in self._near(bundle, node) if in_part else bundle.pods:
            self._stack.pop(pod.uid, None)
            self._cluster.drop(pod.uid)
        self._stack[bundle.pods[0].uid] = bundle

    def put_back(self, bundle: Bundle) -> bool:
        """False, and nothing done, for a spare member of a gang that went whole after it."""
        group = bundle.pods[0].group
        if (
            group
            and not bundle.whole_gang
            and any(each.whole_gang and each.pods[0].group == group for each in self.taken())
        ):
            return False
        for pod in bundle.pods:
            if pod.uid not in self._cluster.pods:
                self._cluster.put(pod)
        return True
