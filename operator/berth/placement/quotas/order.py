"""The one order of rights to room. Whatever gives or takes room asks it."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from berth.api import names
from berth.placement.model import Pod, Shape
from berth.placement.quotas.borrowing import PastBorrowing
from berth.placement.quotas.charges import (
    CardKind,
    card_kinds,
    charge_on,
    depends_on_card,
    least_charge,
    total,
    usable,
)
from berth.placement.quotas.forfeits import replaces_idle
from berth.placement.quotas.tree import tree_of
from berth.placement.quotas.units import Amounts
from berth.placement.quotas.usage import Usage
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_table import Mask, NodeTable

# Like pods, and how many of them.
Demand = Sequence[tuple[Pod, int]]


class Ground(Enum):
    GUARANTEE = auto()
    PRIORITY = auto()
    FAIR_SHARE = auto()
    IDLE = auto()


# In the order of `Right.rank`.
_RANKED = (Ground.GUARANTEE, Ground.PRIORITY, Ground.FAIR_SHARE)


class Right(NamedTuple):
    # Its leaf quota.
    quota: str
    # Whether all of it lies within that quota's `min`. Work that straddles it is a borrower.
    guaranteed: bool
    priority: int
    # The quota's share of what is lent.
    share: float = 0
    # With `fairShare.lending`, what its quotas have borrowed lately, from the root down.
    past: tuple[float, ...] = ()
    # Its cards are idle, or it replaces work that was evicted for that. Whoever isn't comes first.
    idle: bool = False

    @property
    def rank(self) -> tuple[Any, ...]:
        """Lower goes first."""
        return not self.guaranteed, -self.priority, (() if self.guaranteed else self.past, self.share)


def better_right(first: Right, second: Right) -> Ground | None:
    """On what ground the first comes before the second, if it does."""
    if first.idle or second.idle:
        return None if first.idle else Ground.IDLE
    if first.quota == second.quota and first.priority != second.priority:
        # A guarantee covers its team's most important work first.
        return Ground.PRIORITY if first.priority > second.priority else None
    for ground, mine, theirs in zip(_RANKED, first.rank, second.rank, strict=True):
        if mine != theirs:
            return ground if mine < theirs else None
    return None


def right_of_waiting(cluster: Cluster, demand: Demand) -> Right:
    usage, first = cluster.ledger(Usage), demand[0][0]
    quota, priority = usage.tree.leaf(first.namespace).name, min(pod.priority for pod, _ in demand)
    if not usage.tree.governed:
        return Right(quota, False, priority)
    past = cluster.ledger(PastBorrowing).shares_of(first.namespace)
    return Right(quota, is_guaranteed(cluster, demand), priority, usage.share(quota), past)


def is_guaranteed(cluster: Cluster, demand: Demand) -> bool:
    """Whether waiting pods would be, on any of the nodes."""
    if not tree_of(cluster.catalog).governed or replaces_idle(cluster.catalog, demand[0][0]):
        return False
    return guaranteed_nodes(cluster, demand) is not False or is_owed_when_spread(cluster, demand)


def right_of_placed(cluster: Cluster, pods: Sequence[Pod]) -> Right:
    usage = cluster.ledger(Usage)
    quota = usage.tree.leaf(pods[0].namespace).name
    charge = usage.charged(pods)
    share = usage.share(quota) if usage.tree.governed else 0
    past = cluster.ledger(PastBorrowing).shares_of(pods[0].namespace)
    return Right(quota, usage.is_within(quota, charge), max(pod.priority for pod in pods), share, past)


def least_ask(cluster: Cluster, demand: Demand) -> Amounts:
    tree = cluster.ledger(Usage).tree
    return _sum([(least_charge(tree, cluster.nodes, pod.shape), count) for pod, count in demand])


def guaranteed_nodes(cluster: Cluster, demand: Demand, *, own_models: bool = False) -> Mask | bool:
    """Where the pods would lie within their guarantee: everywhere, nowhere, or on these rows.

    `own_models` leaves out the cards that the guarantee covers only as GPUs of any model.
    """
    usage = cluster.ledger(Usage)
    tree, quota = usage.tree, usage.tree.leaf(demand[0][0].namespace).name
    on_cards = [pod.shape for pod, _ in demand if pod.shape.takes_cards]
    if not any(depends_on_card(tree, cluster.nodes, shape) for shape in on_cards):
        return not own_models and usage.is_owed(quota, least_ask(cluster, demand))

    named = [each for each in tree.models if tree.floor(quota, each)] if own_models else []

    def is_owed_on(kind: CardKind) -> bool:
        ask = _sum([(charge_on(tree, pod.shape, kind), count) for pod, count in demand])
        return usage.is_owed(quota, ask) and (not own_models or any(each in ask for each in named))

    nodes = cluster.nodes
    key = (
        on_cards[0].shares_cards,
        frozenset((shape.models, shape.claims, bool(shape.gpus), shape.instances) for shape in on_cards),
    )
    usable_on, open_to = nodes.derived(("open-kinds", key), lambda: _open_kinds(nodes, on_cards))
    verdicts = {each: any(map(is_owed_on, some)) for each, some in usable_on.items()}
    if all(verdicts.values()) or not any(verdicts.values()):
        return any(verdicts.values())
    rows = nodes.rows()
    mask = np.zeros(nodes.size, np.bool_)
    # A gang's members that ask for no card may lie on the other nodes.
    mask[rows] = card_kinds(nodes).where(lambda each: verdicts.get(each, False), rows) | ~open_to
    return mask


def _open_kinds(
    nodes: NodeTable, shapes: Sequence[Shape]
) -> tuple[dict[tuple[CardKind, ...], list[CardKind]], Mask]:
    """The kinds that the shapes may use, by what a node has; and which of `nodes.rows()` have any."""

    def usable_kinds(kinds: Iterable[CardKind]) -> list[CardKind]:
        kinds = [kind for kind in kinds if kind.memory_mib or not shapes[0].shares_cards]
        return [kind for kind in kinds if any(usable(shape, [kind]) for shape in shapes)]

    kinds, rows = card_kinds(nodes), nodes.rows()
    open_to = kinds.where(lambda each: bool(usable_kinds(each)), rows)
    served = (
        nodes.installed if any(shape.claims or shape.instances for shape in shapes) else nodes.allocatable
    )
    open_to &= served(names.GPU, rows) > 0
    found = (kinds.values[code] for code in np.unique(kinds.codes[rows[open_to]]).tolist())
    return {each: usable_kinds(each) for each in found}, open_to


def is_owed_when_spread(cluster: Cluster, demand: Demand) -> bool:
    """Whether the pods would lie within their guarantee if each took whichever model has some of it left."""
    usage = cluster.ledger(Usage)
    tree, quota = usage.tree, usage.tree.leaf(demand[0][0].namespace).name
    if not tree.models or sum(count for pod, count in demand if pod.shape.takes_cards) < 2:
        return False
    if usage.surplus(quota, names.GPU) + least_ask(cluster, demand).get(names.GPU, 0) > 0:
        return False
    kinds = dict.fromkeys(kind for each in card_kinds(cluster.nodes).values for kind in each if kind.model)
    ask = least_ask(cluster, [each for each in demand if not each[0].shape.takes_cards])
    on_cards = [
        (usable(pod.shape, kinds), pod.shape, count) for pod, count in demand if pod.shape.takes_cards
    ]
    for choices, shape, count in sorted(on_cards, key=lambda each: len(each[0])):
        for kind in choices:
            charge = charge_on(tree, shape, kind)
            while count and usage.is_owed(quota, more := total([ask, charge])):
                ask, count = more, count - 1
        if count:
            return False
    return True


def nodes_still_guaranteed(cluster: Cluster, pod: Pod) -> Mask:
    """Where a gang's next member would lie within the guarantee, beside those that have their seats."""
    nodes = not pod.shape.takes_cards or guaranteed_nodes(cluster, [(pod, 1)])
    return np.full(cluster.nodes.size, nodes) if isinstance(nodes, bool) else nodes


def _sum(charges: Sequence[tuple[Amounts, int]]) -> Amounts:
    """Don't change the result."""
    if len(charges) == 1 and charges[0][1] == 1:
        return charges[0][0]
    return total({resource: amount * count for resource, amount in each.items()} for each, count in charges)
