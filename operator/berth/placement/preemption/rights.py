"""Who may evict whom, by the order of rights.

Across quotas the victim must be borrowing. Each eviction must leave nobody with a right to take the room
back, or evictions would never end.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from berth.api import names
from berth.placement.gangs.gang import Gang
from berth.placement.gangs.groups import Members, is_spare
from berth.placement.model import Node, Pod, is_accelerator
from berth.placement.quotas.borrowing import PastBorrowing
from berth.placement.quotas.charges import CardKind, card_kinds, charge_on, kinds_on, total, usable
from berth.placement.quotas.limits import cheapest_members
from berth.placement.quotas.order import Ground, Right, better_right
from berth.placement.quotas.tree import OUTSIDE, Quota
from berth.placement.quotas.units import Amounts, model_of
from berth.placement.quotas.usage import Usage
from berth.placement.rejections import Rejection
from berth.placement.state.cluster import Cluster

_MARGIN = 1e-12
# Quotas arrive one by one, so for this long after a new one, a namespace without any may yet get its own.
_TREE_SETTLES_SECONDS = 5.0


class _Standing(NamedTuple):
    """Where the claimant's quotas would stand with the whole gang placed."""

    ask: Amounts
    owed: bool
    shares: Mapping[str, float]


class Rights:
    """One gang's rights. Make it before anything is evicted or placed for the gang."""

    def __init__(self, cluster: Cluster, gang: Gang, why: Rejection, now: float) -> None:
        self._usage = usage = cluster.ledger(Usage)
        self._past = cluster.ledger(PastBorrowing)
        self._tree = usage.tree
        self._cluster = cluster
        self._now = now
        self._priority = gang.priority
        self._guaranteed = gang.guaranteed
        self.quota = self._tree.leaf(gang.pods[0].namespace)
        self._path = self._tree.paths[self.quota.name]
        short = {cause.resource for cause in why.causes}
        self.contested = short | {names.GPU} if short & {names.GPU_MEMORY, names.GPU_PERCENT} else short
        members = cheapest_members(cluster, gang)
        on_nodes = card_kinds(cluster.nodes).values if self._tree.governed else []
        self._standings = {kinds: self._standing(members, kinds) for kinds in on_nodes}
        # The earliest time at which a pod that had to be passed over may go, and what it waits for.
        self.ripe_at: float | None = None
        self.delay = ""
        # As a last resort: by quota, the resources that it borrowed before any victim was taken.
        self._borrowed: dict[str, set[str]] | None = None

    @property
    def is_last_resort(self) -> bool:
        return self._borrowed is not None

    def turn_to_straddlers(self) -> bool:
        """From now on a borrower may go that takes its quota below the `min`. False if that opens nothing."""
        usage = self._usage
        if not any(standing.owed for standing in self._standings.values()):
            return False
        self._borrowed = {
            name: {each for each in self._tree.governed if usage.surplus(name, each) > 0}
            for name in self._tree.quotas
        }
        return any(
            self._tree.floor(name, names.GPU if model_of(each) else each)
            for name, over in self._borrowed.items()
            for each in over
        )

    def _standing(self, members: Sequence[Pod], kinds: tuple[CardKind, ...]) -> _Standing:
        ask = total(
            charge_on(self._tree, pod.shape, (usable(pod.shape, kinds) or kinds)[0]) for pod in members
        )
        shares = {quota.name: self._usage.share_with(quota.name, ask) for quota in self._path}
        return _Standing(ask, self._guaranteed or self._usage.is_owed(self.quota.name, ask), shares)

    def may_touch(self, namespace: str, priority: int) -> bool:
        """A quick test for a whole class of pods; `ground` has the last word."""
        leaf = self._tree.leaf(namespace)
        if leaf is self.quota or priority < self._priority:
            return priority < self._priority
        borrowing = any(self._usage.surplus(leaf.name, resource) > 0 for resource in self._tree.governed)
        mine, theirs = self._fork(leaf)
        return borrowing and any(
            standing.owed or standing.shares[mine.name] < self._usage.share(theirs[0].name)
            for standing in self._standings.values()
        )

    def share_of(self, namespace: str) -> float:
        return self._usage.share(self._tree.leaf(namespace).name) if self._tree.governed else 0

    def ground(self, victims: Sequence[Pod], node: Node | None) -> Ground | None:
        """The right to evict these pods of one namespace together, for a seat on that node."""
        leaf = self._tree.leaf(victims[0].namespace)
        lowest, priority = min(pod.priority for pod in victims), max(pod.priority for pod in victims)
        charge = self._usage.charged(victims)
        if leaf is self.quota or not charge:
            ground = better_right(Right("", False, self._priority), Right("", False, priority))
            return None if node and self._gives_up_guarantee(charge, node) else ground
        if node is None or self._tree.unsound & {leaf.name, self.quota.name}:
            return None
        standing = self._standings[kinds_on(node)]
        mine, theirs = self._fork(leaf)
        if standing.owed and (borrowed := self._borrowed) is not None:
            borrowing = all(
                self._borrows(each, charge, standing.ask, borrowed[each.name].__contains__) for each in theirs
            )
        else:
            borrowing = all(self._can_spare(quota, charge, standing.ask) for quota in theirs)
        # Against other borrowers its guarantee covers its most important pods, which would evict the rest.
        covered = self._usage.used_below(leaf.name, lowest) if borrowing and not standing.owed else {}
        if not borrowing or (covered and not self._can_spare(leaf, charge, standing.ask, covered)):
            return None
        fairer = (
            priority == self._priority
            and not standing.owed
            and self._is_fairer(standing, mine, theirs, charge)
        )
        claimant = Right(self.quota.name, standing.owed, self._priority)
        ground = better_right(claimant, Right(leaf.name, False, priority, share=float(fairer)))
        return ground if ground and self._is_ripe(victims, leaf, ground) else None

    def ground_against_idle(self, victims: Sequence[Pod]) -> Ground | None:
        """Neither a guarantee nor a priority keeps idle cards, but `minRuntimeSeconds` does."""
        leaf = self._tree.leaf(victims[0].namespace)
        if leaf is not self.quota and (
            self.quota.name in self._tree.unsound or not self._is_ripe(victims, leaf)
        ):
            return None
        claimant = Right(self.quota.name, self._guaranteed, self._priority)
        return better_right(claimant, Right(leaf.name, True, victims[0].priority, idle=True))

    def ends_borrowing(self, victims: Sequence[Pod]) -> bool:
        """Whether the victims so far have brought one of the quotas of these down to its `min`."""
        leaf, borrowed = self._tree.leaf(victims[0].namespace), self._borrowed or {}
        return leaf is not self.quota and any(
            self._usage.floor(quota.name, each) and self._usage.surplus(quota.name, each) <= 0
            for quota in self._fork(leaf)[1]
            for each in borrowed.get(quota.name, ())
        )

    def straddles(self, victims: Sequence[Pod], charge: Amounts) -> bool:
        """Whether their quota would be left below its `min` without these placed pods."""
        leaf = self._tree.leaf(victims[0].namespace)
        return self.is_last_resort and leaf is not self.quota and not self._can_spare(leaf, charge, charge)

    def _gives_up_guarantee(self, charge: Amounts, node: Node) -> bool:
        """Whether a borrower would replace pods of its own quota that stay owed.

        They would reclaim from a third party, which could then evict the borrower, and so on for ever.
        """
        if not charge:
            return False
        usage, name, ask = self._usage, self.quota.name, self._standings[kinds_on(node)].ask
        victims_owed = usage.is_owed(name, {each: ask.get(each, 0) for each in charge})
        return victims_owed and not usage.is_owed(
            name, {each: n - charge.get(each, 0) for each, n in ask.items()}
        )

    def _is_ripe(self, victims: Sequence[Pod], leaf: Quota, ground: Ground = Ground.GUARANTEE) -> bool:
        waits = []
        if ground is Ground.FAIR_SHARE:
            cause = "its quota has borrowed more lately than those with a larger share"
            waits.append((self._past.level_at(self.quota.name, leaf.name), cause))
        if min_runtime := max(quota.min_runtime for quota in self._tree.paths[leaf.name]):
            cause = "pods that it could reclaim have not had their quota's minRuntimeSeconds"
            waits += [(pod.started + min_runtime, cause) for pod in victims if pod.started]
        if OUTSIDE in (leaf, self.quota):
            cause = "it evicts nothing while quotas are still being created"
            waits.append((self._tree.last_created + _TREE_SETTLES_SECONDS, cause))
        ripe_at, cause = max(waits, default=(self._now, ""))
        if self._now < ripe_at < (self.ripe_at or float("inf")):
            self.ripe_at, self.delay = ripe_at, cause
        return ripe_at <= self._now

    def exposed_from(self, own: Sequence[Pod]) -> float | None:
        """When a quota that is owed the like may reclaim these placed pods of the gang's quota, if ever."""
        charge = self._usage.charged(own)
        if not charge or self.quota.name in self._tree.unsound:
            return None
        if self._usage.is_within(self.quota.name, charge):
            return None
        return self._now if self._is_ripe(own, self.quota) else self.ripe_at

    def charge_of(self, placed: Sequence[Pod]) -> Amounts:
        return self._usage.charged(placed)

    def ask_on(self, node: Node | None) -> Amounts:
        return self._standings[kinds_on(node)].ask if node and self._standings else {}

    def within_guarantee(self, seated: Sequence[Pod]) -> bool:
        """Whether the gang is, on the cards that it really got. They may be of several models."""
        if not is_spare(self._cluster, seated[0]):
            # A replacement stands or falls with the members that it joins.
            members = self._cluster.ledger(Members).of(seated[0].group)
            seated = [*seated, *(members[uid] for uid in members.keys() - {pod.uid for pod in seated})]
        return self._usage.is_within(self.quota.name, self.charge_of(seated))

    def would_be_owed(self, namespace: str, charge: Amounts, ask: Amounts) -> bool:
        """Whether a victim that is off the cluster, with all the others, could claim its room back."""
        leaf, usage = self._tree.leaf(namespace), self._usage
        if leaf is self.quota or not charge:
            return False
        if usage.is_owed(leaf.name, charge):
            return True

        def would_borrow(quota: Quota) -> bool:
            return self._borrows(
                quota, charge, ask, lambda each: usage.surplus(quota.name, each) + charge[each] > 0
            )

        return self.is_last_resort and not all(map(would_borrow, self._fork(leaf)[1]))

    def could_claim_seats(self, victims: Sequence[Pod], seated: Sequence[Pod]) -> bool:
        """Whether victims that borrow one model are owed another, on which the gang would borrow."""
        tree, leaf = self._tree, self._tree.leaf(victims[0].namespace)
        if not tree.models or leaf is self.quota or self.within_guarantee(seated):
            return False
        nodes = filter(None, (self._cluster.nodes.states[pod.node].node for pod in seated if pod.has_cards))
        return any(
            self._usage.is_owed(leaf.name, total(charge_on(tree, pod.shape, kind) for pod in victims))
            for kind in {kind for node in nodes for kind in kinds_on(node)}
            if all(usable(pod.shape, [kind]) for pod in victims)
        )

    def _fork(self, leaf: Quota) -> tuple[Quota, Sequence[Quota]]:
        """Below the lowest common ancestor: the claimant's branch, and the path down to the other leaf."""
        theirs = self._tree.paths[leaf.name]
        shortest = min(len(theirs), len(self._path)) - 1
        depth = next((at for at in range(shortest) if theirs[at] is not self._path[at]), shortest)
        return self._path[depth], theirs[depth:]

    def _can_spare(
        self, quota: Quota, charge: Amounts, ask: Amounts, ignored: Mapping[str, int] = {}
    ) -> bool:
        def whole(resource: str) -> bool:
            return self._usage.surplus(quota.name, resource) - ignored.get(resource, 0) >= charge[resource]

        return self._borrows(quota, charge, ask, whole)

    def _borrows(self, quota: Quota, charge: Amounts, ask: Amounts, is_over: Callable[[str], bool]) -> bool:
        """Whether the charge is over the quota's `min` in a resource that counts against this ask."""
        judged = self._usage.judged(quota.name, charge)
        spare = set(filter(is_over, judged))
        if any(map(model_of, spare if self.is_last_resort else spare & ask.keys())):
            # It is on a model that is promised to others, and can be owed other cards instead.
            return True
        if any(is_accelerator(each) and each in ask and each not in spare for each in judged):
            return False
        deciding = self.contested.intersection(judged) or judged
        return not deciding or not spare.isdisjoint(deciding)

    def _is_fairer(self, standing: _Standing, mine: Quota, theirs: Sequence[Quota], charge: Amounts) -> bool:
        pairs = [(mine, theirs[0])]
        if not standing.shares[mine.name]:
            # A sibling's idle guarantee gives first call on free room, but evicts only to an even split.
            pairs.append((self.quota, theirs[-1]))
        return bool(standing.ask) and all(
            standing.shares[claimant.name] < self._usage.share(victim.name) - _MARGIN
            and standing.shares[claimant.name] <= self._usage.share_with(victim.name, charge, -1) + _MARGIN
            for claimant, victim in pairs
        )
