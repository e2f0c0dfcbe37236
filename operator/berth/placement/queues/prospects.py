"""Whether a gang that stands in no line could ever start: it has no queue, or waits for other jobs."""

from berth.placement.changes import Changes
from berth.placement.gangs.groups import Group, Members
from berth.placement.model.queues import Queue
from berth.placement.pending.pods import WaitingPods
from berth.placement.queues.feasibility import Feasibility
from berth.placement.queues.tickets import draft_ticket
from berth.placement.rejections import REFUSALS, Reason, Rejection
from berth.placement.state.cluster import Cluster

# The causes that look as if they would pass, whether or not they will.
_IN_DOUBT = (Reason.UNSCHEDULABLE, Reason.QUOTA, Reason.AFTER)


class Prospects:
    """Only for status. The gang is tried as ever, and its pods stay Unschedulable for autoscalers."""

    def __init__(
        self, cluster: Cluster, waiting: WaitingPods, feasibility: Feasibility, changes: Changes
    ) -> None:
        self._cluster = cluster
        self._waiting = waiting
        self._feasibility = feasibility
        self._changes = changes
        # With an autoscaler, the nodes of today set no limit on a gang without a queue.
        self.nodes_may_come = False

    def never(self, group: Group, why: Rejection) -> Rejection | None:
        """`why` is the cause of its wait."""
        self._changes.hopeless.discard(group.key)
        if why.reason not in _IN_DOUBT or self._cluster.ledger(Members).of(group.key):
            return None
        queue = self._cluster.catalog.get(Queue, group.queue)
        if queue and why.reason is not Reason.AFTER:
            return None
        ticket = draft_ticket(self._cluster, group, list(self._waiting.of(group.key).values()), 0)
        if isinstance(ticket, Rejection):
            return ticket if queue and ticket.reason in REFUSALS else None
        needs_nodes = queue.needs_nodes if queue else not self.nodes_may_come
        if (verdict := self._feasibility.never(ticket, needs_nodes=needs_nodes)) is None:
            return None
        self._changes.hopeless.add(group.key)
        return verdict if verdict.reason in REFUSALS else None
