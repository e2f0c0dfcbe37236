"""Whether their quotas let sleepers start, and whether they may have a right to evict anyone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berth.placement.model import Pod
from berth.placement.pending.news import NodeNews
from berth.placement.pending.slots import widen
from berth.placement.preemption.placed import Placed
from berth.placement.quotas.charges import charge_of
from berth.placement.quotas.units import model_of
from berth.placement.quotas.usage import Usage
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import LARGEST, Floats, Ints, Mask, Rows, clamp

_NO_LIMIT = 2 * LARGEST


class Moved(NamedTuple):
    # Whether any quota's use has changed, and whether any has fallen.
    use: bool
    freed: bool
    # The rows with pods of a quota that has begun or ceased to borrow.
    rows: set[int]


class Prospects(NamedTuple):
    """By sleeper. Only False is final."""

    within_limit: Mask
    # It may evict pods of a lower priority; borrowers of any priority.
    by_priority: Mask
    from_borrowers: Mask
    # It asks no more than the limit.
    curable: Mask


class Standings:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._usage = cluster.ledger(Usage)
        self.tree = tree = self._usage.tree
        self._at = {name: at for at, name in enumerate(tree.quotas)}
        self._resources = sorted(tree.governed) or [""]
        # By resource and quota.
        self._used: Ints = np.zeros((len(self._resources), len(self._at)), np.int64)
        self._leaving, self._surplus = self._used.copy(), self._used.copy()
        self._shares: Floats = np.zeros(len(self._at))
        self._weights = np.array([each.weight for each in tree.quotas.values()])
        # A root has one past the last quota.
        self._parents = np.array(
            [
                self._at[tree.paths[name][-2].name] if len(tree.paths[name]) > 1 else len(self._at)
                for name in self._at
            ]
        )
        self.borrowers: set[str] = set()
        # Of the pods that could be evicted at all: how many have each priority, and the lowest in each leaf.
        self._priorities: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._all_priorities: Counter[int] = Counter()
        self._lowest: Ints = np.full(len(self._at), LARGEST)
        for (namespace, priority), pods in cluster.ledger(Placed).staying.items():
            self._count(namespace, priority, len(pods))
        self._read(self._at)
        # By sleeper.
        self._priority: Ints = np.zeros(0, np.int64)
        self.leaf: Rows = np.zeros(0, np.intp)
        self._ask: Ints = np.zeros((len(self._resources), 0), np.int64)
        self._judged: Mask = np.zeros(self._ask.shape, np.bool_)
        self._may_be_owed: Mask = np.zeros(0, np.bool_)
        # The `max` in its way: the resource and the quota, and how far the use must fall.
        self._limit: Rows = np.zeros((2, 0), np.intp)
        self._most: Ints = np.zeros(0, np.int64)
        self._limit_is_own: Mask = np.zeros(0, np.bool_)
        self._prospects: Prospects | None = None

    def widen(self, size: int) -> None:
        columns = "_priority", "leaf", "_ask", "_judged", "_may_be_owed", "_limit", "_most", "_limit_is_own"
        widen(self, size, *columns)

    def add(self, slot: int, namespace: str, priority: int, ask: Mapping[str, int]) -> bool:
        """`ask` is the least that it can cost. Says whether a `max` is in its way."""
        tree, leaf = self.tree, self.tree.leaf(namespace)
        self._prospects = None
        self._priority[slot], self.leaf[slot] = priority, self._at[leaf.name]
        self._most[slot], self._limit_is_own[slot] = _NO_LIMIT, False
        if not tree.governed:
            return False
        judged = self._usage.judged(leaf.name, ask)
        self._ask[:, slot] = [clamp(ask.get(each, 0)) for each in self._resources]
        # Guarantees of models and instances aren't a matter of one sum each.
        plain = not (tree.models or tree.promised_instances)
        self._judged[:, slot] = [plain and each in judged for each in self._resources]
        self._may_be_owed[slot] = bool(judged) or not plain
        for name in reversed(tree.charged_to(namespace)):
            for resource, limit in tree.quotas[name].max.items():
                if (asked := ask.get(resource, 0)) and self._usage.used[name][resource] + asked > limit:
                    self._limit[:, slot] = self._resources.index(resource), self._at[name]
                    self._most[slot] = clamp(limit - asked)
                    own = name == leaf.name and not tree.children.get(name)
                    self._limit_is_own[slot] = own and all(
                        tree.leaf(each) is leaf for each in leaf.namespaces
                    )
                    return True
        return False

    def next_priority(self, priority: int) -> int:
        """The highest with the same placed pods below it."""
        return min((each for each in self._all_priorities if each >= priority), default=LARGEST)

    def follow(self, news: Sequence[NodeNews]) -> Moved:
        tree, changed, freed = self.tree, set[str](), False
        for each in news:
            for pods, node, sign in ((each.gone, each.before, -1), (each.come, each.node, 1)):
                for pod in pods:
                    if pod.ours and not pod.leaving:
                        self._count(pod.namespace, pod.priority, sign)
                    if tree.governed and charge_of(tree, pod, node):
                        changed.update(tree.charged_to(pod.namespace))
                        freed |= sign < 0
        if tree.governed and any(each.rebuilt for each in news):
            changed, freed = set(self._at), True
        if not changed:
            return Moved(use=False, freed=False, rows=set())
        turned, states = self._read(changed), self._cluster.nodes.states
        rows = {
            states[pod.node].row
            for (namespace, _), pods in (self._cluster.ledger(Placed).staying.items() if turned else ())
            if tree.leaf(namespace).name in turned
            for pod in pods.values()
        }
        return Moved(use=True, freed=freed, rows=rows)

    def borrows(self, pod: Pod) -> bool:
        return self.tree.leaf(pod.namespace).name in self.borrowers

    def prospects(self) -> Prospects:
        if self._prospects is None:
            limit = self._limit[0], self._limit[1]
            used = self._used[limit]
            soon, curable = used - self._leaving[limit] <= self._most, self._most >= 0
            # Under its own leaf's `max`, only the leaf's own pods make room.
            by_anyone = soon | (curable & ~self._limit_is_own)
            lowest = np.where(by_anyone, self._lowest.min(), self._lowest[self.leaf])
            reclaims = by_anyone & self._outranks_borrowers() if self.borrowers else np.zeros_like(soon)
            self._prospects = Prospects(
                used <= self._most, curable & (lowest < self._priority), reclaims, curable
            )
        return self._prospects

    def _outranks_borrowers(self) -> Mask:
        """By a guarantee, or by a smaller share of what is lent."""
        # Rights are judged as they will be once the terminating pods have gone.
        surplus = (self._surplus - self._leaving)[:, self.leaf] + self._ask
        owed = self._may_be_owed & ~(self._judged & (surplus > 0)).any(axis=0)
        capacities = [0 if model_of(each) else self._usage.capacity(each) for each in self._resources]
        sizes = np.array([each or np.inf for each in capacities], np.float64)[:, None]
        share = np.maximum(0, (surplus / sizes).max(axis=0)) / self._weights[self.leaf]
        # Against a quota of another branch, its own branch's share decides.
        borrowing, parent = np.append(self._shares > 0, False), self._parents[self.leaf]
        siblings = np.bincount(self._parents[borrowing[:-1]], minlength=len(borrowing))
        in_branch = (parent < len(self._at)) & (borrowing.sum() > siblings[parent] + borrowing[parent])
        outranks: Mask = owed | in_branch | (share < self._shares.max())
        return outranks

    def _count(self, namespace: str, priority: int, change: int) -> None:
        leaf = self.tree.leaf(namespace).name
        for counts in (self._priorities[leaf], self._all_priorities):
            counts[priority] += change
            if not counts[priority]:
                del counts[priority]
        lowest = min(self._priorities[leaf], default=LARGEST)
        if self._lowest[self._at[leaf]] != lowest:
            self._lowest[self._at[leaf]], self._prospects = lowest, None

    def _read(self, quotas: Iterable[str]) -> set[str]:
        """Returns those that have begun or ceased to borrow."""
        usage, turned = self._usage, set()
        self._prospects = None
        leaving: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for uid, pod in self._cluster.ledger(Placed).leaving.items():
            for name in self.tree.charged_to(pod.namespace) if uid in usage.charges else ():
                leaving[name].update(usage.charges[uid])
        for name in quotas if self.tree.governed else ():
            at, surplus = self._at[name], [clamp(usage.surplus(name, each)) for each in self._resources]
            self._used[:, at] = [clamp(usage.used[name][each]) for each in self._resources]
            self._leaving[:, at] = [clamp(leaving[name][each]) for each in self._resources]
            self._surplus[:, at], self._shares[at] = surplus, usage.share(name)
            if (max(surplus) > 0) != (name in self.borrowers):
                turned.add(name)
        self.borrowers ^= turned
        return turned
