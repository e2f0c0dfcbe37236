"""What each quota uses, and how that stands against its guarantee."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from berth.api import mig, names
from berth.api.gpu_models import instance_name, is_instance, model_matches
from berth.placement.model import Node, Pod
from berth.placement.quotas.charges import card_kinds, charge_of, total
from berth.placement.quotas.tree import tree_of
from berth.placement.quotas.units import CARD, Amounts, counts_cards, counts_instances, model_of
from berth.placement.state.cluster import Cluster, Ledger
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import NodeTable, instance_thousandths

# Where a seat lies that is quota alone.
ANY_NODE = "(any node)"


class Usage(Ledger):
    """Sums over each quota's subtree. Pods that are held or terminating count: a limit is never passed."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.tree = tree_of(cluster.catalog)
        self.used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # The parts of `used` that non-preemptible pods have, and that are only held.
        self.pinned: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.held: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # What all quotas use together, without the seats that lie on no node.
        self.on_nodes: Counter[str] = Counter()
        # Whether a gang is taking or replacing its own seats, which no lending limit denies it.
        self.retaking = False
        # By leaf and priority: what the pods use that a higher priority could evict.
        self._yielding: defaultdict[str, defaultdict[int, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )
        # The cards in `used` that are MIG instances with a guarantee of their own, which alone judges them.
        self._apart: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.charges: dict[str, Amounts] = {}
        self._shares: dict[str, float] = {}
        self._shares_as_of = -1
        self._floors: dict[tuple[str, str], int] = {}
        self._floors_as_of = -1

    def outdated(self) -> bool:
        return self.tree is not tree_of(self.cluster.catalog)

    def add(self, pod: Pod, node: NodeState) -> None:
        if self.tree.governed and (charge := charge_of(self.tree, pod, node.node)):
            self.charges[pod.uid] = charge
            self._book(pod, charge, 1)

    def remove(self, pod: Pod, node: NodeState) -> None:
        if charge := self.charges.pop(pod.uid, None):
            self._book(pod, charge, -1)

    def started(self, before: Pod, pod: Pod, node: NodeState) -> None:
        pass

    def _book(self, pod: Pod, charge: Amounts, sign: int) -> None:
        preemptible = pod.preemptible
        books = [self.used, *[self.pinned] * (not preemptible), *[self.held] * pod.held]
        if self.tree.keepers and pod.node != ANY_NODE:
            self.on_nodes.update({resource: sign * amount for resource, amount in charge.items()})
        if pod.ours and preemptible:
            sums = self._yielding[self.tree.leaf(pod.namespace).name][pod.priority]
            for resource, amount in charge.items():
                sums[resource] += sign * amount
        for name in self.tree.charged_to(pod.namespace):
            self._shares.pop(name, None)
            if self.tree.promised_instances and any(
                model_of(each) or not pod.shape.gpus for each in self._own_instances(name, charge)
            ):
                self._apart[name].update({each: sign * n for each, n in charge.items() if _is_cards(each)})
            for book in books:
                sums = book[name]
                for resource, amount in charge.items():
                    sums[resource] += sign * amount

    def charged(self, placed: Iterable[Pod]) -> Amounts:
        return total(self.charges.get(pod.uid, {}) for pod in placed)

    def judged(self, name: str, charge: Mapping[str, int]) -> list[str]:
        """The resources of a charge that decide whether it lies within the quota's guarantee.

        They are those that it is guaranteed, and accelerators that anyone is. So a quota that is
        promised GPUs alone doesn't lose them over the CPU that its pods also need.
        """
        tree = self.tree
        judged = [each for each in charge if each in tree.promised or tree.floor(name, each)]
        if tree.promised_instances and self._is_all_own_instances(name, charge):
            return [each for each in judged if not _is_cards(each)]
        if tree.models and names.GPU in judged:
            own = (each for each in tree.models if tree.floor(name, each))
            if any(charge.get(each, -1) >= charge[names.GPU] for each in own):
                # What it borrows of other models takes nothing from the guarantee of its own.
                judged.remove(names.GPU)
        return judged

    def _own_instances(self, name: str, charge: Mapping[str, int]) -> list[str]:
        return [
            each for each in self.tree.promised_instances if each in charge and self.tree.floor(name, each)
        ]

    def _is_all_own_instances(self, name: str, charge: Mapping[str, int]) -> bool:
        """Whether the instances that the quota is guaranteed by name account for all the charge's cards."""
        own = self._own_instances(name, charge)
        most = sum(_most_thousandths(self.cluster.nodes, each, charge[each]) for each in own)
        return bool(own) and charge.get(names.GPU, 0) <= most

    def floor(self, name: str, resource: str) -> int:
        """Its guarantee. What is left of a promised model backs the guarantees that name none."""
        if resource not in self.tree.promised or not model_of(resource):
            return self.tree.floor(name, resource)
        if self._floors_as_of != self.cluster.nodes.last_edit:
            self._floors, self._floors_as_of = {}, self.cluster.nodes.last_edit
        if (name, resource) not in self._floors:
            self._floors[name, resource] = self._floor_of_model(name, resource)
        return self._floors[name, resource]

    def _floor_of_model(self, name: str, model: str) -> int:
        tree, path = self.tree, self.tree.paths[name]
        if not (open_part := tree.floor_of_any_model(name)):
            return tree.floor(name, model)
        if len(path) > 1:
            siblings, supply = tree.children[path[-2].name], self.floor(path[-2].name, model)
        else:
            siblings = [above[0] for above in tree.paths.values() if len(above) == 1]
            supply = cards_of_model(self.cluster.nodes, model_of(model)) * CARD
        left = max(0, supply - sum(tree.floor(each.name, model) for each in siblings))
        claims = sum(tree.floor_of_any_model(each.name) for each in siblings)
        return tree.floor(name, model) + min(open_part, left * open_part // max(claims, open_part))

    def capacity(self, resource: str) -> int:
        """What all nodes have together; 0 for what they don't state, such as a DeviceClass's devices."""
        nodes = self.cluster.nodes
        if model := model_of(resource):
            return nodes.derived(("cards-of-model", model), lambda: cards_of_model(nodes, model)) * CARD
        return nodes.capacity(resource) * (CARD if resource == names.GPU else 1)

    def surplus(self, name: str, resource: str) -> int:
        """Negative below the guarantee."""
        surplus = self.used[name][resource] - self.floor(name, resource)
        return surplus - self._apart[name][resource] if self._apart else surplus

    def used_below(self, leaf: str, priority: int) -> Counter[str]:
        """What the leaf's pods use that would give way to one of this priority."""
        return sum((sums for other, sums in self._yielding[leaf].items() if other < priority), Counter())

    def is_owed(self, name: str, more: Mapping[str, int]) -> bool:
        """Whether the quota could take this much more and still be within its guarantee."""
        judged = self.judged(name, more) if more else []
        for each in judged:
            if self.surplus(name, each) + more[each] > 0:
                return False
        return bool(judged)

    def is_within(self, name: str, charge: Mapping[str, int]) -> bool:
        """As `is_owed`, for a charge that the quota's use includes already."""
        judged = self.judged(name, charge)
        return bool(judged) and all(self.surplus(name, each) <= 0 for each in judged)

    def share(self, name: str) -> float:
        """Its dominant share of what is lent: the largest part of any resource that it borrows, by weight."""
        if self._shares_as_of != self.cluster.nodes.last_edit:
            self._shares, self._shares_as_of = {}, self.cluster.nodes.last_edit
        if name not in self._shares:
            self._shares[name] = self.share_with(name, {})
        return self._shares[name]

    def share_with(self, name: str, change: Mapping[str, int], sign: int = 1) -> float:
        most = 0.0
        for resource in self.tree.governed:
            capacity = self.cluster.nodes.capacity(resource) * (CARD if resource == names.GPU else 1)
            if capacity and not model_of(resource):
                most = max(most, (self.surplus(name, resource) + sign * change.get(resource, 0)) / capacity)
        return most / self.tree.quotas[name].weight


def _is_cards(resource: str) -> bool:
    return counts_cards(resource) and not counts_instances(resource)


def _most_thousandths(nodes: NodeTable, resource: str, amount: int) -> int:
    """What that much of a resource that counts instances comes to on the cards where it is dearest."""
    kinds = [kind for each in card_kinds(nodes).values for kind in each]
    if profile := mig.profile_of(resource):
        return amount * max(
            (mig.thousandths(kind.model, profile) for kind in kinds if kind.divided), default=CARD
        )
    named = [kind.model for kind in kinds if model_matches(model_of(resource), kind.model)]
    return amount * max(map(mig.part_of_card, named), default=CARD) // CARD


def cards_of_model(nodes: NodeTable, model: str) -> int:
    """Instances count as the cards that they fill, unless the model is a name for instances."""
    count = 0
    for node in filter(None, (state.node for state in nodes)):
        if node.mig_model is not None:
            count += _instances_on(node, model)
        if node.inventory:
            count += sum(
                card.healthy and not card.mig and model_matches(model, card.model) for card in node.cards
            )
        elif node.dra_cards:
            count += sum(model_matches(model, each) for _, each in node.dra_cards)
            count -= sum(model_matches(model, card.model) for card in node.disabled_dra_cards)
        elif model_matches(model, node.gpu_model):
            each_one = CARD if is_instance(model) else mig.part_of_card(node.gpu_model)
            count += -(-node.allocatable.get(names.GPU, 0) * each_one // CARD)
    return count


def _instances_on(node: Node, model: str) -> int:
    card = node.mig_model or ""
    if not is_instance(model):
        return -(-instance_thousandths(node) // CARD) * model_matches(model, card)
    profiles = ((mig.profile_of(name), n) for name, n in node.allocatable.items())
    return sum(n for profile, n in profiles if profile and model_matches(model, instance_name(card, profile)))
