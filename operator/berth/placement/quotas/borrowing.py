"""What each quota has borrowed lately. With `fairShare.lending`, those that borrowed least go first."""

import math
from bisect import bisect_left

from msgspec import structs

from berth.api import names
from berth.placement.model import Pod
from berth.placement.model.fair_share import FadingUse, FairShare
from berth.placement.quotas.tree import OUTSIDE, tree_of
from berth.placement.quotas.units import CARD, Amounts, model_of
from berth.placement.quotas.usage import Usage
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState

# After this many half-lives, only the present rates matter.
_HALF_LIVES = 20


def borrowed_by(usage: Usage, name: str) -> Amounts:
    """What the quota's bound pods use above its `min`."""
    tree, held = usage.tree, usage.held[name]
    above = {
        resource: usage.surplus(name, resource) - held[resource]
        for resource in usage.used[name]
        # A model that is only capped is part of the GPUs, and not borrowed on its own.
        if resource in tree.promised or not model_of(resource)
    }
    return {resource: amount for resource, amount in above.items() if amount > 0}


class PastBorrowing(Ledger):
    """It moves only in `advance`, so no trial changes it."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.settings = FairShare()
        self._now = 0
        self._accounts: dict[str, FadingUse] = {}
        # With other quotas or other nodes, any rate may differ.
        self._as_of: tuple[Usage, int] | None = None
        self._touched: set[str] = set()
        self._paths: dict[str, tuple[float, ...]] = {}
        self._levels: dict[tuple[str, str], float] = {}

    def add(self, pod: Pod, node: NodeState) -> None:
        self._touched.add(pod.namespace)

    def remove(self, pod: Pod, node: NodeState) -> None:
        self._touched.add(pod.namespace)

    def started(self, before: Pod, pod: Pod, node: NodeState) -> None:
        pass

    def of(self, name: str) -> FadingUse:
        """In the units of quotas, times seconds."""
        return self._accounts.get(name) or FadingUse(self.settings.half_life)

    def restore(self, name: str, stored: FadingUse) -> None:
        """Its rates count until the next `advance`, since nobody saw when they ended."""
        self._accounts[name] = structs.replace(stored, half_life=self.settings.half_life)
        self._as_of = None

    def copy_to(self, cluster: Cluster) -> "PastBorrowing":
        twin = cluster.ledger(PastBorrowing)
        twin.settings, twin._accounts = self.settings, dict(self._accounts)
        return twin

    def forget(self, name: str) -> None:
        self._accounts.pop(name, None)

    def advance(self, now: float) -> None:
        """Take up the present rates. Time goes in whole seconds, as in a status."""
        usage, nodes = self.cluster.ledger(Usage), self.cluster.nodes.last_edit
        if (usage, nodes) == self._as_of:
            if not self._touched and int(now) == self._now:
                return
            stale = {name for namespace in self._touched for name in usage.tree.charged_to(namespace)}
        else:
            stale = set(usage.tree.quotas)
        if (int(now), (usage, nodes)) != (self._now, self._as_of):
            self._now, self._as_of, self._paths, self._levels = int(now), (usage, nodes), {}, {}
        self._touched.clear()
        for name in stale:
            if (rates := borrowed_by(usage, name)) != self.of(name).rates:
                self._accounts[name] = self.of(name).with_rates(rates, self._now)
                self._paths, self._levels = {}, {}

    def share(self, name: str) -> float:
        """The largest part of any resource that it has borrowed, by weight. 0 unless it orders lending."""
        return self._share_at(name, self._now) if self.settings.lending else 0.0

    def shares_of(self, namespace: str) -> tuple[float, ...]:
        """From the root down to its leaf. The lower is lent to first."""
        if not self.settings.lending:
            return ()
        if namespace not in self._paths:
            leaf = tree_of(self.cluster.catalog).leaf(namespace).name
            self._paths[namespace] = self._path_at(leaf, self._now)
        return self._paths[namespace]

    def level_at(self, claimant: str, victim: str) -> float:
        """From when the one leaf has borrowed no more lately than the other, at the present rates."""

        def is_level(time: int) -> bool:
            return self._path_at(claimant, time) <= self._path_at(victim, time)

        if not self.settings.lending:
            return -math.inf
        if (claimant, victim) not in self._levels:
            times = range(self._now, self._now + math.ceil(_HALF_LIVES * self.settings.half_life))
            at = 0 if is_level(self._now) else bisect_left(times, True, key=is_level)
            self._levels[claimant, victim] = times[at] if at < len(times) else math.inf
        return self._levels[claimant, victim]

    def _path_at(self, leaf: str, time: float) -> tuple[float, ...]:
        shares = [self._share_at(each.name, time) for each in tree_of(self.cluster.catalog).paths[leaf]]
        # Leaves that borrowed nothing are level, however deep they lie.
        while shares and not shares[-1]:
            shares.pop()
        return tuple(shares)

    def _share_at(self, name: str, time: float) -> float:
        # Namespaces without a quota have no status to keep a past in, so their present rates stand for it.
        time = math.inf if name == OUTSIDE.name else time
        most = 0.0
        for resource, amount in self.of(name).at(time).items():
            capacity = self.cluster.nodes.capacity(resource) * (CARD if resource == names.GPU else 1)
            if capacity and not model_of(resource):
                most = max(most, amount / capacity)
        return most / tree_of(self.cluster.catalog).quotas[name].weight
