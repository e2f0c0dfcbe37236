"""Whether a change in what a quota uses may alter a waiting job's right, or its way past a limit."""

from collections import Counter
from collections.abc import Iterator, Sequence

from berth.placement.model import is_accelerator
from berth.placement.pending.news import NodeNews
from berth.placement.queues.ticket import Ticket
from berth.placement.quotas.charges import charge_of
from berth.placement.quotas.tree import QuotaTree
from berth.placement.quotas.units import counts_cards
from berth.placement.quotas.usage import Usage
from berth.placement.state.cluster import Cluster

# A quota's share that moves by less than this part of the cluster can wait for a later review.
_SLIGHT_SHARE = 0.01


class QuotaStakes:
    def __init__(self, cluster: Cluster, tickets: Sequence[Ticket]) -> None:
        self._cluster = cluster
        self._tickets = tickets
        self._tree: QuotaTree | None = None
        self._asked: dict[str, dict[str, int]] = {}

    def gain_by_endings(self, news: Sequence[NodeNews]) -> bool:
        """Another team that uses less only has less to be evicted, unless lending limits tie it to all."""
        usage = self._cluster.ledger(Usage)
        for name, resource, freed in self._charges(news, of_arrivals=False):
            if resource in usage.tree.keepers:
                return True
            if (asked := self._asked_of(usage.tree).get(name)) is None:
                continue
            if not _is_slight(usage, resource, freed):
                return True
            floor, limit = usage.floor(name, resource), usage.tree.quotas[name].max.get(resource)
            # A job may have to leave room for a head, which asks no more than the largest.
            at_most = usage.used[name][resource] + freed + 2 * asked.get(resource, 0)
            if (floor and at_most > floor) or (limit is not None and at_most > limit):
                return True
        return False

    def gain_by_arrivals(self, news: Sequence[NodeNews]) -> bool:
        """A team that uses more may have become a borrower, or the larger one."""
        usage = self._cluster.ledger(Usage)
        return any(
            usage.surplus(name, resource) > 0
            and (usage.floor(name, resource) or not _is_slight(usage, resource, taken))
            for name, resource, taken in self._charges(news, of_arrivals=True)
        )

    def _charges(self, news: Sequence[NodeNews], *, of_arrivals: bool) -> Iterator[tuple[str, str, int]]:
        tree, sums = self._cluster.ledger(Usage).tree, Counter[tuple[str, str]]()
        for each in news if tree.governed else ():
            for pod in each.come if of_arrivals else each.gone:
                for resource, amount in charge_of(tree, pod, each.node).items():
                    for name in tree.charged_to(pod.namespace):
                        sums[name, resource] += amount
        return ((name, resource, amount) for (name, resource), amount in sums.items())

    def _asked_of(self, tree: QuotaTree) -> dict[str, dict[str, int]]:
        """By quota that a waiting job is under: the most of each resource that one of them asks."""
        if self._tree is not tree:
            self._tree, self._asked = tree, {}
            for ticket in self._tickets:
                books = [self._asked.setdefault(name, {}) for name in tree.charged_to(ticket.namespace)]
                for resource in tree.governed:
                    asked = sum(pod.shape.requests.get(resource, 0) * most for pod, most, _ in ticket.kinds)
                    for book in books:
                        book[resource] = max(asked, book.get(resource, 0))
        return self._asked


def _is_slight(usage: Usage, resource: str, amount: int) -> bool:
    scarce = counts_cards(resource) or is_accelerator(resource)
    return not scarce and amount < _SLIGHT_SHARE * usage.capacity(resource)
