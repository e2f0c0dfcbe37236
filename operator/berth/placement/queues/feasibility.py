"""Whether a job could ever start: it is tried on a twin of the cluster that has no pods."""

import math
from collections.abc import Hashable
from dataclasses import replace

from msgspec import structs

from berth.placement.fit.pod import SeatFinder
from berth.placement.queues.effort import Effort
from berth.placement.queues.planning import nodes_for
from berth.placement.queues.ticket import Ticket
from berth.placement.rejections import Reason, Rejection
from berth.placement.reservations.reservations import Reservations
from berth.placement.rules.taints import CORDON
from berth.placement.state.cluster import Cluster


class Feasibility:
    def __init__(self, finder: SeatFinder, verdicts: dict[Hashable, Rejection | None]) -> None:
        self._real = finder.cluster
        self._empty = _Twin(finder, uncordoned=False)
        self._uncordoned = _Twin(finder, uncordoned=True)
        self._verdicts = verdicts

    def never(self, ticket: Ticket, effort: Effort | None = None, *, needs_nodes: bool) -> Rejection | None:
        key = (ticket.signature, needs_nodes)
        if key not in self._verdicts:
            if effort:
                effort.before_trial(ticket.largest.needs.total())
            self._verdicts[key] = self._judge(ticket, needs_nodes)
        return self._verdicts[key]

    def _judge(self, ticket: Ticket, needs_nodes: bool) -> Rejection | None:
        if (why := self._empty.refuses(ticket, needs_nodes)) is None:
            return None
        # Such a wait has no known end, so the job is set aside; but it isn't told "never".
        cordons = any(state.node and state.node.cordoned for state in self._real.nodes)
        if why.reason is Reason.VOLUME:
            reason, lead = Reason.VOLUMES_UNREADY, "it can't start until its volumes are ready"
        elif cordons and self._uncordoned.refuses(ticket, needs_nodes) is None:
            reason, lead = Reason.CORDONED, "it can't start until nodes are uncordoned"
        else:
            reason, lead = Reason.TOO_LARGE, "it could not start even on an empty cluster"
        text = ": ".join(filter(None, (lead, why.text)))
        return replace(why, reason=reason, text=text, retry_at=None)


class _Twin:
    def __init__(self, finder: SeatFinder, *, uncordoned: bool) -> None:
        self._real = finder.cluster
        self._empty = Cluster(finder.cluster.catalog)
        # At the end of time, when every maintenance window is over.
        self._empty.ledger(Reservations).now = math.inf
        self._finder = SeatFinder(self._empty, finder.rules)
        self._nodes_as_of = 0
        self._uncordoned = uncordoned

    def refuses(self, ticket: Ticket, needs_nodes: bool) -> Rejection | None:
        self._copy_nodes()
        with self._empty.transaction():
            # At the end of time, so that a wait for a tier isn't taken for a refusal.
            result = nodes_for(self._finder, ticket.anonymous(), math.inf, needs_nodes=needs_nodes)
        return result if isinstance(result, Rejection) else None

    def _copy_nodes(self) -> None:
        real, empty = self._real.nodes, self._empty.nodes
        if self._nodes_as_of != real.last_edit:
            for state in real:
                if real.edited_at[state.row] > self._nodes_as_of:
                    node = state.node
                    if self._uncordoned and node and node.cordoned:
                        taints = tuple(each for each in node.taints if each.key != CORDON.key)
                        node = structs.replace(node, cordoned=False, taints=taints)
                    self._empty.set_node(state.name, node)
            for name in empty.states.keys() - {state.name for state in real}:
                self._empty.set_node(name, None)
            self._nodes_as_of = real.last_edit
