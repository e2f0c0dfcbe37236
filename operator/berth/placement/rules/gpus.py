"""GPU models, and room on the cards of managed nodes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from berth.api import names
from berth.api.gpu_models import BARRED, EXACT, card_and_profile, wanted_models
from berth.api.quantity import MIB, format_bytes
from berth.placement.devices.gpus import choose_cards, instance_allowed, model_allowed
from berth.placement.model import GpuAsk, Node, Pod, Shape
from berth.placement.rejections import Cause
from berth.placement.rules.base import Filter, Scope
from berth.placement.state.cluster import Cluster
from berth.placement.state.node_state import NodeState
from berth.placement.state.node_table import Category, Ints, Mask, NodeTable, Rows, clamp


def _models_on(node: Node) -> tuple[str, ...]:
    if node.inventory:
        return tuple(card.model for card in node.cards)
    return tuple(model for _, model in node.dra_cards) or (node.gpu_model,)


def _models(nodes: NodeTable) -> Category[tuple[str, ...]]:
    return nodes.category("gpu-models", _models_on)


def _instances_allowed(shape: Shape, card: str | None) -> bool:
    """A node without instances is for Resources to explain."""
    return card is None or all(instance_allowed(shape.models, card, each) for each, _ in shape.instances)


class CardColumns:
    """The cards of some rows, with those of other models than the shape allows shown as full."""

    def __init__(self, nodes: NodeTable, shape: Shape, rows: Rows) -> None:
        self.size = nodes.card_size[rows]
        self.memory = nodes.card_memory[rows]
        self.percent = nodes.card_percent[rows]
        if shape.models and len(rows):
            models = _models(nodes)
            allowed = np.zeros((len(models.values), self.size.shape[1]), np.bool_)
            for code, each in enumerate(models.values):
                each = each[: self.size.shape[1]]
                allowed[code, : len(each)] = [model_allowed(shape.models, model) for model in each]
            self.memory *= allowed[models.codes[rows]]

    def memory_for(self, ask: GpuAsk) -> Ints | int:
        """`GpuAsk.on_card` for every card; never 0, so that padding fits nothing."""
        return clamp(ask.memory_mib) or np.maximum(1, self.size * ask.part // 100)

    def fitting(self, ask: GpuAsk) -> Mask:
        return (self.memory >= self.memory_for(ask)) & (self.percent >= (100 if ask.whole else ask.percent))

    def copies(self, ask: GpuAsk) -> Ints:
        """At most how many such asks each row takes."""
        each = self.memory // self.memory_for(ask)
        if ask.percent:
            each = np.minimum(each, self.percent // ask.percent)
        total: Ints = each.sum(axis=1) // clamp(ask.cards)
        return total


class GpuModels(Filter):
    name = "gpu-models"
    by_demand = True
    scope = Scope.NODE

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.models and (pod.shape.gpus or pod.shape.instances))

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        if not pod.shape.gpus:
            cards = cluster.nodes.category("mig-models", lambda node: node.mig_model)
            return cards.where(partial(_instances_allowed, pod.shape), rows)
        allowed = partial(model_allowed, pod.shape.models)
        return _models(cluster.nodes).where(lambda models: any(map(allowed, models)), rows)

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        if pod.shape.models[0].startswith(EXACT):
            model = pod.shape.models[0][1:] or "unlabelled"
            allowed = "" if len(pod.shape.models) == 1 else f" that its {names.GPU_MODELS} allows"
            yield Cause(self.name, len(rows), f"have no {model} card{allowed}", "the model of its role")
            return
        wanted = " or ".join(wanted_models(pod.shape.models))
        barred = " or ".join(each[1:] for each in pod.shape.models if each.startswith(BARRED))
        words = f"have no {wanted}{' ' * bool(wanted)}card" + f" other than {barred}" * bool(barred)
        models = _models(cluster.nodes)
        parts = models.where(lambda on_node: _are_parts_of(pod.shape, on_node), rows) & bool(pod.shape.gpus)
        if count := int(parts.sum()):
            name = models.values[models.codes[rows[parts][0]]][0]
            yield Cause(self.name, count, f"{words}, only MIG instances of one", name)
        if count < len(rows):
            yield Cause(self.name, len(rows) - count, words)


def _are_parts_of(shape: Shape, models: tuple[str, ...]) -> bool:
    card, profile = card_and_profile(models[0]) if models else ("", None)
    return profile is not None and instance_allowed(shape.models, card, profile)


class GpuNodeSound(Filter):
    """Where Berth can't tell what is on the cards, it adds nothing to them."""

    name = "gpu-inventory"
    by_demand = True
    scope = Scope.LOAD

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.gpus)

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        return ~cluster.nodes.gpu_problem[rows]

    def passes_one(self, cluster: Cluster, pod: Pod, state: NodeState) -> bool:
        return not cluster.nodes.gpu_problem[state.row]

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        state = cluster.nodes.at(rows[cluster.nodes.name_order()[rows].argmin()])
        yield Cause(self.name, len(rows), "are closed to GPU work", f"{state.name}: {state.gpu_problem()}")


class SharedCards(Filter):
    name = "gpu-sharing"
    by_demand = True
    scope = Scope.NODE
    phrase = "have no cards to share"

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.shape.shares_cards

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        # A node whose inventory is unreadable is left for GpuNodeSound, which says what is wrong with it.
        category = cluster.nodes.category("has-cards", lambda node: bool(node.cards or node.problem))
        return category.where(bool, rows)


class CardSpace(Filter):
    name = "gpu-cards"
    by_demand = True
    scope = Scope.LOAD

    def applies(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.shape.gpus)

    def passes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Mask:
        nodes, shape = cluster.nodes, pod.shape
        cards = CardColumns(nodes, shape, rows)
        fits = np.ones(len(rows), np.bool_)
        for ask in shape.gpus:
            fits &= cards.fitting(ask).sum(axis=1) >= clamp(ask.cards)
        if len(shape.gpus) > 1:
            # Each container fits alone; whether they fit together takes a search, once for like nodes.
            signature = np.hstack([cards.size, cards.memory, cards.percent])
            verdicts: dict[bytes, bool] = {}
            for at in np.flatnonzero(fits).tolist():
                if (key := signature[at].tobytes()) not in verdicts:
                    verdicts[key] = choose_cards(nodes.at(rows[at]), shape) is not None
                fits[at] = verdicts[key]
        # On a plain node whole cards are only counted, which Resources does.
        return fits | ~nodes.managed[rows]

    def passes_one(self, cluster: Cluster, pod: Pod, state: NodeState) -> bool:
        if not cluster.nodes.managed[state.row]:
            return True
        if len(pod.shape.gpus) > 1 or pod.shape.models:
            return super().passes_one(cluster, pod, state)
        [ask] = pod.shape.gpus
        missing = ask.cards
        for card, free_memory, free_percent in state.cards():
            if free_memory:
                memory, percent = ask.on_card(card.memory_mib)
                missing -= free_memory >= memory and free_percent >= percent
                if missing <= 0:
                    return True
        return False

    def causes(self, cluster: Cluster, pod: Pod, rows: Rows) -> Iterator[Cause]:
        for ask in pod.shape.gpus:
            cards = CardColumns(cluster.nodes, pod.shape, rows)
            short = cards.fitting(ask).sum(axis=1) < clamp(ask.cards)
            if short.any():
                yield self._shortage(ask, CardColumns(cluster.nodes, pod.shape, rows[short]))
                rows = rows[~short]
        if len(rows):
            phrase = "have no way to fit all its containers on the cards"
            yield Cause(self.name, len(rows), phrase, resource=names.GPU)

    def _shortage(self, ask: GpuAsk, cards: CardColumns) -> Cause:
        count = len(cards.size)
        most = int(cards.fitting(ask).sum(axis=1).max())
        if ask.whole:
            phrase = "no whole card" if ask.cards == 1 else f"fewer than {ask.cards} whole cards"
            detail = "" if ask.cards == 1 else f"most {most}"
            return Cause(self.name, count, f"have {phrase} free", detail, names.GPU, ask.cards - most)
        parts = {
            format_bytes(ask.memory_mib * MIB): ask.memory_mib,
            f"{ask.memory_percent}% of its memory": ask.memory_percent,
            f"{ask.percent}%": ask.percent,
        }
        size = " and ".join(text for text, amount in parts.items() if amount)
        if ask.cards > 1:
            phrase = f"have fewer than {ask.cards} cards with {size} free"
            return Cause(self.name, count, phrase, f"most {most}", names.GPU, ask.cards - most)
        phrase = f"have no card with {size} free"
        largest = int(cards.memory.max())
        if largest < ask.memory_mib:
            detail = f"largest {format_bytes(largest * MIB)}"
            return Cause(self.name, count, phrase, detail, names.GPU_MEMORY, (ask.memory_mib - largest) * MIB)
        parts_free = cards.memory * 100 // np.maximum(1, cards.size)
        roomy = cards.memory >= cards.memory_for(ask)
        if ask.memory_percent and not roomy.any():
            part = int(parts_free.max())
            missing = max(1, ask.memory_percent - part)
            return Cause(self.name, count, phrase, f"largest {part}%", names.GPU_MEMORY_PERCENT, missing)
        if ask.memory_mib or ask.memory_percent:
            percent = int((cards.percent * roomy).max())
        else:
            percent = int(np.minimum(cards.percent, parts_free).max())
        return Cause(
            self.name, count, phrase, f"largest {percent}%", names.GPU_PERCENT, ask.percent - percent
        )
