"""One node with the pods on it, summed exactly in Python integers."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple, TypeVar

from berth.api import names
from berth.api.cpusets import parse_cpuset
from berth.api.inventory import Card
from berth.placement.model import Node, Pod, Shape
from berth.placement.state.hardware import BARE, layout_of

K = TypeVar("K")


class CardRoom(NamedTuple):
    """What is left of a card for new work: nothing, if it is unhealthy or someone else's."""

    card: Card
    memory_mib: int
    percent: int

    @property
    def idle(self) -> bool:
        return self.memory_mib == self.card.memory_mib and self.percent == 100


def card_charges(pod: Pod) -> dict[str, tuple[int, int]]:
    """Memory and percent by card UUID: the most that the pod's containers hold at any one time."""
    charges: dict[str, tuple[int, int]] = {}
    if pod.allocation is None or not pod.allocation.containers:
        return charges
    for phase in pod.shape.phases:
        at_once: dict[str, tuple[int, int]] = {}
        for container in phase:
            held = pod.allocation.containers.get(container)
            for grant in held.gpus if held else ():
                memory, percent = at_once.get(grant.uuid, (0, 0))
                at_once[grant.uuid] = (memory + grant.memory_mib, percent + grant.percent)
        if not charges:
            charges = at_once
            continue
        for uuid, (memory, percent) in at_once.items():
            most_memory, most_percent = charges.get(uuid, (0, 0))
            charges[uuid] = (max(memory, most_memory), max(percent, most_percent))
    return charges


def pinned_cpus(pod: Pod) -> set[int]:
    cpus: set[int] = set()
    for held in pod.allocation.containers.values() if pod.allocation else ():
        if held.cpus:
            # The agent pins nothing to a list that it can't read.
            with suppress(ValueError):
                cpus |= parse_cpuset(held.cpus)
    return cpus


def _count(totals: dict[K, int], key: K, amount: int) -> None:
    if total := totals.get(key, 0) + amount:
        totals[key] = total
    else:
        totals.pop(key, None)


class NodeState:
    """Outlives its Node object while pods are bound to that name, so that they count if it returns."""

    __slots__ = (
        "_cards",
        "card_memory",
        "card_percent",
        "cards_changed",
        "layout",
        "name",
        "node",
        "pinned",
        "pods",
        "row",
        "unlocated",
        "used",
        "whole",
    )

    def __init__(self, name: str, row: int) -> None:
        self.name = name
        self.row = row
        self.node: Node | None = None
        self.pods: dict[str, Pod] = {}
        self.used: dict[str, int] = {}
        self.card_memory: dict[str, int] = {}
        self.card_percent: dict[str, int] = {}
        # Cards held whole. They stay closed even if the inventory comes to report more memory on them.
        self.whole: dict[str, int] = {}
        # Pods that use GPUs with no record of which.
        self.unlocated: dict[str, Pod] = {}
        self.layout = BARE
        # Pods by CPU. A seat that is held overlaps the pod that is leaving it.
        self.pinned: dict[int, int] = {}
        self._cards: tuple[CardRoom, ...] | None = None
        # Since the node table last copied them.
        self.cards_changed = True

    def set_node(self, node: Node | None) -> None:
        self.node = node
        self.layout = layout_of(node.inventory if node else None)
        self._cards, self.cards_changed = None, True

    def add(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        if not self._book(pod, 1) and (pod.shape.gpus or names.GPU_SHARE in pod.shape.requests):
            self.unlocated[pod.uid] = pod

    def remove(self, pod: Pod) -> None:
        del self.pods[pod.uid]
        self.unlocated.pop(pod.uid, None)
        self._book(pod, -1)

    def _book(self, pod: Pod, sign: int) -> bool:
        used = self.used
        for resource, amount in pod.shape.requests.items():
            _count(used, resource, sign * amount)
        if pod.shape.gpus or names.GPU_SHARE in pod.shape.requests:
            self._cards, self.cards_changed = None, True
        if pod.allocation is None or not pod.allocation.containers:
            return False
        for cpu in pinned_cpus(pod):
            _count(self.pinned, cpu, sign)
        if not (charges := card_charges(pod)):
            return False
        for uuid, (memory, percent) in charges.items():
            _count(self.card_memory, uuid, sign * memory)
            _count(self.card_percent, uuid, sign * percent)
        for uuid in _whole_cards(pod):
            _count(self.whole, uuid, sign)
        self._cards, self.cards_changed = None, True
        return True

    def all_free(self, resources: Collection[str], bound: int) -> list[int]:
        """`free` of each, kept within plus and minus `bound`."""
        assert self.node is not None
        if self.node.inventory is None:
            free = [self.free(resource) for resource in resources]
        else:
            allocatable, used = self.node.allocatable.get, self.used.get
            free = [allocatable(resource, 0) - used(resource, 0) for resource in resources]
        return (
            free if -bound < min(free) and max(free) < bound else [max(-bound, min(bound, n)) for n in free]
        )

    def free(self, resource: str) -> int:
        if self.node is None:
            return 0
        used = self.used.get(resource, 0)
        if resource == names.GPU and self.node.inventory is None:
            # While the inventory is away, cards with shares on them are still not free.
            used = max(used, len(self.card_memory) + sum(map(_cards_asked, self.unlocated.values())))
        return self.node.allocatable.get(resource, 0) - used

    def might_take(self, shape: Shape) -> bool:
        """A quick test by sums alone. Only False is final."""
        if self.cards_short_of(shape) > 0:
            return False
        return all(self.free(resource) >= amount for resource, amount in shape.requests.items())

    def cards_short_of(self, shape: Shape) -> int:
        """At least how many cards must be cleared before the shape has the whole ones that it asks."""
        if not shape.gpus or self.node is None or self.node.inventory is None:
            return 0
        untouched = sum(card.uuid not in self.card_memory for card in self.node.cards)
        return max(ask.cards * ask.whole for ask in shape.gpus) - untouched

    def gpu_problem(self) -> str:
        """Why the node takes no GPU work, if it doesn't."""
        if self.node is not None and self.node.problem:
            return str(self.node.problem)
        if self.unlocated and any(
            pod.ours and names.GPU_SHARE in pod.shape.requests for pod in self.unlocated.values()
        ):
            return f"a running share has no readable {names.ALLOCATION}, so its card is unknown"
        return ""

    def cards(self) -> tuple[CardRoom, ...]:
        if self._cards is None:
            self._cards = self._room_on_cards()
        return self._cards

    def _room_on_cards(self) -> tuple[CardRoom, ...]:
        cards = self.node.cards if self.node else ()
        rooms = [
            CardRoom(
                card,
                max(0, card.memory_mib - self.card_memory.get(card.uuid, 0)),
                max(0, 100 - self.card_percent.get(card.uuid, 0)),
            )
            if card.healthy and not card.mig and not card.held_by and card.uuid not in self.whole
            else CardRoom(card, 0, 0)
            for card in cards
        ]
        if self.unlocated and rooms:
            # Until the agent says which cards such a pod holds, set aside the ones that it hands out first.
            located = Counter(card.held_by for card in cards)
            owed = sum(max(0, _cards_asked(pod) - located[uid]) for uid, pod in self.unlocated.items())
            idle = sorted((at for at, room in enumerate(rooms) if room.idle), key=lambda at: -cards[at].index)
            for at in idle[:owed]:
                rooms[at] = CardRoom(cards[at], 0, 0)
        return tuple(rooms)


def _cards_asked(pod: Pod) -> int:
    shared = sum(ask.cards for ask in pod.shape.gpus if not ask.whole)
    return pod.shape.requests.get(names.GPU, 0) + max(shared, pod.shape.requests.get(names.GPU_SHARE, 0))


def _whole_cards(pod: Pod) -> set[str]:
    containers = pod.allocation.containers if pod.allocation else {}
    held = (containers.get(ask.container) for ask in pod.shape.gpus if ask.whole)
    return {grant.uuid for each in held if each for grant in each.gpus}
