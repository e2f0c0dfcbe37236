"""Which placed pods are never evicted for another, whatever its right."""

from berth.placement.gangs.groups import Group, Members, beyond_minimum
from berth.placement.gangs.reruns import is_last_run
from berth.placement.model import Pod
from berth.placement.preemption.placed import Placed
from berth.placement.quotas.charges import total
from berth.placement.quotas.units import Amounts
from berth.placement.quotas.usage import Usage
from berth.placement.state.cluster import Cluster


class Shields:
    """For one search. A mark counts only if all that it shields still fits its quota's `min`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._usage = cluster.ledger(Usage)
        self._honoured: dict[str, set[str]] = {}

    def cover(self, pod: Pod) -> bool:
        return not pod.ours or pod.leaving or self.is_last_run(pod) or self.honour_mark(pod)

    def is_last_run(self, pod: Pod) -> bool:
        """Nothing would run it again."""
        return is_last_run(self._cluster.catalog, pod.group)

    def honour_mark(self, pod: Pod) -> bool:
        if pod.preemptible or not self._usage.tree.governed:
            return not pod.preemptible
        quota = self._usage.tree.leaf(pod.namespace).name
        if quota not in self._honoured:
            self._honoured[quota] = self._marks_that_fit(quota)
        return (pod.group or pod.uid) in self._honoured[quota]

    def _marks_that_fit(self, quota: str) -> set[str]:
        """By gang or lone pod: the most important first, and then the oldest."""
        usage, fitting, seen = self._usage, set(), set()
        by_namespace = self._cluster.ledger(Placed).marked.items()
        marked = [
            pod for each, pods in by_namespace if usage.tree.leaf(each).name == quota for pod in pods.values()
        ]
        taken: Amounts = {}
        for pod in sorted(marked, key=lambda pod: (-pod.priority, pod.started, pod.created, pod.name)):
            if (unit := pod.group or pod.uid) not in seen:
                seen.add(unit)
                charge = usage.charged(self._shielded_by(pod))
                together = total([taken, charge])
                if all(
                    together[each] <= usage.floor(quota, each)
                    for each in usage.judged(quota, charge) or charge
                ):
                    taken = together
                    fitting.add(unit)
        return fitting

    def _shielded_by(self, pod: Pod) -> list[Pod]:
        """A gang can't go without its marked members, and they keep its whole minimum with them."""
        if not pod.group:
            return [pod]
        holders = self._cluster.ledger(Members).holders(pod.group)
        group = self._cluster.catalog.get(Group, pod.group)
        spare = {each.uid for each in (beyond_minimum(self._cluster, group) if group else holders)}
        return [each for each in holders if each.uid not in spare or not each.preemptible]
