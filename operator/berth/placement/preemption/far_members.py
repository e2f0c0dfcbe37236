"""Trying a large gang as a victim without taking each of its members off its node."""

from collections.abc import Sequence

from berth.placement.model import Pod
from berth.placement.quotas.usage import Usage
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState


class AllMustGo(Exception):
    """The members that were left in place may be in the way after all."""


class FarMembers(Ledger):
    """Members that stay on their nodes. Their quota is free while the gang's first pod is off the cluster.

    As a ledger it follows that pod through every rollback.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        # By the first pod's uid. Set an entry only while that pod is placed, and clear all after the search.
        self.of: dict[str, Sequence[Pod]] = {}

    def add(self, pod: Pod, node: NodeState) -> None:
        if pod.uid in self.of and (usage := self.cluster.ledger(Usage)).tree.governed:
            for each in self.of[pod.uid]:
                usage.add(each, self.cluster.nodes.states[each.node])

    def remove(self, pod: Pod, node: NodeState) -> None:
        if pod.uid in self.of and (usage := self.cluster.ledger(Usage)).tree.governed:
            for each in self.of[pod.uid]:
                usage.remove(each, self.cluster.nodes.states[each.node])
