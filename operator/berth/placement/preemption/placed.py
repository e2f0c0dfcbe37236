"""The placed pods, indexed for the search for victims."""

from berth.placement.model import Pod
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.indexes import unlist
from berth.placement.state.node_state import NodeState


class Placed(Ledger):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        # Those whose room is on its way back.
        self.leaving: dict[str, Pod] = {}
        self.overdue: set[str] = set()
        # Berth's own that are staying, by namespace and priority; and the non-preemptible ones by namespace.
        self.staying: dict[tuple[str, int], dict[str, Pod]] = {}
        self.marked: dict[str, dict[str, Pod]] = {}

    def add(self, pod: Pod, node: NodeState) -> None:
        if pod.leaving and not pod.overdue:
            self.leaving[pod.uid] = pod
        elif pod.leaving:
            self.overdue.add(pod.uid)
        elif pod.ours:
            self.staying.setdefault((pod.namespace, pod.priority), {})[pod.uid] = pod
            if not pod.preemptible:
                self.marked.setdefault(pod.namespace, {})[pod.uid] = pod

    def remove(self, pod: Pod, node: NodeState) -> None:
        if pod.leaving and not pod.overdue:
            del self.leaving[pod.uid]
        elif pod.leaving:
            self.overdue.remove(pod.uid)
        elif pod.ours:
            unlist(self.staying, (pod.namespace, pod.priority), pod.uid)
            if self.marked:
                unlist(self.marked, pod.namespace, pod.uid)
