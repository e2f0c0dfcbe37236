"""Whose turn it is. Each leaf quota is a lane, and the lanes' heads compete."""

import math
from collections.abc import Sequence
from typing import Any

from berth.placement.gangs.census import WaitingCensus
from berth.placement.gangs.gang import fill, places, unmet
from berth.placement.gangs.groups import Group, needs_of
from berth.placement.gangs.to_come import pods_to_come
from berth.placement.model import Pod
from berth.placement.pending.backlog import Unit
from berth.placement.pending.pods import WaitingPods
from berth.placement.quotas.borrowing import PastBorrowing
from berth.placement.quotas.order import Demand, Right, is_guaranteed, least_ask
from berth.placement.quotas.tree import Quota, QuotaTree, tree_of
from berth.placement.quotas.usage import Usage
from berth.placement.state.cluster import Cluster

QUEUES = "(queues)"
_ABOVE_ALL = 1 << 40
_FEW_PODS = 32
_BEFORE_NEW_WORK = (True, False, -math.inf)


def lone_unit(pod: Pod, group: Group | None = None) -> Unit:
    """The pods of a sweep that is in no queue go as of their group's age, or newer pods would starve it."""
    elastic = group is not None and (group.min_member > 1 or bool(group.queue))
    created = group.created if group and not elastic else pod.created
    return Unit(
        True,
        -pod.priority,
        elastic,
        created,
        f"{pod.created:020.6f}/{pod.key}",
        pod.uid,
        pod.namespace,
        False,
    )


def queues_unit(priority: int, first: Pod, *, first_ever: bool) -> Unit:
    """All queues take one turn among the pods that are in none, as their first job would."""
    priority = _ABOVE_ALL if first_ever else priority
    return Unit(True, -priority, False, first.created, QUEUES, QUEUES, first.namespace, False)


def group_unit(key: str, waiting: WaitingCensus, *, started: bool) -> Unit:
    priority, namespace = min(waiting.priorities), key.partition("/")[0]
    return Unit(not started, -priority, False, waiting.oldest(), key, key, namespace, True)


def lane_of(cluster: Cluster, unit: Unit) -> str:
    return tree_of(cluster.catalog).leaf(unit.namespace).name


class Ranking:
    def __init__(self, cluster: Cluster, waiting: WaitingPods) -> None:
        self._cluster = cluster
        self._waiting = waiting
        self._past = cluster.ledger(PastBorrowing)
        # What the job asks that stands for all queues.
        self.for_queues: Demand = ()
        self._errors: dict[str, Exception] = {}
        self._tree: QuotaTree | None = None
        # The quotas above every lane seen so far. Their shares decide nothing, and move with every bind.
        self._common: Sequence[Quota] = ()

    def rank(self, lane: str, head: Unit) -> Any:
        if head.inverse_priority == -_ABOVE_ALL:
            # After a restart the reservations must be made again before any new pod can take their room.
            return _BEFORE_NEW_WORK
        try:
            return self._rank(lane, head, self._demand(head))
        except Exception as error:
            self._errors[head.key] = error
            return _BEFORE_NEW_WORK

    def check(self, key: str) -> None:
        """A unit that could not be ranked goes first, and fails in its own turn by calling this."""
        if error := self._errors.pop(key, None):
            raise error

    def _demand(self, unit: Unit) -> Demand:
        if unit.key == QUEUES:
            return self.for_queues
        if not unit.is_group and (pod := self._waiting.pods.get(unit.key)):
            return [(pod, 1)]
        group = self._cluster.catalog.get(Group, unit.key)
        if group and not group.announced and len(waiting := self._waiting.of(unit.key)) > _FEW_PODS:
            needs = places(unit.key, needs_of(self._cluster, group))
            if not needs or (unmet(needs, unit.key, self._waiting.census(unit.key).roles)):
                # Its turn places nothing, and must not cost more with each pod that arrives.
                return [(next(iter(waiting.values())), min(len(waiting), needs.total()) or 1)]
        pods = self._waiting.in_unit(unit)
        pods += pods_to_come(self._cluster, group, pods) if group else ()
        needed = fill(places(unit.key, needs_of(self._cluster, group)), pods)[0] if group else ()
        return [(pod, 1) for pod in needed or pods[:1]]

    def _rank(self, lane: str, head: Unit, demand: Demand) -> Any:
        """Started gangs, then quotas below their guarantee, then priority, then the least share of loans.

        With `fairShare.lending`, past borrowing comes before the share.
        Both are compared from the root down, so a branch lends its idle guarantee inside first.
        """
        usage = self._cluster.ledger(Usage)
        quotas = usage.tree.paths[lane]
        if self._tree is not usage.tree:
            self._tree, self._common = usage.tree, quotas[:-1]
        while self._common and quotas[: len(self._common)] != self._common:
            self._common = self._common[:-1]
        ask, past, common, path = least_ask(self._cluster, demand), self._past, len(self._common), []
        for depth, quota in enumerate(quotas):
            borrows = not usage.is_owed(quota.name, ask)
            path.append(
                (borrows, borrows and past.share(quota.name), depth >= common and usage.share(quota.name))
            )
        # What borrows at its least charge does so on any card, unless the card decides what is judged.
        by_sums = not (usage.tree.models or usage.tree.promised_instances) and len(demand) == 1
        surely_borrows = borrows and by_sums and not demand[0][0].shape.claims
        right = Right(
            lane, not surely_borrows and is_guaranteed(self._cluster, demand), -head.inverse_priority
        )
        return head.new, *right.rank[:2], path, head
